"""Reads a reply's text, in any format. The outcome is calls, an answer, or a problem to send back."""

from collections.abc import Iterator

from talentry.providers.arguments import read_call
from talentry.providers.request_tools import RequestTools
from talentry.providers.text import harmony
from talentry.providers.text.call_syntax import MAX_CALLS
from talentry.providers.text.literals import Unreadable
from talentry.providers.text.outcome import INVENTED, UNREADABLE, Parsed
from talentry.providers.text.scan import Scan


def parse(text: str, tools: RequestTools, *, in_react: bool = False) -> Parsed:
    """Parse a reply's text. ReAct labels count if the model was asked for them (`in_react`) or opens with one.

    With no tools on offer, only reasoning is taken out.
    """
    if not (text := text.lstrip()):
        return Parsed()
    if (segments := harmony.segments(text)) is None:
        return Scan(text, tools, in_react).run()
    outer = _from_harmony(segments)
    if outer.calls or outer.problem:
        return outer
    inner = Scan(outer.text, tools, in_react).run()
    inner.reasoning = outer.reasoning + inner.reasoning
    return inner


def _from_harmony(segments: Iterator[harmony.Segment]) -> Parsed:
    parsed = Parsed()
    said: list[str] = []
    thought: list[str] = []
    try:
        for segment in segments:
            if segment.is_invented or (parsed.calls and not segment.recipient):
                parsed.overran, parsed.problem = True, None if parsed.calls else INVENTED
                break
            if len(parsed.calls) >= MAX_CALLS:
                raise Unreadable(f"a reply may hold at most {MAX_CALLS} calls")
            if segment.recipient:
                parsed.calls.append(read_call(segment.recipient, segment.body.strip() or "{"))
            else:
                (thought if segment.is_reasoning else said).append(segment.body)
    except Unreadable as error:
        parsed.calls, parsed.problem = [], UNREADABLE.format(error)
    parsed.text, parsed.reasoning = "\n\n".join(said).lstrip(), "\n".join(thought)
    return parsed
