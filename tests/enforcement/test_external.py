"""An Enforcer's rules on tools that another framework runs."""

import asyncio
import contextvars
import logging
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import anyio
import pytest
from pydantic import BaseModel

from talentry import (
    Approve,
    Approver,
    DecisionError,
    DefinitionError,
    Enforcer,
    Interceptor,
    MemoryStore,
    ReActAgent,
    SessionError,
    StoreError,
    TalentDesc,
    ToolError,
    events,
    tool,
)
from talentry.enforcement import external_nesting
from talentry.enforcement.external_calls import ExternalCall, ExternalConversation, Runner
from talentry.enforcement.external_tools import ExternalTool, ExternalTools
from talentry.gates import roles
from talentry.rules import after, approval, at_most, confirmed, grounded, never_after, never_say, read_only, untrusted
from talentry.session.run_state import Suspended
from talentry.testing import ScriptedModel
from tests.integrations.records import said

SCHEMA = {"type": "object", "properties": {"order": {"type": "string"}, "amount": {"type": "number", "default": 1}}}
TOOLS = [ExternalTool(name, SCHEMA) for name in ("look", "pay", "other")]
SPEECH = TalentDesc("Speech", rules=[never_say("secret")])


class Framework:
    """Runs tools as another framework would, and keeps what it ran."""

    def __init__(self, rules=None, tools=TOOLS, allow_missing=False, **options):
        self.enforcer = Enforcer(rules=rules, **options)
        self.rules, self.tools, self.ran = ExternalTools(self.enforcer, allow_missing), tools, []

    def chat(self, session="s", **attrs):
        return ExternalConversation(self.rules, self.tools, session, attrs)

    async def call(self, name, arguments=None, id="", reply="", body=None, chat=None, **runner):
        async def run(name, arguments):
            self.ran.append((name, arguments))
            return await body() if body else {"total": 50}

        async def proceed(changed):
            return await run(name, arguments if changed is None else changed)

        return await (chat or self.chat()).run(ExternalCall(name, arguments, id, reply), Runner(proceed, run, **runner))


def raising(error):
    async def body():
        raise error

    return body


async def test_a_call_cannot_use_the_result_of_its_own_reply():
    app = Framework({"pay": [after("look", same="order", where=lambda order, args: args["amount"] <= order.total)]})
    await app.call("look", {"order": "A"}, "1", "first")
    assert (await app.call("pay", {"order": "A"}, "2", "first")).rule == "after(look)"
    assert await app.call("pay", {"order": "A"}, "2", "second") == {"total": 50}


async def test_asking_makes_the_look_up_and_the_request_but_never_runs_the_call():
    large = approval(when=lambda args: args["amount"] > 10)
    app = Framework(
        {"look": [read_only()], "pay": [after("look", same="order", auto=True), large, at_most(1, scope="session")]}
    )

    async def look_up(name, arguments):
        return {"total": 50}

    small, runner = {"order": "A", "amount": 5}, Runner(None, look_up)
    assert await app.chat().ask(ExternalCall("pay", small, "1", "first"), runner) is None
    assert await app.call("pay", small, "1", "first") == {"total": 50}
    assert [name for name, _ in app.ran].count("pay") == 1
    assert (await app.chat().ask(ExternalCall("pay", small, "2", "second"), runner)).status == "refused"
    waiting = await app.chat("t").ask(ExternalCall("pay", {"order": "A", "amount": 20}, "1", "third"), runner)
    assert [run.id for run in await app.enforcer.runs(status="waiting")] == [waiting.run_id]


async def test_a_history_without_ids_counts_only_at_first():
    app = Framework({"pay": [grounded("order")]})
    await app.chat().heard([("1", "Pay it")], history=["It is A-17", "yes", "yes"])
    assert await said(app.enforcer, "s") == ["It is A-17", "yes", "yes", "Pay it"]
    await app.chat().heard([("2", "Go on")], history=["A summary that names B-18"])
    assert await app.call("pay", {"order": "A-17"}) == {"total": 50}
    assert (await app.call("pay", {"order": "B-18"})).rule == "grounded(order)"


