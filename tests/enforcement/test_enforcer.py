"""The Enforcer, with no model."""

import asyncio
import contextlib
import random
from decimal import Decimal

import pytest

from talentry import (
    Approve,
    Context,
    DefinitionError,
    DidNotHappen,
    Enforcer,
    Happened,
    Interceptor,
    OutcomeUnknown,
    ReActAgent,
    RunNotFound,
    SessionError,
    TalentDesc,
    ToolError,
    events,
    tool,
)
from talentry.gates import keywords
from talentry.gateways import ToolGateway
from talentry.procedures import audit, read_logs
from talentry.rules import (
    Claim,
    Rule,
    after,
    approval,
    at_most,
    before_answer,
    grounded,
    only_if,
    say_only_after,
    shadow,
)
from tests.support import Order, Refunds, Script, call, refusals

B = {"order_id": "B", "amount": 120}


@pytest.fixture(params=["memory", "sqlite", "postgresql"])
def store(request, tmp_path):
    if request.param == "postgresql":
        return request.getfixturevalue("postgres").new_database()
    return "memory://" if request.param == "memory" else f"sqlite:///{tmp_path}/runs.db"


def paying(*rules, **options):
    paid = []

    def pay(amount: int = 1) -> str:
        paid.append(amount)
        return "paid"

    return Enforcer(tools=[pay], rules={"pay": rules}, **options), paid


async def test_a_refund_is_refused_then_waits_then_runs_once(store):
    shop = Refunds()
    enforcer = Enforcer(talents=[shop], rules={"refund": [grounded("order_id")]}, store=store)
    chat = enforcer.conversation("customer-7", attrs={"role": "support"}, deps=shop)
    with contextlib.closing(enforcer.store):
        await chat.user_said("Refund B")
        assert [spec.name for spec in await chat.tools()] == ["get_order", "refund"]
        assert "Offer a replacement first." in (text := await chat.instructions()) and "copy order_id exactly" in text

        early = await chat.call("refund", B)
        assert (early.status, early.rule, early.result) == ("refused", "after(get_order)", None)
        assert "First call get_order" in early.text
        assert (await chat.call("get_order", {"order_id": "B"})).result == Order("B", Decimal(500))

        waiting = await chat.call("refund", B)
        assert (waiting.status, waiting.pending[0].name, shop.paid) == ("waiting", "refund", [])
        assert (await chat.call("refund", B)).pending == waiting.pending
        assert [run.id for run in await enforcer.runs(status="waiting")] == [waiting.run_id]
        await enforcer.decide(waiting.run_id, approve=[waiting.pending[0].id], by="lead")
        assert ((await chat.check("refund", B)).status, shop.paid) == ("ok", [])

        done = await chat.call("refund", B)
        assert (done.status, done.text, done.result, done.run_id) == ("ok", "refunded B", "refunded B", waiting.run_id)
        assert (await chat.call("refund", B)).rule == "at_most(1)"
        assert (await chat.collect(done.run_id)).result == "refunded B"
        assert shop.paid == [("B", 120)]


async def test_an_approval_outlives_the_process_and_callers_at_once_run_the_call_once(store_url):
    first, _ = paying(approval(), store=store_url)
    second, paid = paying(approval(), store=store_url)
    with contextlib.closing(first.store), contextlib.closing(second.store):
        waiting = await first.conversation("c").call("pay")
        await second.decide(waiting.run_id, approve=waiting.pending[0].id)
        outcomes = await asyncio.gather(*(second.conversation("c").call("pay") for _ in range(3)))
    assert (sorted(outcome.status for outcome in outcomes), paid) == (["ok", "waiting", "waiting"], [1])


