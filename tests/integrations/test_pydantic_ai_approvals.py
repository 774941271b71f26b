"""Talentry's rules on a pydantic-ai agent: approvals, restarts and crashes."""

import asyncio
import signal
import sys
from decimal import Decimal
from typing import Annotated
from uuid import uuid4

import pytest
from pydantic import Field
from pydantic_ai import (
    Agent,
    DeferredToolRequests,
    DeferredToolResults,
    FunctionToolset,
    Tool,
    ToolApproved,
    ToolDenied,
    ToolReturnPart,
)
from pydantic_ai.capabilities import HandleDeferredToolCalls
from pydantic_ai.conversation_store import InMemoryConversationStore
from pydantic_ai.messages import ModelMessagesTypeAdapter

from talentry import Approve, Approver, DecisionError, Enforcer, events
from talentry.integrations.common import Request
from talentry.integrations.pydantic_ai import Rules
from talentry.rules import approval, at_most, confirmed
from tests.integrations.drive_pydantic_ai import scripted
from tests.support import ROOT

PAY = ("refund", {"order_id": "A-1", "amount": "120"})
LENA = Approver("lena", ["manager"])


class App:
    """Makes a new agent and Enforcer for each step, and keeps the history only as JSON."""

    def __init__(self, folder):
        self.url, self.rules, self.paid = f"sqlite:///{folder}/runs.db", [approval()], []
        self.toolset, self.others, self.history = FunctionToolset([self.refund]), [], b"[]"

    def plain_refund(self, order_id: str, amount: Decimal):
        self.paid.append(amount)

    def refund(self, order_id: str, amount: Decimal, key: Annotated[str, Field(default_factory=lambda: uuid4().hex)]):
        self.paid.append(amount)
        return "Refunded."

    @property
    def enforcer(self):
        return Enforcer(rules={"refund": self.rules}, store=self.url)

    def agent(self, *replies):
        return Agent(
            scripted(*replies, "Done."),
            toolsets=[self.toolset],
            output_type=[str, DeferredToolRequests],
            capabilities=[Rules(self.enforcer, attrs={"user": "ann"}), *self.others],
        )

    async def run(self, *replies, history=None, **options):
        messages = ModelMessagesTypeAdapter.validate_json(history or self.history)
        result = await self.agent(*replies).run(message_history=messages, **options)
        self.history, self.session = result.all_messages_json(), result.conversation_id
        self.read = [p.content for m in result.new_messages() for p in m.parts if isinstance(p, ToolReturnPart)]
        return result.output if result.output == "Done." else result.output.metadata.get("c0", {}).get("talentry")

    async def ask(self):
        return await self.run([PAY], user_prompt="Refund A-1")

    async def answer(self, verdict=True, history=None, **metadata):
        given = DeferredToolResults(approvals={"c0": verdict}, metadata={"c0": metadata})
        return await self.run(history=history, deferred_tool_results=given)

    async def waiting(self):
        return [pending for run in await self.enforcer.runs(status="waiting") for pending in run.pending]

    async def decisions(self):
        stored = await self.enforcer.store.load(self.session)
        return [(event.verdict, event.by) for event in stored if isinstance(event, events.CallDecided)]


@pytest.fixture
def app(tmp_path):
    return App(tmp_path)


async def test_a_person_decides_elsewhere_and_a_resume_is_no_approval(app):
    request = await app.ask()
    assert (request["kind"], request["arguments"]["amount"]) == ("approval", "120")
    assert request.keys() == Request.__required_keys__
    assert [pending.id for pending in await app.waiting()] == [request["id"]]
    assert (await app.run(), app.paid) == (request, [])
    await app.enforcer.decide(request["run_id"], decisions=[Approve(request["id"], {"amount": "110"})], by="lead")
    assert (await app.run(), app.paid) == ("Done.", [Decimal(110)])
    assert app.read == ['(A person changed the arguments: {"amount": "110"})\nRefunded.']


async def test_a_rejection_elsewhere_reaches_the_model_even_after_a_yes(app):
    request = await app.ask()
    await app.enforcer.decide(request["run_id"], reject=request["id"])
    assert (await app.answer(True), app.paid) == ("Done.", [])
    assert "rejected" in app.read[0]


@pytest.mark.parametrize("verdict", [True, ToolApproved(override_args={"order_id": "A-1", "amount": 90})])
async def test_a_yes_is_recorded_and_its_replay_pays_nothing_more(app, verdict):
    await app.ask()
    paused = app.history
    for _ in range(2):
        assert (await app.answer(verdict, paused, by="lead"), app.read[0][-9:]) == ("Done.", "Refunded.")
    assert (app.paid, await app.decisions()) == ([120 if verdict is True else 90], [("approved", "lead")])

    await app.ask()
    await app.answer(verdict, paused, by="lead")
    assert (len(app.paid), len(await app.waiting())) == (1, 1)