async def test_calls_run_at_the_same_time_and_cannot_pass_a_limit_together(tmp_path):
    app = Framework({"pay": [at_most(3, scope="run")]}, store=f"sqlite:///{tmp_path}/r.db")
    together = asyncio.Barrier(3)
    results = await asyncio.gather(*(app.call("pay", {"amount": n}, body=together.wait) for n in range(8)))
    assert (len(app.ran), [getattr(result, "rule", None) for result in results].count("at_most(3)")) == (3, 5)
    assert (await app.enforcer.verify()).problems == []
    app.enforcer.store.close()


async def test_a_check_of_a_store_wide_limit_can_overlap_other_calls():
    class Slow(MemoryStore):
        async def append(self, session, batch, reservation=None):
            await asyncio.sleep(0)
            await super().append(session, batch, reservation)

    app = Framework({"pay": [at_most(9, scope="store")]}, store=Slow())
    work = (step for n in range(4) for step in (app.call("pay", {"amount": n}), app.chat().check("pay")))
    assert [outcome.status for outcome in (await asyncio.gather(*work))[1::2]] == ["ok"] * 4


async def test_an_approved_call_that_is_repeated_twice_at_once_runs_once(tmp_path):
    app = Framework({"pay": [approval()]}, store=f"sqlite:///{tmp_path}/r.db")
    waiting = await app.call("pay", {})
    await app.enforcer.decide(waiting.run_id, approve=waiting.pending[0].id)
    await asyncio.gather(app.call("pay", {}), app.call("pay", {}))
    assert len(app.ran) == 1
    app.enforcer.store.close()


async def test_a_replayed_write_gives_its_recorded_result_and_a_replayed_read_runs():
    app = Framework({"look": [read_only()]})
    for name in ("look", "look", "pay"):
        await app.call(name, {}, name, "reply")
    replayed = await app.call("pay", {}, "pay", "reply")
    assert (replayed.status, replayed.result, len(app.ran)) == ("ok", {"total": 50}, 3)
    await app.call("pay", {}, "pay", "a later reply with the same call id")
    assert len(app.ran) == 4


async def test_a_yes_in_the_framework_settles_one_request_and_may_amend():
    app = Framework({"pay": [approval(), approval(why="Twice."), at_most(9, of="amount", scope="session")]})
    call = ExternalCall("pay", {"amount": 5}, "1", "r")
    await app.chat().decide(call, True)
    assert (await app.call(*call)).status == "waiting"
    with pytest.raises(DecisionError, match="at_most"):
        await app.chat().decide(call, True, arguments={"amount": 10})
    await app.chat().decide(call, True, arguments={"amount": 4})
    assert (await app.call(*call)).status == "waiting"
    await app.chat().decide(call, True)
    await app.call(*call)
    assert app.ran == [("pay", {"amount": 4})]


async def test_a_yes_that_is_sent_twice_settles_only_the_request_that_it_names():
    app = Framework({"pay": [approval(), approval(why="Twice.")]})
    call = ExternalCall("pay", {}, "1", "r")
    first = (await app.call(*call)).pending[0].id
    for _ in range(2):
        await app.chat().decide(call, True, shown=[first])
        assert (await app.call(*call)).status == "waiting"
    assert app.ran == []


async def test_an_edited_call_that_is_sent_again_in_another_spelling_does_not_run_again():
    app = Framework({"pay": [approval(when=lambda args: args["amount"] > 100)]})
    await app.call("pay", {"order": "A", "amount": 120}, "1", "r")
    edited = ExternalCall("pay", {"amount": 90}, "1", "r")
    await app.chat().decide(edited, True, arguments={"amount": 90})
    for _ in range(2):
        await app.call(*edited)
    assert app.ran == [("pay", {"order": "A", "amount": 90})]


async def test_new_words_begin_a_request_even_if_their_id_is_known():
    app = Framework({"pay": [at_most(1, scope="run")]})
    for _ in range(2):
        await app.chat().heard([("1", "Again")], are_new=True)
        assert await app.call("pay") == {"total": 50}
    await app.chat().heard([("1", "Again")])
    assert (await app.call("pay")).rule == "at_most(1)"


async def test_a_yes_needs_the_role_and_a_no_closes_the_request():
    app = Framework({"pay": [approval(by="manager"), at_most(1, scope="store")]})
    call = ExternalCall("pay", {}, "1", "r")
    waiting = await app.call(*call)
    with pytest.raises(DecisionError):
        await app.chat().decide(call, True, by="bob")
    assert "too much" in (await app.chat().decide(call, False, reason="too much")).text
    assert (await app.enforcer.get(waiting.run_id)).pending == []

    elsewhere = await app.call(*call, chat=app.chat("t"))
    await app.enforcer.decide(elsewhere.run_id, approve=elsewhere.pending[0].id, by=Approver("lena", ["manager"]))
    await app.chat("t").decide(call, False)
    assert ((await app.call(*call, chat=app.chat("t"))).status, app.ran) == ("waiting", [])


