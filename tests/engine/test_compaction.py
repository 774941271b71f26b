import itertools
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from talentry import (
    Compaction,
    ContextLengthError,
    Message,
    OutageError,
    RateLimitError,
    ReActAgent,
    Reply,
    TalentDesc,
    Usage,
    events,
    tool,
)
from talentry.rules import grounded
from talentry.session.window import transcript
from talentry.testing import ScriptedModel
from tests.support import Refunds, Script, call, look, refund, refusals


@tool(read_only=True)
def page(n: int, size: int = 400):
    return f"page {n} holds code Z-{n * 7} " + "x" * size


def chars(request):
    return len(request.system) + sum(len(transcript(message)) for message in request.messages)


class Small(Script):
    """Refuses a request above its size, and writes summaries without using up its steps."""

    def __init__(self, *steps, size=10**9, summary="THE SUMMARY"):
        super().__init__(*steps)
        self.size, self.summary, self.refused, self.summarised = size, summary, 0, []

    async def reply(self, request, on_delta=None):
        if chars(request) > self.size:
            self.refused += 1
            raise ContextLengthError("too long")
        if not request.system.startswith("Summarise"):
            return await super().reply(request, on_delta)
        self.summarised.append(request.messages[0].text)
        if isinstance(self.summary, Exception):
            raise self.summary
        return Reply(Message.assistant(self.summary), Usage(1, 1))


def pages(count):
    return [call("page", n=n) for n in range(count)]


async def test_it_summarises_before_the_context_is_full_and_the_rules_still_see_everything():
    talent, model = Refunds(), Small(look("A"), *pages(40), refund("A", 5), size=8000)
    agent = ReActAgent(model, talents=[talent], tools=[page], max_steps=50, compaction=Compaction(context_tokens=2000))
    run = await agent.run([Message.system("Pinned."), Message.user("The request.")])
    compactions = run.trace.of(events.HistoryCompacted)
    assert (run.status, len(talent.paid), model.refused) == ("done", 1, 0)
    pinned, note, request = (message.text for message in model.requests[-1].messages[:3])
    assert (pinned, note.endswith("THE SUMMARY"), request) == ("Pinned.", True, "The request.")
    assert "get_order" in model.summarised[0]
    assert model.summarised[1].startswith("Summary so far: THE SUMMARY")
    assert (run.usage.total_tokens, len(run.messages)) == (2 * len(compactions), 87)
    breaks = [a.messages != b.messages[: len(a.messages)] for a, b in itertools.pairwise(model.requests)]
    assert sum(breaks) == len(compactions) < 10


@pytest.mark.parametrize("summary", ["S", OutageError("down")])
async def test_a_context_length_error_is_learnt_from(summary):
    model = Small(*pages(40), size=5000, summary=summary)
    run = await ReActAgent(model, tools=[page], max_steps=50).run("go")
    assert (run.status, model.refused) == ("done", 1)


async def test_one_huge_result_is_clipped_and_a_huge_prompt_is_an_error():
    model = Small(call("page", n=1, size=19_000), size=3000)
    agent = ReActAgent(model, tools=[page])
    assert (await agent.run("go")).status == "done"
    assert "Truncated to fit" in model.observations[0]
    with pytest.raises(ContextLengthError):
        await agent.run("x" * 4000, session="s")
    assert (await agent.run("short", session="s")).status == "done"


async def test_it_can_be_turned_off():
    with pytest.raises(ContextLengthError):
        await ReActAgent(Small(*pages(20), size=3000), tools=[page], compaction=None).run("go")


@given(st.lists(st.integers(0, 3), max_size=12), st.integers(1, 6))
async def test_a_window_never_parts_a_call_from_its_result(batches, most):
    numbers = itertools.count()
    model = Small(*([call("page", n=next(numbers)) for _ in range(size)] or "an answer" for size in batches))
    agent = ReActAgent(model, tools=[page], compaction=Compaction("trim", max_messages=most))
    for _ in range(batches.count(0) + 1):
        await agent.run("go", session="s")
    assert not model.summarised
    for request in model.requests:  # Script has checked that every call has its result
        assert request.messages[0].role == "user"
        assert len(request.messages) <= max(most, 2) + 2


async def test_recall_searches_the_archive_and_is_no_source():
    pay = tool(lambda to: None, name="pay", rules=[grounded("to")])
    steps = [Reply.of("Maybe the owner is Q-1.", call("page", n=99)), *pages(8)]
    model = Small(
        *steps,
        call("recall_history", query="page 3 code"),
        call("recall_history", query="owner"),
        call("pay", to="Q-1"),
    )
    run = await ReActAgent(model, tools=[page, pay], compaction=Compaction("trim", max_messages=6)).run("go")
    found, guess = (event.result for event in run.trace.of(events.CallFinished)[-2:])
    assert ("Z-21" in found, "Q-1" in guess, refusals(run)) == (True, True, [("pay", "grounded(to)")])
    assert "recall_history" not in [offered.name for offered in model.requests[0].tools]


async def test_summaries_and_recalls_of_sensitive_results_are_masked():
    model = Small(*pages(6), call("recall_history", query="code"), summary="a paraphrase")
    talent = TalentDesc("t", tools=[page], metadata={"sensitive": True})
    exported = (await ReActAgent(model, talents=[talent], compaction=Compaction(max_messages=4)).run("go")).to_json()
    assert "HistoryCompacted" in exported
    assert not any(secret in exported for secret in ("paraphrase", "Z-"))


async def test_tools_that_fill_the_assumed_context_do_not_cost_the_history():
    read = tool(lambda n: n, name="read", description="long " * 2000, read_only=True)
    script = Script(*(call("read", n=n) for n in range(4)))
    await ReActAgent(script, tools=[read], compaction=Compaction("trim", context_tokens=2000)).run("go")
    assert script.observations == ["0", "1", "2", "3"]


@pytest.mark.parametrize("failures", [1, 3, 12])
@pytest.mark.parametrize("failure", [RateLimitError("429"), ""], ids=["error", "empty"])
async def test_what_a_failed_summary_lacks_goes_into_a_later_one(failures, failure):
    left = [failure] * failures

    def step(request):
        if not request.system.startswith("Summarise"):
            return "ok"
        if left and isinstance(left[-1], Exception):
            raise left.pop()
        return left.pop() if left else " ".join(sorted(set(re.findall(r"fact\d+", request.messages[0].text))))

    agent = ReActAgent(model := ScriptedModel(then=step), compaction=Compaction(context_tokens=2000))
    for number in range(30):
        await agent.run(f"fact{number} {'filler ' * 100}", session="s")
        sent = " ".join(message.text for message in model.requests[-1].messages)
        assert len(sent) < 8000
        if failures == 1 or number == 29:
            assert len(set(re.findall(r"fact\d+", sent))) == number + 1