@pytest.mark.parametrize("repeated", [120, "120", 80, "80"])
async def test_an_amended_call_is_collected_by_its_original_or_its_amended_arguments(repeated):
    enforcer, paid = paying(approval(when=lambda args: args["amount"] > 100))
    chat = enforcer.conversation("c")
    waiting = await chat.call("pay", {"amount": 120})
    await enforcer.decide(waiting.run_id, decisions=[Approve(waiting.pending[0].id, {"amount": 80})])
    assert (await chat.call("pay", {"amount": repeated})).run_id == waiting.run_id
    assert ((await chat.call("pay", {"amount": 120})).status, paid) == ("waiting", [80])


async def test_check_runs_stores_and_reserves_nothing(store):
    enforcer, paid = paying(
        at_most(10, of="amount", scope="store"), approval(when=lambda a: a["amount"] == 3), store=store
    )
    chat = enforcer.conversation("c")
    with contextlib.closing(enforcer.store):
        verdicts = [(await chat.check("pay", {"amount": amount})).status for amount in (10, 10, 11, 3, "x")]
        assert (verdicts, paid, await enforcer.sessions()) == (["ok", "ok", "refused", "waiting", "refused"], [], [])
        assert (await chat.call("pay", {"amount": 10})).status == "ok"
        assert (await enforcer.conversation("other").check("pay")).rule == "at_most(10 of amount)"


@pytest.mark.parametrize("seed", range(8))
async def test_check_call_the_loop_and_the_audit_give_the_same_verdicts(seed, tmp_path):
    rng = random.Random(seed)

    def some_call():
        name, order = rng.choice(["get_order", "refund", "refund", "nothing"]), rng.choice("AABCZ")
        return name, {"order_id": order, **({"amount": rng.choice([-1, 5, 90])} if name == "refund" else {})}

    def policy():
        limits = {"get_order": [at_most(3, scope="run")], "refund": [grounded("order_id", source="user")]}
        return [Refunds(), TalentDesc("Limits", rules=limits)]

    requests = [(f"About {rng.choice('ABC')}", [some_call() for _ in range(7)]) for _ in range(3)]
    enforcer, checked, called, in_loop = Enforcer(talents=policy()), [], [], []
    steps = [step for _, calls in requests for step in (*(call(name, **given) for name, given in calls), "done")]
    agent, chat = ReActAgent(Script(*steps), talents=policy()), enforcer.conversation("c")
    for text, calls in requests:
        in_loop += refusals(await agent.run(text, session="c"))
        await chat.user_said(text)
        for name, arguments in calls:
            checked.append((name, (await chat.check(name, arguments)).rule))
            called.append((name, (await chat.call(name, arguments)).rule))
    (path := tmp_path / "trace.json").write_text(await enforcer.export_session("c"))
    report = await audit(Enforcer(talents=policy()), read_logs([path]))

    assert checked == called
    assert [pair for pair in called if pair[1]] == in_loop == [(found.tool, found.rule) for found in report.refused]
    assert 0 < len(in_loop) < len(called) and not report.not_checked


async def test_a_request_lasts_from_one_user_message_to_the_next():
    enforcer, paid = paying(at_most(1, scope="run"))
    chat = enforcer.conversation("c")
    assert [(await chat.call("pay")).status for _ in range(2)] == ["ok", "refused"]
    await chat.user_said("Again")
    assert ([(await chat.call("pay")).status for _ in range(2)], paid) == (["ok", "refused"], [1, 1])


async def test_a_rejected_call_is_not_asked_about_again_within_the_request():
    enforcer, paid = paying(approval())
    chat = enforcer.conversation("c")
    waiting = await chat.call("pay")
    await enforcer.decide(waiting.run_id, reject=waiting.pending[0].id)
    for method in (chat.check, chat.call, chat.check, chat.call):
        assert ((await method("pay")).rule, paid) == ("approval", [])
    await chat.user_said("Please try once more")
    assert (await chat.call("pay")).status == "waiting"