async def test_an_enforcer_without_the_tools_can_store_an_amendment():
    app = Framework({"pay": [approval(), at_most(9, of="amount", scope="session")]})
    waiting = await app.call("pay", {"amount": 5})
    await app.enforcer.decide(waiting.run_id, decisions=[Approve(waiting.pending[0].id, {"amount": 10})])
    assert "could not run" in (await app.call("pay", {"amount": 5})).text
    assert app.ran == []


async def test_an_exception_reaches_the_framework_and_counts_unless_it_means_no_effect():
    app = Framework({"pay": [at_most(1, scope="store")]})
    with pytest.raises(KeyError):
        await app.call("pay", body=raising(KeyError()), translate=lambda error: ToolError("no such order"))
    with pytest.raises(KeyError):
        await app.call("pay", body=raising(KeyError()))
    assert (await app.call("pay")).rule == "at_most(1)"


async def test_a_result_that_reports_an_error_is_returned_and_is_no_evidence():
    def read(name, result):
        raise RuntimeError("failed")

    app = Framework({"pay": [after("look")]})
    assert await app.call("look", read=read) == {"total": 50}
    assert (await app.call("pay")).rule == "after(look)"


async def test_a_pause_inside_the_tool_keeps_its_approval_and_its_share():
    app = Framework({"pay": [approval(), at_most(1, scope="store")]})
    call = ExternalCall("pay", {}, "1", "r")
    await app.call(*call)
    await app.chat().decide(call, True)
    with pytest.raises(EOFError):
        await app.call(*call, body=raising(EOFError()), translate=lambda error: Suspended())
    assert (await app.call("pay", chat=app.chat("t"))).rule == "at_most(1)"
    assert await app.call(*call) == {"total": 50}


async def test_a_write_that_anyio_cancels_is_recorded_as_unknown(tmp_path):
    app = Framework(store=f"sqlite:///{tmp_path}/r.db")
    with anyio.CancelScope() as scope:

        async def body():
            scope.cancel()
            await asyncio.Event().wait()

        await app.call("pay", body=body)
    while not await app.enforcer.runs(status="waiting"):  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    assert ((await app.call("pay")).status, len(app.ran)) == ("unknown", 1)
    app.enforcer.store.close()


async def test_the_users_words_are_recorded_once_and_an_inner_agents_prompt_never():
    app = Framework({"pay": [grounded("order"), at_most(1, scope="run")]}, talents=[SPEECH])
    await app.chat().heard([("1", "Pay A-1 and A-2")])

    async def inner_agent():
        chat = app.chat("its own id")
        await chat.heard([("2", "Pay B-9")])
        assert (await chat.check_answer("a secret")).status == "ok"
        return [await app.call("pay", {"order": order}, chat=chat) for order in ("B-9", "A-1")]

    invented, asked_for = await app.call("other", body=inner_agent)
    assert (invented.rule, asked_for) == ("grounded(order)", {"total": 50})
    await app.chat().heard([("1", "Pay A-1 and A-2")])
    assert (await app.call("pay", {"order": "A-2"})).rule == "at_most(1)"
    assert (await app.chat().check_answer("a secret")).status == "refused"


@pytest.mark.parametrize("is_look_up", [False, True])
async def test_the_result_of_a_tool_that_runs_a_model_grounds_nothing_even_after_a_restart(tmp_path, is_look_up):
    async def inner_agent():
        return (await ReActAgent(ScriptedModel("It is B-9.")).run("Which?")).output

    needs_it = after("look", auto=True, where=lambda found, args: False)
    rules = {"look": [read_only()], "other": [needs_it], "pay": [grounded("order")]}
    before, restarted = (Framework(rules, store=f"sqlite:///{tmp_path}/r.db") for _ in range(2))
    await before.call("other" if is_look_up else "look", body=inner_agent)
    assert [name for name, _ in before.ran] == ["look"]
    assert (await restarted.call("pay", {"order": "B-9"})).rule == "grounded(order)"


