from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest
from pydantic import SecretStr

from talentry import Approve, DefinitionError, ReActAgent, TalentDesc, ToolError, events, tool
from talentry.rules import Refuse, after, approval, at_most, confirmed, grounded, never_after, only_if, shadow
from tests.support import Order, Refunds, Script, call, look, refund, refusals


def step(name, **options):
    def handler(key: str = "k", ok: bool = True, value: int = 0):
        if not ok:
            raise ToolError("no")
        return value

    return tool(handler, name=name, **options)


def guarded(*rules):
    def pay(key: str = "k", amount: Decimal = Decimal(1)): ...

    return tool(pay, rules=rules)


async def verdicts(rule, *steps, **options):
    """For each call of `pay`, whether it ran."""
    tools = [step("a", read_only=True), step("b", read_only=True), step("w"), guarded(rule)]
    run = await ReActAgent(Script(*steps), tools=tools, **options).run("go")
    ends = [e for e in run.trace if isinstance(e, events.CallFinished | events.CallRefused) and e.tool == "pay"]
    return [isinstance(end, events.CallFinished) for end in ends]


PAY, A, B, W = call("pay"), call("a"), call("b"), call("w")
POSITIVE = {"where": lambda result, args: result > 0}


@pytest.mark.parametrize(
    ("rule", "steps", "expected"),
    [
        (after("a", "b"), [A, PAY, B, PAY], [False, True]),
        (after(any_of=["a", "b"]), [PAY, B, PAY], [False, True]),
        (after("w", any_of=["a", "b"]), [A, PAY, W, PAY], [False, True]),
        (after("a", same={"amount": "value"}), [call("a", value=5), PAY, call("pay", amount="5.0")], [False, True]),
        (after("a", **POSITIVE), [call("a", value=1), PAY, A, PAY, call("a", value=2), PAY], [True, False, True]),
        (after("a", **POSITIVE), [call("a", value=1), call("a", ok=False), PAY], [False]),
        (after("a", **POSITIVE), [A, [call("a", value=1), PAY]], [False]),
        (after(any_of=["a", "b"], **POSITIVE), [call("a", value=1), B, PAY], [False]),
        (after("a", stale_after="w"), [A, W, PAY, [A, PAY], PAY], [False, False, True]),
        (after("a", stale_after="w"), [A, call("w", ok=False), PAY, [W, PAY]], [True, False]),
        (after("a", same="key", stale_after="w"), [A, call("w", key="other"), PAY, W, PAY], [True, False]),
        (after("a", stale_after="pay"), [A, [PAY, PAY], A, PAY], [True, False, True]),
        (never_after("w"), [PAY, call("w", ok=False), PAY, [W, PAY]], [True, True, False]),
        (never_after("w", same="key"), [W, PAY, call("pay", key="other")], [False, True]),
        (never_after("pay"), [[PAY, PAY]], [True, False]),
        (
            only_if(lambda args, ctx: args["amount"] < (ctx.calls.result("a", key="k") or 0)),
            [PAY, call("a", value=2), PAY],
            [False, True],
        ),
        (
            only_if(lambda args, ctx: [c.args["value"] for c in ctx.calls.all("a")] == [0, 3]),
            [A, PAY, call("a", value=3), PAY],
            [False, True],
        ),
        (only_if(lambda args, ctx: ctx.said == ["go"]), [PAY], [True]),
    ],
)
async def test_verdicts(rule, steps, expected):
    assert await verdicts(rule, *steps) == expected


@pytest.mark.parametrize("scope", ["run", "session", "store"])
async def test_a_sum_is_exact_for_each_key_and_no_negative_makes_room(scope):
    amounts = [("x", 0.1), ("x", -5), ("x", 0.3), ("y", 0.3), ("x", 0.2), ("x", 0.01)]
    batch = [call("pay", key=key, amount=amount) for key, amount in amounts]
    rule = at_most(0.3, of="amount", per="key", scope=scope)
    assert await verdicts(rule, batch) == [True, False, False, True, True, False]


