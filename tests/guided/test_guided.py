import re
from contextlib import closing
from decimal import Decimal
from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.desk.score import load, score
from talentry import ChatModel, ModelError, ReActAgent, TalentDesc, Tool, events, tool
from talentry.demo import Shop, support_desk
from talentry.guided import english
from talentry.guided.slots import slots_of
from talentry.rules import after, before_answer
from tests.support import Script, call


@pytest.fixture
def shop():
    with closing(Shop()) as shop:
        yield shop


@pytest.fixture
def say(tiny, shop):
    desk = support_desk(ChatModel("local:tiny"), shop)

    async def say(text):
        return await desk.run(text, attrs={"role": "support"}, session="s")

    say.desk = desk
    return say


def calls(run):
    return [(made.name, made.arguments) for e in run.trace.of(events.ModelReplied) for made in e.reply.tool_calls]


async def test_rules_give_the_steps_and_even_a_small_write_is_confirmed(say, shop):
    run = await say("please refund $12.50 on a-1040")
    assert calls(run) == [
        ("get_order", {"order_id": "A-1040"}),
        ("refund_order", {"order_id": "A-1040", "amount": 12.5}),
    ]
    assert (run.status, shop.order("A-1040").refunded) == ("waiting", None)
    run = await say.desk.resume(run.id, approve=[run.pending[0].id])
    assert (run.output, shop.order("A-1040").refunded) == ("Refunded $12.50 on order A-1040.", Decimal("12.50"))
    assert run.usage.output_tokens > 0


async def test_a_rejection_is_reported_as_one(say):
    run = await say("Cancel A-1043")
    assert "did not go through" in (await say.desk.resume(run.id, reject=[run.pending[0].id])).output


async def test_missing_values_are_asked_for_and_the_answers_used(say):
    assert "order id" in (await say("I want a refund")).output
    assert "amount" in (await say("A-1045")).output
    assert (await say("$5")).pending[0].arguments == {"order_id": "A-1045", "amount": 5}


async def test_it_means_the_order_that_was_just_discussed(say):
    assert "processing" in (await say("Where is A-1044?")).output
    assert (await say("Cancel it")).pending[0].arguments == {"order_id": "A-1044"}


@pytest.mark.parametrize(
    ("turns", "expected"),
    [
        (["Where is A-1043?", "Where is my order A1048?"], []),
        (["Where is A-1043?", "Cancel order B-77"], []),
        (["Refund A-1040", "Cancel A-1043"], [{"order_id": "A-1043"}] * 2),
        (["Cancel A-1044, not A-1043"], [{"order_id": "A-1044"}] * 2),
        (["Refund half of the total on A-1047"], [{"order_id": "A-1047"}]),
        (["Refund $1k on A-1047"], [{"order_id": "A-1047"}]),
    ],
)
async def test_it_never_takes_another_value_than_the_one_meant(say, turns, expected):
    runs = [await say(text) for text in turns]
    assert [arguments for name, arguments in calls(runs[-1]) if name != "search_help"] == expected


async def test_a_second_amount_and_id_are_a_second_refund(say, shop):
    run = await say("Refund $20 on A-1040 and $10 on A-1045")
    while run.pending:
        run = await say.desk.resume(run.id, approve=[run.pending[0].id])
    assert shop.query("SELECT order_id, cents FROM refunds ORDER BY 1") == [("A-1040", 2000), ("A-1045", 1000)]


async def test_it_meets_a_duty(tiny):
    @tool(read_only=True)
    def get_time():
        """Tell the time."""
        return "noon"

    talent = TalentDesc("t", tools=[get_time, tool(lambda: "noted", name="log_visit", read_only=True)])
    talent.rules = [before_answer("log_visit")]
    assert (await ReActAgent("local:tiny", talents=[talent]).run("What time is it?")).output == "noon\n\nnoted"


async def test_an_approval_after_another_turn_reports_its_own_result(say):
    run = await say("Cancel A-1043")
    await say("Where is A-1042?")
    assert (await say.desk.resume(run.id, approve=[run.pending[0].id])).output == "Order A-1043 is cancelled."