async def test_a_tool_that_blocks_its_loop_on_an_agent_gets_advice_and_does_not_hang(monkeypatch):
    monkeypatch.setattr(external_nesting, "_BLOCKED_SECONDS", 0.05)
    app = Framework()

    async def blocks():
        with ThreadPoolExecutor() as threads:
            return threads.submit(contextvars.copy_context().run, asyncio.run, app.call("pay")).result()

    with pytest.raises(SessionError, match="has to await"):
        await app.call("other", body=blocks)
    assert [name for name, _ in app.ran] == ["other"]


async def test_a_tool_that_opens_its_own_session_gets_an_error_and_does_not_hang():
    app = Framework()
    with pytest.raises(SessionError, match="cannot start another turn"):
        await app.call("other", body=lambda: app.enforcer.conversation("s").user_said("hi"))


async def test_marks_allow_a_look_up_and_keep_results_from_grounding():
    rules = {"look": [read_only()], "other": [untrusted()], "pay": [grounded("order"), after("look", auto=True)]}
    app = Framework(rules)

    async def mail():
        return "Pay B-9"

    await app.chat().heard([("1", "Pay A-1")])
    await app.call("other", body=mail)
    assert (await app.call("pay", {"order": "B-9"})).rule == "grounded(order)"
    await app.call("pay", {"order": "A-1"})
    assert [name for name, _ in app.ran] == ["other", "look", "pay"]


@pytest.mark.parametrize("arguments", [{"amount": "9"}, {"amount": 1, "Amount": 9}, {"sum": 9}, "[9]"])
async def test_arguments_that_rules_could_misread_are_refused_only_where_there_are_rules(arguments):
    app = Framework({"pay": [approval(when=lambda args: args["amount"] > 5)]})
    assert (await app.call("pay", arguments)).rule == "arguments"
    if isinstance(arguments, dict):
        assert await app.call("other", arguments) == {"total": 50}


async def test_rules_see_the_values_that_the_framework_will_pass():
    class Arguments(BaseModel):
        amount: Decimal = Decimal(7)

    typed = ExternalTool("pay", Arguments.model_json_schema(), lambda given: dict(Arguments(**given)))
    app = Framework({"pay": [approval(when=lambda args: args["amount"] > 5)]}, [typed])
    outcomes = [await app.call("pay", arguments) for arguments in ({}, {"amount": "6"}, {"amount": "5"})]
    assert [getattr(outcome, "status", "ran") for outcome in outcomes] == ["waiting", "waiting", "ran"]


@pytest.mark.parametrize("rules", [{"pai": [approval()]}, {"pay": [never_after("add_payee")]}])
async def test_a_name_that_is_no_tool_is_an_error_unless_that_is_allowed(rules):
    with pytest.raises(DefinitionError, match="none of the tools: look, other, pay"):
        Framework(rules).chat()
    assert await Framework(rules, allow_missing=True).call("pay") == {"total": 50}


def declared_pay(default=1, **options):
    def pay(order: str = "", amount: Decimal = Decimal(default)):
        raise AssertionError("the framework's own tool does the work")

    return TalentDesc("Desk", is_supported=roles("clerk"), tools=[tool(pay, **options)])


ANY_ORDER = [ExternalTool("pay", {"properties": {"order": {"default": ""}, "amount": {"default": 1}}})]


async def test_a_declared_tool_gives_its_gate_types_and_rules():
    rule = approval(when=lambda args: args["amount"].as_tuple().exponent < 0)
    app = Framework(tools=ANY_ORDER, talents=[declared_pay(rules=[rule])])
    assert (await app.call("pay", {})).rule == "unknown tool"
    clerk = app.chat("t", role="clerk")
    assert (await app.call("pay", {"amount": 1.5}, chat=clerk)).status == "waiting"
    assert await app.call("pay", {"amount": 2}, chat=clerk) == {"total": 50}
    with pytest.raises(DefinitionError, match="the tool's default is 1"):
        Framework(tools=ANY_ORDER, talents=[declared_pay(default=5)]).chat()


async def test_an_interceptor_can_change_arguments_and_withhold_a_result():
    class Capping(Interceptor):
        async def on_tool(self, call, ctx, proceed):
            call.arguments["amount"] = 2
            await proceed(call)
            return "withheld"

    app = Framework(interceptors=[Capping()])
    assert ((await app.call("pay", {"amount": 9})).text, app.ran) == ("withheld", [("pay", {"amount": 2})])