async def test_a_store_limit_for_each_user():
    agent = ReActAgent(Script(*[PAY, "done"] * 4), tools=[guarded(at_most(1, per_attr="user", scope="store"))])
    runs = [await agent.run("go", attrs=attrs) for attrs in ({"user": "a"}, {"user": "b"}, {"user": "a"}, {})]
    assert [len(refusals(run)) for run in runs] == [0, 0, 1, 1]


async def test_a_result_goes_stale_with_age():
    now = [datetime(2027, 1, 1, tzinfo=UTC)]

    def later(request):
        now[0] += timedelta(seconds=40)
        return PAY

    assert await verdicts(after("a", within=60), A, later, later, A, PAY, clock=lambda: now[0]) == [True, False, True]


async def test_only_if_may_be_async_and_give_its_own_reason():
    async def within_budget(args, ctx):
        """Stay within the budget."""
        return args["amount"] <= ctx.deps[ctx.attrs["user"]] or Refuse(f"Only {ctx.deps['u']} is left.")

    script = Script(call("pay", amount=9), call("pay", amount=3))
    run = await ReActAgent(script, tools=[guarded(only_if(within_budget))]).run(
        "go", attrs={"user": "u"}, deps={"u": 5}
    )
    assert "- pay: Stay within the budget." in script.requests[0].system
    assert script.observations[0] == "Refused (only_if(within_budget)): Only 5 is left."
    assert len(refusals(run)) == 1


class Plain:
    def __init__(self):
        self.balance, self.due = Decimal(0), [date(2027, 1, 1)]


@dataclass
class Typed:
    balance: Decimal
    due: list[date]


@pytest.mark.parametrize(
    ("returns", "value"),
    [(Typed, Typed(**vars(Plain()))), (None, Typed(**vars(Plain()))), (Plain, Plain()), (dict, vars(Plain()))],
)
async def test_predicates_get_the_values_that_were_returned(returns, value):
    def account():
        return value

    account.__annotations__ = {"return": returns} if returns else {}
    seen = []
    rule = after("account", where=lambda result, args: seen.append(result))
    await ReActAgent(Script(call("account"), PAY), tools=[account, guarded(rule)]).run("go")
    [result] = seen
    found = (result["balance"], result["due"]) if returns is dict else (result.balance, result.due)
    assert found == (Decimal(0), [date(2027, 1, 1)])
    assert returns is not Typed or isinstance(result, Typed)


async def test_a_sleeping_talents_result_keeps_its_type():
    orders = TalentDesc("orders", is_supported=lambda prompt: prompt.text == "look", tools=[Refunds().get_order])
    rule = after("get_order", where=lambda order, args: isinstance(order, Order))
    agent = ReActAgent(Script(look("A"), "ok", PAY), talents=[orders], tools=[guarded(rule)])
    await agent.run("look", session="s")
    assert refusals(await agent.run("pay", session="s")) == []


async def test_secrets_are_compared_by_their_value():
    def verify(card: SecretStr): ...

    @tool(rules=[after("verify", same="card")])
    def charge(card: SecretStr): ...

    script = Script(call("verify", card="1111"), call("charge", card="9999"), call("charge", card="1111"))
    assert len(refusals(await ReActAgent(script, tools=[verify, charge]).run("go"))) == 1


async def test_the_model_is_told_of_an_amendment():
    talent, script = Refunds(), Script(look("B"), refund("B", 200))
    agent = ReActAgent(script, talents=[talent])
    run = await agent.run("go")
    run = await agent.resume(run.id, decisions=[Approve(run.pending[0].id, arguments={"amount": 150})])
    assert (run.status, talent.paid) == ("done", [("B", 150)])
    assert "A person changed the arguments" in script.observations[-1]


async def test_amending_moves_the_calls_place_under_a_limit_and_grounds_the_value():
    pay = guarded(at_most(1, per="key", scope="store"), grounded("key"), approval(when=lambda args: args["amount"] > 1))
    agent = ReActAgent(
        Script(call("pay", key="old", amount=2), call("pay", key="old"), call("pay", key="new")), tools=[pay]
    )
    run = await agent.run("pay old")
    run = await agent.resume(run.id, decisions=[Approve(run.pending[0].id, {"key": "new"})])
    assert [event.values["key"] for event in run.trace.of(events.CallStarted)] == ["new", "old"]