async def test_gates_read_the_users_latest_words_and_the_attrs():
    secret = TalentDesc("Secret", is_supported=keywords("open"), instruction="Hush.")
    enforcer = Enforcer(talents=[secret, Refunds()])
    chat = enforcer.conversation("c", attrs={"role": "guest"})
    assert (await chat.instructions(), await chat.tools()) == ("", [])
    await chat.user_said("Open it")
    assert (await chat.call("get_order", {"order_id": "A"})).rule == "unknown tool"
    assert "Hush." in await chat.instructions()


async def test_nobody_else_goes_on_with_a_conversation_or_collects_its_approval():
    enforcer, paid = paying(approval())
    waiting = await enforcer.conversation("c", attrs={"user": "ann"}).call("pay")
    await enforcer.decide(waiting.run_id, approve=waiting.pending[0].id)
    with pytest.raises(SessionError, match="another user"):
        await enforcer.conversation("c", attrs={"user": "bob"}).call("pay")
    bob = enforcer.conversation("c", attrs={"user": "bob"}, switch_identity=True)
    for chat in (bob, enforcer.conversation("d", attrs={"user": "ann"})):
        with pytest.raises(RunNotFound):
            await chat.collect(waiting.run_id)
        assert ((await chat.call("pay")).status, paid) == ("waiting", [])


@pytest.mark.parametrize(("decision", "status"), [(Happened, "ok"), (DidNotHappen, "error")])
async def test_a_write_of_unknown_outcome_is_not_repeated(decision, status):
    sent = []

    def send(amount: float):
        sent.append(amount)
        raise OutcomeUnknown("no reply")

    enforcer = Enforcer(tools=[send])
    chat = enforcer.conversation("c")
    unknown = await chat.call("send", {"amount": 5})
    assert unknown.status == (await chat.call("send", {"amount": 5})).status == "unknown"
    assert (await chat.call("send", {"amount": "5"})).run_id == unknown.run_id
    await enforcer.decide(unknown.run_id, decisions=[decision(unknown.pending[0].id)])
    assert ((await chat.call("send", {"amount": 5})).status, sent) == (status, [5])


async def test_a_cancelled_write_is_unknown():
    started = asyncio.Event()

    async def send():
        started.set()
        await asyncio.Event().wait()

    chat = Enforcer(tools=[send]).conversation("c")
    task = asyncio.create_task(chat.call("send"))
    await started.wait()
    task.cancel()
    await asyncio.wait([task])
    assert (await chat.call("send")).status == "unknown"


@pytest.mark.parametrize(
    ("rule", "name"),
    [
        (approval(), "approval"),
        (at_most(0, scope="store"), "at_most(0)"),
        (at_most(0, scope="session"), "at_most(0)"),
        (only_if(lambda args, ctx: 1 / 0), "only_if"),
    ],
)
async def test_log_only_holds_nothing_back(rule, name):
    enforcer, paid = paying(rule, log_only=True)
    chat = enforcer.conversation("c")
    for outcome in (await chat.check("pay"), await chat.call("pay")):
        assert (outcome.status, outcome.would_refuse, outcome.rule) == ("ok", name, None)
    (logged,) = (await enforcer.get(outcome.run_id)).trace.of(events.RuleShadowed)
    assert (logged.rule, paid, await chat.instructions()) == (name, [1], "")


async def test_a_shadowed_rule_is_named_beside_enforced_ones():
    enforcer, _ = paying(shadow(at_most(0, scope="run")), at_most(1, scope="run"))
    first, second = [await enforcer.conversation("c").call("pay") for _ in range(2)]
    assert (first.status, first.would_refuse, second.rule) == ("ok", "at_most(0)", "at_most(1)")