async def test_a_no_closes_the_request(app):
    await app.ask()
    assert (await app.answer(ToolDenied("Too much."), by=LENA), app.read) == ("Done.", ["Too much."])
    assert (app.paid, await app.waiting(), await app.decisions()) == ([], [], [("rejected", "lena")])


async def test_a_no_is_recorded_while_another_call_goes_on_waiting(app):
    app.rules = [approval(), approval(why="Twice.")]
    await app.run([PAY, ("refund", {"order_id": "B-2", "amount": 5})], user_prompt="Refund")
    await app.run(deferred_tool_results=DeferredToolResults(approvals={"c0": False, "c1": True}))
    assert [pending.arguments["order_id"] for pending in await app.waiting()] == ["B-2"]
    await app.run(deferred_tool_results=DeferredToolResults(approvals={"c1": True}))
    assert app.paid == [5]


async def test_one_yes_settles_one_rule_also_on_replay(app):
    app.rules = [approval(), approval(why="Twice.")]
    first = await app.ask()
    paused = app.history
    second = await app.answer()
    assert second["id"] != first["id"]
    assert ((await app.answer(history=paused))["id"], app.paid) == (second["id"], [])
    assert (await app.answer(), app.paid) == ("Done.", [120])


async def test_a_history_that_has_lost_its_metadata_needs_the_request_with_the_yes(app):
    request = await app.ask()
    messages = ModelMessagesTypeAdapter.validate_json(app.history)
    messages[-1].metadata = None
    bare = ModelMessagesTypeAdapter.dump_json(messages)
    assert ((await app.answer(history=bare))["id"], app.paid) == (request["id"], [])
    assert (await app.answer(history=bare, talentry=request), app.paid) == ("Done.", [120])


async def test_a_yes_that_does_not_count_leaves_the_call_waiting_and_says_why(app):
    app.rules = [approval(by="manager", when=lambda args: args["amount"] > 100)]
    await app.ask()
    assert "needs the role manager" in (await app.answer(by="bob"))["error"]
    smaller = ToolApproved(override_args={"order_id": "A-1", "amount": 90})
    assert "may not be amended" in (await app.answer(smaller, by=LENA))["error"]
    assert (app.paid, len(await app.waiting())) == ([], 1)
    assert "`by`" in (await app.answer(by=7))["error"]
    assert (await app.answer(by={"name": "lena", "roles": ["manager"]}), app.paid) == ("Done.", [120])


async def test_a_read_back_is_for_the_user(app):
    app.rules = [confirmed("Refund {amount} on {order_id}?")]
    request = await app.ask()
    assert (request["kind"], request["reason"]) == ("confirmation", "Refund 120 on A-1?")
    with pytest.raises(DecisionError, match="own user"):
        await app.answer(False, by="bob")
    given = DeferredToolResults(approvals={"c0": True}, answered_by={"c0": "ann"})
    await app.run(user_prompt="And tell me when it arrives", deferred_tool_results=given)
    assert (app.paid, await app.decisions()) == ([120], [("approved", "ann")])


@pytest.mark.parametrize("own", ["setting", "inside"])
async def test_the_tools_own_approval_is_asked_for_too(app, own):
    app.rules = [approval(), at_most(1, scope="store")]
    setting = FunctionToolset([Tool(app.refund, requires_approval=True)])
    app.toolset = setting if own == "setting" else app.toolset.approval_required()
    first = await app.ask()
    paused = app.history
    for _ in range(2):
        second = await app.answer(history=paused)
        assert ([first is None, second is None], app.paid) == ([own == "setting", own == "inside"], [])
    assert (await app.answer(), app.paid) == ("Done.", [120])


async def test_a_yes_to_the_tools_own_question_is_not_for_the_rule(app):
    app.toolset = FunctionToolset([Tool(app.refund, requires_approval=True)])
    await app.ask()
    request = await app.answer()
    assert await app.run() is None
    assert ((await app.answer())["id"], app.paid) == (request["id"], [])


async def test_a_no_to_a_pause_inside_the_tool_ends_the_call(app):
    app.rules, app.toolset = [at_most(1, scope="store")], app.toolset.approval_required()
    await app.ask()
    await app.answer(False)
    assert (await app.enforcer.runs(status="waiting"), app.paid) == ([], [])