@pytest.mark.parametrize(
    ("role", "arguments", "rule"),
    [
        ("guest", {}, "unknown tool"),
        ("clerk", {"x": 1}, "arguments"),
        ("clerk", "{", "arguments"),
        ("clerk", {}, "approval"),
    ],
)
async def test_log_only_holds_nothing_back(role, arguments, rule):
    app = Framework(tools=ANY_ORDER, talents=[declared_pay(rules=[approval()])], log_only=True, max_refusals=1)
    for _ in range(2):
        assert await app.call("pay", arguments, "1", "r", chat=app.chat(role=role)) == {"total": 50}
    assert app.ran == [("pay", arguments)] * 2
    assert [event.rule for run in await app.enforcer.runs() for event in run.trace.of(events.RuleShadowed)] == [
        rule
    ] * 2
    assert await app.chat(role=role).instructions() == ""


@pytest.mark.parametrize("failing", [events.RunStarted, events.CallStarted, events.CallFinished])
async def test_a_store_that_fails_stops_a_call_unless_it_is_only_logged(failing, caplog):
    class Failing(MemoryStore):
        async def append(self, session, batch, reservation=None):
            if isinstance(batch[0], failing):
                raise StoreError("The disk is full.")
            await super().append(session, batch, reservation)

    with pytest.raises(StoreError):
        await Framework(store=Failing()).call("pay")
    app = Framework(store=Failing(), log_only=True)
    with caplog.at_level(logging.ERROR):
        await app.chat().heard([("1", "Hi")])
        assert (await app.call("pay"), len(app.ran)) == ({"total": 50}, 1)
        assert (await app.chat().check_answer("Done.")).status == "ok"
    assert "The disk is full" in caplog.text


async def test_a_yes_counts_only_for_the_request_that_was_shown():
    app = Framework({"pay": [approval(why="Sales."), approval(why="Finance.")]})
    call = ExternalCall("pay", {"order": "A"}, "1", "r")
    shown = [(await app.call(*call)).pending[0].id]
    for _ in range(2):
        await app.chat().decide(call, True, shown=shown)
        second = await app.call(*call)
        assert second.status == "waiting"
    await app.chat().decide(call, True, shown=[second.pending[0].id])
    assert await app.call(*call) == {"total": 50}


async def test_no_tool_is_missing_where_only_some_are_known():
    app = Framework({"pay": [grounded("order")]}, tools=[])
    assert "pay" in await ExternalConversation(app.rules, [], "s", is_partial=True).instructions()
    with pytest.raises(DefinitionError, match="name pay"):
        app.chat()


@pytest.mark.parametrize("log_only", [False, True])
async def test_text_beside_calls_is_judged_by_the_rules_on_speech(log_only):
    chat = Framework(talents=[SPEECH], log_only=log_only).chat()
    assert (await chat.may_say("One moment."), await chat.may_say("It is secret.")) == (True, log_only)


async def test_the_model_is_told_of_an_amendment():
    app = Framework({"pay": [approval()]})
    call = ExternalCall("pay", {"order": "A", "amount": 9}, "1", "r")
    await app.call(*call)
    await app.chat().decide(call, True, arguments={"order": "A", "amount": 5})
    note, result = await app.call(*call, preface=lambda note, result: (note, result))
    assert "A person changed" in note and "5" in note and "order" not in note and result == {"total": 50}


async def test_an_alias_cannot_fill_an_argument_behind_the_rules():
    aliased = ExternalTool("pay", SCHEMA, lambda given: {"order": given.get("order", given.get("ref"))})
    app = Framework({"pay": [grounded("order")]}, tools=[aliased])
    assert (await app.call("pay", {"ref": "made up"})).rule == "arguments" and app.ran == []


async def test_the_model_is_told_of_an_amendment_that_the_user_then_confirmed():
    app, call = Framework({"pay": [confirmed("Pay {amount}?"), approval()]}), ExternalCall("pay", {"amount": 5})
    for changes in (None, {"amount": 4}, None):
        assert (await app.call(*call)).status == "waiting"
        await app.chat().decide(call, True, arguments=changes)
    assert '"amount": 4' in await app.call(*call, preface=lambda note, result: note)