@pytest.mark.parametrize("log_only", [False, True])
async def test_answers_are_held_to_duties_and_to_rules_on_speech(log_only):
    def pay(): ...
    def receipt(): ...
    def greet(): ...

    rules = [say_only_after("is paid", "pay"), before_answer("receipt", once="pay"), before_answer("greet")]
    enforcer = Enforcer(talents=[TalentDesc("Pay", tools=[pay, receipt, greet], rules=rules)], log_only=log_only)
    chat = enforcer.conversation("c")

    async def objection(text):
        outcome = await chat.check_answer(text)
        assert (outcome.status == "refused") is (outcome.rule is not None) and "ask_user" not in outcome.text
        return outcome.would_refuse if log_only else outcome.rule

    await chat.user_said("Pay")
    assert await objection("Hello") == "before_answer(greet)"
    await chat.call("greet")
    assert [await objection(text) for text in ("Hello", "It is paid.")] == [None, "say_only_after(pay)"]
    await chat.call("pay")
    assert await objection("It is paid.") == "before_answer(receipt)"
    await chat.call("receipt")
    assert await objection("It is paid.") is None
    await chat.user_said("Thanks")
    assert await objection("Bye") == "before_answer(greet)"


async def test_look_ups_gateways_nested_agents_deps_and_interceptors_work_without_a_loop():
    class Shout(Interceptor):
        async def on_tool(self, call, ctx, proceed):
            result = await proceed(call)
            return result.upper() if call.name == "ship" else result

    @tool(read_only=True)
    def stock(item: str, ctx: Context[dict]) -> int:
        return ctx.deps[item]

    @tool(rules=[after("stock", same="item", where=lambda left, args: left > 0, auto=True)])
    def ship(item: str) -> str:
        return "shipped"

    clerk = ReActAgent(Script(call("ship", item="pen"), "Sent."), name="clerk", tools=[stock, ship])
    enforcer = Enforcer(talents=[ToolGateway([stock, ship], budget=1)], tools=[clerk.as_tool()], interceptors=[Shout()])
    chat = enforcer.conversation("c", deps={"pen": 1, "ink": 0})
    assert (await chat.check("ship", {"item": "pen"})).status == "refused"
    assert (await chat.call("call_tool", {"name": "ship", "arguments": {"item": "pen"}})).result == "SHIPPED"
    assert "stock gave: 0" in (await chat.call("ship", {"item": "ink"})).text
    assert (await chat.call("clerk", {"task": "Send a pen"})).result == "Sent."


@pytest.mark.parametrize("arguments", ['{"amount": ', "[1]", '{"amount": NaN}', "[" * 5000, {"amount": "x"}, {"x": 1}])
async def test_bad_arguments_are_refused_and_not_raised(arguments):
    enforcer, paid = paying()
    assert ((await enforcer.conversation("c").call("pay", arguments)).rule, paid) == ("arguments", [])


async def test_arguments_may_be_json_text_or_python_values_and_errors_are_outcomes():
    def pay(amount: Decimal) -> Decimal:
        if not amount:
            raise ToolError("nothing to pay")
        return 1 / (amount - 1)

    chat = Enforcer(tools=[pay]).conversation("c")
    assert (await chat.call("pay", '{"amount": 3}')).result == (await chat.call("pay", {"amount": Decimal(3)})).result
    nothing, failed = [await chat.call("pay", {"amount": amount}) for amount in (0, 1)]
    assert (nothing.status, nothing.text) == ("error", "Error: nothing to pay")
    assert failed.status == "error" and "may have had its effect" in failed.text


async def test_mistakes_in_the_definition_are_named():
    def pay(): ...

    for options, cause in [
        ({"rules": {"pey": [approval()]}}, "names pey, which is no tool"),
        ({"rules": {"pay": [approval]}}, "is not a rule"),
        ({"rules": [approval()]}, "takes a dict"),
        ({"log_only": "false"}, "True or False"),
    ]:
        with pytest.raises(DefinitionError, match=cause):
            await Enforcer(tools=[pay], **options).conversation("c").call("pay")


