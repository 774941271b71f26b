"""Gives each call its result, and keeps only the user's own words as the user's."""

import re
from collections import defaultdict

from talentry.procedures.log_formats.results import is_of_output_tool
from talentry.procedures.log_formats.steps import SUMMARIZED, Call, Missing, Reply, Result, Said, Step, shown

_SUMMARY = re.compile(r"Here is a summary of the conversation to date:|For context, here is the conversation so far")
_FEEDBACK = re.compile(r"Your previous response failed the application's validation|Validation feedback:\n|<system>")
_FRAME_START, _FRAME_END = "<pyai:", "</pyai:"


def paired(steps: list[Step], may_be_cut: bool = False) -> list[Step]:
    """Move each result into its call. Raise ValueError for one that has none, unless the history `may_be_cut`."""
    answered = _match_results(steps, may_be_cut)
    whole: list[Step] = []
    last = Reply()
    awaited: set[int] = set()
    follows_result = False
    for step in steps:
        if isinstance(step, Result):
            call = answered.get(id(step))
            awaited.discard(id(step))
            follows_result = not (call and (call.is_answer or is_of_output_tool(step)))
            whole += [] if call else [Missing("the calls before the first recorded message")]
        elif isinstance(step, Said):
            if not (follows_result and step.run == last.run):
                whole += _own_words(step)
                awaited, follows_result = set(), False
        elif isinstance(step, Reply) and _SUMMARY.match(step.text) and not step.calls:
            whole.append(Missing(SUMMARIZED))
        elif isinstance(step, Reply):
            if awaited:  # the model wrote this before it had those results
                last.text = "\n".join(filter(None, (last.text, step.text)))
                last.calls += step.calls
            else:
                whole.append(last := step)
            awaited |= {id(call.result) for call in step.calls if call.result}
            follows_result = False
        else:
            whole.append(step)
    return whole


def _match_results(steps: list[Step], may_be_cut: bool) -> dict[int, Call]:
    """Match by id, and what is left by order, since ids may repeat or be missing. Return the calls by result."""
    answered: dict[int, Call] = {}
    waiting: dict[str, list[Call]] = {}
    latest: list[Call] = []
    left: list[tuple[Result, list[Call]]] = []
    for step in steps:
        if isinstance(step, Reply):
            listed = {call.id for call in step.calls if not call.may_repeat}
            step.calls = [c for c in step.calls if not (c.may_repeat and (c.id in listed or waiting.get(c.id)))]
            by_id = defaultdict(list)
            for call in reversed(latest := step.calls[:]):
                by_id[call.id].append(call)
            waiting |= by_id
            latest.reverse()
        elif isinstance(step, Result) and waiting.get(step.id):
            call = answered[id(step)] = waiting[step.id].pop()
            call.result = step
        elif isinstance(step, Result):
            left.append((step, latest))
    for result, calls in left:
        while calls and calls[-1].result:
            calls.pop()
        if calls:
            answered[id(result)], calls[-1].result = calls[-1], result
        elif not may_be_cut:
            raise ValueError(f"the result with the id {shown(result.id)} has no call before it")
    return answered


def _own_words(said: Said) -> list[Step]:
    """Frameworks send summaries, feedback and data in the user's place."""
    if _SUMMARY.match(said.text):
        return [Missing(SUMMARIZED)]
    if _FEEDBACK.match(said.text):
        return []
    before, start, framed = said.text.partition(_FRAME_START)
    if not start:
        return [said]
    said.text = (before + (framed.rpartition(_FRAME_END)[2].partition(">")[2] if _FRAME_END in framed else "")).strip()
    return [said] if said.text else []