async def test_an_approver_sees_the_defaults():
    run = await ReActAgent(Script(PAY), tools=[guarded(approval())]).run("go")
    assert run.pending[0].arguments == {"key": "k", "amount": 1}


@pytest.mark.parametrize(
    "rule", [after("a"), at_most(0, scope="run"), at_most(0, scope="store"), only_if(lambda args, ctx: 1 / 0)]
)
@pytest.mark.parametrize("whole_agent", [False, True])
async def test_shadow_mode_records_and_lets_pass(rule, whole_agent):
    script = Script(PAY)
    tools = [step("a"), guarded(rule if whole_agent else shadow(rule))]
    run = await ReActAgent(script, tools=tools, shadow=whole_agent).run("go")
    assert [(event.rule, event.tool) for event in run.trace.of(events.RuleShadowed)] == [(rule.name, "pay")]
    assert (refusals(run), script.observations) == ([], ["null"])
    assert "- pay:" not in script.requests[0].system


async def test_shadow_mode_lifts_no_gate_and_no_approval():
    talent = Refunds()
    agent = ReActAgent(Script(refund("B", 5), "no", refund("B", 200)), talents=[talent], shadow=True)
    assert refusals(await agent.run("go", attrs={"role": "guest"})) == [("refund", "unknown tool")]
    assert ((await agent.run("go")).status, talent.paid) == ("waiting", [])


@pytest.mark.parametrize(
    "rule", [approval(), approval(by="manager", count=2), confirmed("Pay?")], ids=["anyone", "managers", "read-back"]
)
@pytest.mark.parametrize("how", ["by itself", "in a shadowed agent", "log only"])
async def test_an_approval_that_is_only_logged_holds_nothing_back(rule, how):
    options = {"by itself": {}, "in a shadowed agent": {"shadow": True}, "log only": {"log_only": True}}[how]
    rules = {"pay": [rule if how == "log only" else shadow(rule)]}
    run = await ReActAgent(script := Script(PAY, "ok"), tools=[guarded()], rules=rules, **options).run("go")
    assert (run.status, [event.rule for event in run.trace.of(events.RuleShadowed)]) == ("done", [rule.name])
    assert "- pay:" not in script.requests[0].system


async def test_a_shadowed_approval_lifts_no_other():
    run = await ReActAgent(Script(PAY), tools=[guarded(shadow(approval(count=2)), approval())]).run("go")
    assert [need.count for need in run.pending[0].needs] == [1]


@pytest.mark.parametrize(
    ("parent", "status"), [({}, "waiting"), ({"shadow": True}, "waiting"), ({"log_only": True}, "done")]
)
@pytest.mark.parametrize("child", [{}, {"log_only": True}])
async def test_a_parents_approval_is_lifted_by_its_own_mode_alone(parent, child, status):
    inner = ReActAgent(Script(PAY, "ok"), name="clerk", description="Pays.", tools=[guarded()], **child)
    outer = Script(call("clerk", task="pay"), "ok")
    run = await ReActAgent(outer, tools=[inner.as_tool()], rules={"pay": [approval()]}, **parent).run("go")
    assert (run.status, len(run.trace.of(events.RuleShadowed))) == (status, status == "done")


async def test_unknown_names_fail_as_early_as_they_can_be_known():
    with pytest.raises(DefinitionError, match="Did you mean get_order"):
        ReActAgent(Script(), talents=[Refunds()], tools=[guarded(after("get_ordr"))])
    with pytest.raises(DefinitionError, match="`key`, but get_order takes: order_id"):
        ReActAgent(Script(), talents=[Refunds()], tools=[guarded(after("get_order", same="key"))])
    with pytest.raises(DefinitionError, match="Did you mean amount"):
        ReActAgent(Script(), tools=[guarded(grounded("amout"))])
    agent = ReActAgent(Script(), tools=[guarded(never_after("elsewhere"))])
    await agent.run("go", tools=[step("elsewhere")])
    with pytest.raises(DefinitionError, match="elsewhere, which is no tool"):
        await agent.run("go")
    assert await verdicts(after(step("another_agents")), PAY) == [False]