async def test_an_approved_call_survives_a_cancelled_repeat_and_a_new_role():
    checking, slow = asyncio.Event(), []

    async def test(args, ctx):
        checking.set()
        return not slow or await slow.pop().wait()

    enforcer, paid = paying(only_if(test), approval())
    chat = enforcer.conversation("c", attrs={"user": "ann", "role": "support"})
    waiting = await chat.call("pay")
    await enforcer.decide(waiting.run_id, approve=waiting.pending[0].id)
    checking.clear()
    slow.append(asyncio.Event())
    repeat = asyncio.create_task(chat.call("pay"))
    await checking.wait()
    repeat.cancel()
    await asyncio.wait([repeat])

    promoted = enforcer.conversation("c", attrs={"user": "ann", "role": "lead"}, switch_identity=True)
    assert ((await promoted.call("pay", waiting.pending[0].arguments)).run_id, paid) == (waiting.run_id, [1])


async def test_log_only_runs_a_call_that_was_waiting_and_withdraws_its_request():
    enforcer, _ = paying(approval())
    trial, paid = paying(approval(), store=enforcer.store, log_only=True)
    waiting = await enforcer.conversation("c").call("pay")
    assert ((await trial.conversation("c").call("pay")).would_refuse, paid) == ("approval", [1])
    assert (await enforcer.get(waiting.run_id)).pending == []
    assert (await enforcer.conversation("c").call("pay")).status == "waiting"


async def test_an_agents_loop_does_not_take_over_a_conversations_call():
    agent = ReActAgent(Script(), tools=[tool(lambda: None, name="pay", rules=[approval()])])
    waiting = await agent.conversation("c").call("pay")
    with pytest.raises(SessionError, match="belongs to a Conversation"):
        await agent.resume(waiting.run_id, approve=waiting.pending[0].id)


async def test_a_nested_write_of_unknown_outcome_shows_after_the_outer_call_has_ended():
    sent = []

    async def send():
        sent.append(1)
        await asyncio.Event().wait()

    class Impatient(Interceptor):
        async def on_tool(self, call, ctx, proceed):
            async with asyncio.timeout(0.2 if call.name == "clerk" else None):
                return await proceed(call)

    clerk = ReActAgent(Script(call("send"), call("send")), name="clerk", tools=[send])
    chat = Enforcer(tools=[clerk.as_tool()], interceptors=[Impatient()]).conversation("c")
    assert ([(await chat.call("clerk", {"task": "Send"})).status for _ in range(2)], sent) == (["unknown"] * 2, [1])


@pytest.mark.parametrize("wrapped", [False, True])
async def test_a_write_whose_result_cannot_be_printed_still_counts(wrapped):
    paid = []

    class Receipt:
        def __str__(self):
            raise RuntimeError("closed")

    def pay():
        paid.append(1)
        return [Receipt()]

    rules = {pay: [at_most(1, scope="store")]}
    chat = Enforcer(tools=[pay], rules=rules, interceptors=[Interceptor()] * wrapped).conversation("c")
    assert ([(await chat.call("pay")).status for _ in range(2)], paid) == (["ok", "refused"], [1])


async def test_a_custom_claim_takes_any_number_but_no_negative_one():
    class Quota(Rule):
        def describe(self):
            return "within the quota"

        async def check(self, call):
            return Claim("quota", 100, call.args["amount"] / 1, "The quota is used up.")

    enforcer, paid = paying(Quota())
    for amount in (-1000, 900, 60, 60):
        await enforcer.conversation("c").call("pay", {"amount": amount})
    assert paid == [60]


async def test_cancel_stops_a_call_that_is_running():
    started = asyncio.Event()

    @tool(read_only=True)
    async def wait():
        started.set()
        await asyncio.Event().wait()

    enforcer = Enforcer(tools=[wait])
    calling = asyncio.create_task(enforcer.conversation("c").call("wait"))
    await started.wait()
    (run,) = await enforcer.runs()
    assert ((await enforcer.cancel(run.id)).reason, (await calling).status) == ("cancelled", "error")