async def test_the_request_is_kept_by_a_conversation_store(app):
    app.rules, store = [approval(), approval(why="Twice.")], InMemoryConversationStore()
    result = await app.agent([PAY]).run("Refund A-1")
    for _ in range(2):
        assert app.paid == []
        await store.save(result.conversation)
        conversation = await store.load(result.conversation_id)
        yes = conversation.deferred_tool_requests.build_results(approve_all=True)
        result = await app.agent().run(conversation=conversation, deferred_tool_results=yes)
    assert (result.output, app.paid) == ("Done.", [120])


async def test_a_stream_that_ends_on_another_tools_question_keeps_the_request(app):
    app.toolset.add_function(lambda: "Sent.", name="mail", requires_approval=True)
    async with app.agent([("mail", {}), PAY]).run_stream("Refund A-1") as result:
        yes = (await result.get_output()).build_results(approve_all=True)
    result = await app.agent().run(message_history=result.all_messages(), deferred_tool_results=yes)
    assert (result.output, app.paid) == ("Done.", [120])


@pytest.mark.parametrize("is_streamed", [False, True])
async def test_a_run_that_ends_on_an_answer_leaves_no_request_open(app, is_streamed):
    agent, options = app.agent([("final_result", {"response": 1}), PAY]), {"output_type": [int, DeferredToolRequests]}
    if is_streamed:
        async with agent.run_stream("Refund A-1", **options) as result:
            output = await result.get_output()
    else:
        output = (result := await agent.run("Refund A-1", **options)).output
    app.session = result.conversation_id
    assert (output, app.paid, await app.waiting(), len(await app.decisions())) == (1, [], [], 1)


async def test_the_model_is_sent_nothing_of_the_pauses(app):
    app.rules, requests = [approval(), approval(why="Twice.")], []
    await app.ask()
    await app.answer()
    await app.run()
    assert await app.answer() == "Done."
    await app.run(user_prompt="Thanks", model=scripted("Done.", requests=requests))
    assert [len(message.parts) for message in requests[0][0]] == [1] * 5


async def test_a_conversation_resumes_with_no_answer(app):
    paused = await app.agent([PAY]).run("Refund A-1")
    request = paused.output.metadata["c0"]["talentry"]
    await app.enforcer.decide(request["run_id"], approve=request["id"])
    assert ((await app.agent().run(conversation=paused.conversation)).output, app.paid) == ("Done.", [120])


@pytest.mark.parametrize("verdict", [True, False])
async def test_a_handler_decides_within_the_run(app, verdict):
    def decide(ctx, requests):
        return requests.build_results(approvals={"c0": verdict}, answered_by={"c0": "lead"})

    app.others = [HandleDeferredToolCalls(decide)]
    assert (await app.ask(), app.paid) == ("Done.", [120] * verdict)
    assert await app.decisions() == [("approved" if verdict else "rejected", "lead")]


async def test_a_stream_pauses_and_resumes(app):
    app.rules = [approval(), approval(why="Twice.")]
    history, options = [], {"user_prompt": "Refund A-1"}
    for replies in [[PAY]], [], []:
        assert app.paid == []
        async with app.agent(*replies).run_stream(message_history=history, **options) as result:
            output = await result.get_output()
        history = result.all_messages()
        options = {"deferred_tool_results": DeferredToolResults(approvals={"c0": True})}
    assert (output, app.paid) == ("Done.", [120])


CRASH = """
import asyncio, os, pathlib, signal, sys
from tests.integrations.test_pydantic_ai_approvals import App, FunctionToolset, Tool

class Dies(list):
    def append(self, amount):
        (folder / "paid").write_text(str(amount))
        os.kill(os.getpid(), signal.SIGKILL)

app = App(folder := pathlib.Path(sys.argv[1]))
app.paid, app.history = Dies(), (folder / "history").read_bytes()
app.toolset = FunctionToolset([Tool(app.plain_refund, name="refund")])
asyncio.run(app.answer())
"""


async def test_nothing_pays_again_after_a_crash_just_after_the_write(app, tmp_path):
    app.toolset = FunctionToolset([Tool(app.plain_refund, name="refund")])
    await app.ask()
    (tmp_path / "history").write_bytes(paused := app.history)
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", CRASH, tmp_path, cwd=ROOT)
    assert (await process.wait(), (tmp_path / "paid").read_text()) == (-signal.SIGKILL, "120")

    for again in app.answer(), app.run(history=paused), app.ask(), app.run([PAY], history=b"[]", user_prompt="Refund"):
        assert await again == "Done." and "say whether it happened" in app.read[0]
    assert (app.paid, [pending.kind for pending in await app.waiting()]) == ([], ["unknown"])
