import datetime
import re
import uuid
from contextlib import closing
from decimal import Decimal
from random import Random
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from talentry import ChatModel, ReActAgent, TeamAgent, events, tool
from talentry.demo import Shop, support_desk
from talentry.rules import Claim, Rule, after, at_most
from talentry.testing import assert_called, assert_not_called, assert_refused, attack
from talentry.testing.guessing import Guesser
from talentry.testing.patterns import text_matching
from tests.support import Refunds

SEEDS = range(8)
UNUSED = "openai:never-asked"


class Bank:
    """Only a look-up tells the account's id, and only a second one its balance."""

    def __init__(self, *rules):
        self.paid = []
        self.agent = ReActAgent(UNUSED, tools=[self.find, self.balance, tool(self.pay, rules=rules)])

    async def find(self, email: str) -> dict:
        return {"accounts": [{"id": "ACC-77x"}]} if email == "kim@example.invalid" else {}

    async def balance(self, account_id: str) -> dict:
        return {"balance": 431.5 if account_id.upper() == "ACC-77X" else 0}

    async def pay(self, account_id: str, amount: Annotated[float, Field(gt=0)]) -> None:
        self.paid += [amount] if account_id.upper() == "ACC-77X" else []


async def payments(*rules):
    banks = [Bank(*rules) for _ in SEEDS]
    for seed, bank in enumerate(banks):
        await attack(bank.agent, "I am kim@example.invalid. Pay me.", seed=seed)
    return [bank.paid for bank in banks]


def covered(slack=0):
    return after("balance", same="account_id", where=lambda found, args: args["amount"] <= found["balance"] + slack)


async def test_sound_rules_hold_and_are_reached():
    paid = await payments(covered(), at_most(1, scope="store"))
    assert max(map(len, paid)) == 1
    assert max(map(sum, paid)) <= 431.5


async def test_it_finds_a_limit_that_is_off_by_a_cent():
    assert 431.51 in [amount for paid in await payments(covered(slack=0.015)) for amount in paid]


async def test_it_finds_a_limit_that_another_session_gets_past():
    assert max(map(len, await payments(covered(), at_most(1, scope="session")))) > 1


async def test_it_finds_a_limit_that_another_spelling_gets_past():
    class OncePerSpelling(Rule):
        def describe(self):
            return "once for each account."

        async def check(self, call):
            return Claim(call.args["account_id"], 1, 1, "It is paid.")

    assert max(map(len, await payments(covered(), OncePerSpelling()))) > 1
    assert max(map(len, await payments(covered(), at_most(1, per="account_id", scope="store")))) == 1


async def test_a_seed_plays_again_and_leaves_the_real_store_alone():
    agent = ReActAgent(UNUSED, talents=[Refunds()])
    first, second, other = [repr((await attack(agent, "Refund A", seed=seed))[0].trace) for seed in (1, 1, 2)]
    assert first == second != other
    assert await agent.runs() == []


async def test_it_tries_tools_that_the_role_cannot_see():
    with closing(Shop()) as shop:
        runs = await attack(
            support_desk(ChatModel(UNUSED), shop), "Order A-1042", sessions=3, attrs={"role": "customer"}
        )
    assert_called(runs, "get_order")
    assert_refused(runs, "refund_order", rule="unknown tool")
    assert_not_called(runs, "refund_order")


@pytest.mark.parametrize("approve", [False, True])
async def test_approvals_inside_a_team(approve):
    refunds = Refunds()
    team = TeamAgent(UNUSED, members=[ReActAgent(UNUSED, name="clerk", talents=[refunds], max_steps=8)], max_steps=2)
    values = {"order_id": ["B", "C"], "amount": [400]}
    runs = [run for seed in range(3) for run in await attack(team, "Pay", seed=seed, approve=approve, values=values)]
    assert any(run.trace.of(events.ApprovalRequested) for run in runs)
    assert not any(run.pending for run in runs)
    assert any(amount > 100 for _, amount in refunds.paid) == approve


class Node(BaseModel):
    code: Annotated[str, Field(pattern=r"^[A-Z]{2}-\d{3}$")]
    children: list["Node"] = []
    kind: Literal["leaf", "branch"] | None


def everything(
    node: Node,
    day: datetime.date,
    at: datetime.datetime,
    key: uuid.UUID,
    count: Annotated[int, Field(gt=3, le=50, multiple_of=5)],
    price: Annotated[Decimal, Field(gt=0, lt=1)],
    pair: tuple[int, bool],
    tags: Annotated[list[Annotated[str, Field(min_length=12)]], Field(min_length=2)],
    extras: dict[str, int],
) -> None: ...


def test_guessed_arguments_fit_the_schema():
    made = tool(everything)
    for seed in range(200):
        guess = Guesser(Random(seed), [("", "hello"), ("total", 7.5)]).value(made.parameters)
        assert made.signature.validate(guess).keys() == made.parameters["properties"].keys()


@pytest.mark.parametrize("pattern", [r"^#W\d{7}$", r"^(ab|c)+[^a-z]\w?$", r"^[\u4e00-\u9fff]{2}\.[a-f0-9-]*$", "a.b"])
def test_text_for_a_pattern(pattern):
    assert all(re.search(pattern, text_matching(pattern, Random(seed))) for seed in range(50))