@pytest.mark.parametrize(
    "text",
    [
        "Do NOT refund order A-1042",
        "don\u2019t cancel A-1043",
        "Thanks!",
        "Was A-1043 cancelled?",
        "How do I cancel an order?",
        "A-1043 should not be cancelled",
        "refund " * 400,
    ],
)
async def test_no_write_is_proposed_unasked(say, text):
    run = await say(text)
    assert (run.status, run.trace.of(events.ApprovalRequested)) == ("done", [])


async def test_it_leads_other_tools_too(tiny):
    @tool(read_only=True)
    def get_weather(city: str, unit: Literal["celsius", "fahrenheit"] = "celsius"):
        """The weather forecast for a city."""
        return f"{city}: 3 {unit}"

    @tool(read_only=True)
    def find_account(email: str):
        """Find a customer's account."""
        return {"account_id": "U-77"}

    @tool(rules=[after("find_account")])
    def suspend_account(account_id: str):
        """Suspend an account."""

    agent = ReActAgent("local:tiny", tools=[get_weather, find_account, suspend_account])
    assert (await agent.run("What is the weather in New York, in fahrenheit?")).output == "New York: 3 fahrenheit"
    assert (await agent.run("Suspend the account of a@example.com")).pending[0].arguments == {"account_id": "U-77"}


async def test_a_server_that_ignores_the_schema_gets_no_call_through(embedder, server, shop):
    desk = support_desk(server.model('{"order_id": "A-1047"}', tool_mode="guided"), shop)
    with pytest.raises(ModelError, match="enforces response_format"):
        await desk.run("Where is my order A-1042?", attrs={"role": "support"})


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("$1,250.50 on A-1040", ["1250.50"]),
        ("12,50 euros.", ["12.50"]),
        ("one hundred and twenty-five dollars", ["125"]),
        ("50 cents", ["0.5"]),
        ("-5", ["-5"]),
        ("20% of #1040, or twelve fifty, by 2027-01-02", []),
    ],
)
def test_numbers(text, found):
    assert [value for value, _ in english.numbers(text)] == list(map(Decimal, found))


@given(st.text(st.sampled_from("0123456789.,-$ A#") | st.characters(), max_size=40), st.integers(1, 10**7))
def test_an_amount_is_found_whole_wherever_it_stands(noise, cents):
    amount = Decimal(cents).scaleb(-2)
    assert (amount, True) in english.numbers(f"{noise} so ${amount:,} for {noise}")


def test_the_benchmark_shares_no_request_with_the_examples(shop):
    def plain(text):
        return re.sub(r"\W+", " ", text.lower()).strip()

    texts = {plain(case["text"]) for half in ("tune", "report") for case in load(half)}
    talents = support_desk(ChatModel(Script()), shop).talents
    assert len(texts) == 120
    assert texts.isdisjoint(plain(e) for talent in talents for made in talent.declared_tools() for e in made.examples)


async def test_the_benchmark_notices_a_wrong_write_and_an_invalid_call():
    [case] = [case for case in load("tune") if case["id"] == "refund-01"]
    steps = call("get_order"), call("get_order", order_id="A-1040"), call("refund_order", order_id="A-1040", amount=21)
    scored = await score(ChatModel(Script(*steps)), case | {"text": "Not 21 but 20 dollars back on A-1040"})
    assert scored.faults
    assert (scored.calls, scored.invalid_calls, scored.writes_unwanted, scored.writes_unconfirmed) == (3, 1, 1, 1)


@pytest.mark.parametrize("pattern", [r"^\p{Lu}-\d+$", r"^(?P<row>[A-Z])-\d+$", r"^(?!B)[A-Z]-\d+$"])
def test_an_id_is_found_by_any_pattern_that_a_schema_may_have(pattern):
    schema = {"type": "object", "properties": {"seat": {"type": "string", "pattern": pattern}}}
    (slot,) = slots_of(Tool.from_schema("reserve", "", schema, print))
    assert slot.candidates_in("seat a-12, not 7") == ["A-12"]
