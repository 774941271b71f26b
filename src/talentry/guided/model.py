"""Guides a tiny model: embeddings pick the goal, `after` rules give the steps, the model fills in arguments."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import structs

from talentry._support import in_daemon_thread
from talentry.enforcement.builtin_tools import OPEN_TALENT, ask_user
from talentry.guided import answers, english
from talentry.guided.dialogue import Dialogue, Exchange, read_dialogue
from talentry.guided.filling import fill_call
from talentry.guided.goals import Goal, plan
from talentry.guided.slots import Slot, slots_of
from talentry.messages import Message, Reply
from talentry.providers.model import Model, OnDelta, Request
from talentry.tools.tool import Tool
from talentry.trace.events import RECALL_TOOL

MAX_REQUEST_CHARS = 2_000
_TOO_LONG = f"I can only read requests of up to {MAX_REQUEST_CHARS} characters. Please shorten yours."


class GuidedModel:
    def __init__(self, model: Model) -> None:
        self._model = model

    async def reply(self, request: Request, on_delta: OnDelta | None = None) -> Reply:
        if not request.tools:
            return await self._model.reply(request, on_delta)
        return structs.replace(await self._guide(request, on_delta), tool_mode="guided")

    async def _guide(self, request: Request, on_delta: OnDelta | None) -> Reply:
        dialogue = read_dialogue(request.messages)
        if len(dialogue.text) > MAX_REQUEST_CHARS:
            return Reply.of(_TOO_LONG)
        if dialogue.resumed:
            return Reply.of("\n\n".join(answers.report(result) for _, result in dialogue.exchanges) or "Done.")

        tools = {
            tool.name: tool for tool in request.tools if tool.name not in (ask_user.name, OPEN_TALENT, RECALL_TOOL)
        }
        planned = await in_daemon_thread(plan, dialogue.text, list(tools.values()))
        owed = [Goal(tools[name], dialogue.text) for name in dialogue.owed if name in tools]
        made, said = iter(dialogue.exchanges), []
        for goal in planned.goals + owed:
            outcome = await self._advance(goal, made, dialogue, request)
            if isinstance(outcome, Reply):
                return outcome
            said.append(outcome)
        answer = "\n\n".join(dict.fromkeys(said)) or answers.nothing_to_do(list(tools.values()), planned.ruled_out)
        if request.schema is None:
            return Reply.of(answer)
        facts = Message.user(f"{dialogue.text}\n\nUse these facts:\n{answer}")
        return await self._model.reply(Request([facts], options=request.options, schema=request.schema), on_delta)

    async def _advance(self, goal: Goal, made: Iterator[Exchange], dialogue: Dialogue, request: Request) -> Reply | str:
        """Return the next call towards the goal, or else the text that reports its result or asks for a value."""
        done: list[Exchange] = []
        for tool in steps_to(goal.tool, request.tools):
            candidates = {slot.name: _candidates(slot, goal, done, dialogue) for slot in slots_of(tool)}
            missing = [slot for slot in slots_of(tool) if slot.required and not candidates[slot.name]]
            if missing:
                return answers.question(goal.tool, missing)
            exchange = next(made, None)
            if exchange is None:
                found = {name: values for name, values in candidates.items() if values}
                return await fill_call(self._model, tool, goal.text, found, request.options)
            done.append(exchange)
            if not exchange.result.ok:
                break
        return answers.report(done[-1].result)


def steps_to(goal: Tool, tools: Sequence[Tool]) -> list[Tool]:
    """Return the goal's prerequisites, then the goal. If one is not in `tools`, the Enforcer refuses the call."""
    by_name = {tool.name: tool for tool in tools}
    steps: list[Tool] = []
    seen: set[str] = set()

    def visit(tool: Tool) -> None:
        seen.add(tool.name)
        for group in (group for rule in tool.rules for group in rule.prerequisites()):
            if seen.isdisjoint(group) and (available := [name for name in group if name in by_name]):
                visit(by_name[available[0]])
        steps.append(tool)

    visit(goal)
    return steps


def _candidates(slot: Slot, goal: Goal, done: Sequence[Exchange], dialogue: Dialogue) -> list[Any]:
    """Return the slot's possible values, from the nearest source that has any."""
    if slot.kind == "id" and (used := [c.arguments[slot.name] for c, _ in done if slot.name in c.arguments]):
        return used[-1:]
    results = [answers.data_in(result) for _, result in done]
    found = slot.candidates_in(goal.text) or slot.candidates_in_results(results, goal.text)
    if found or slot.kind != "id" or not slot.required:
        return found
    # An id that does not fit is a reason to ask, never to take another one.
    if english.IDENTIFIER.search(goal.text):
        return []
    if english.IDENTIFIER.search(dialogue.text):
        elsewhere = slot.candidates_in(english.RULED_OUT_ID.sub("", dialogue.text))
        return elsewhere if len(elsewhere) == 1 else []
    for call, result in reversed(dialogue.earlier):
        if result.ok and slot.name in call.arguments:
            return [call.arguments[slot.name]]
        if result.ok and (known := slot.candidates_in_results([answers.data_in(result)], "")):
            return known if len(known) == 1 else []
    return []
