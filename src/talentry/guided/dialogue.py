"""The state of a guided conversation. It is read from each request's messages, so nothing is stored."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from talentry.guided import answers, english
from talentry.messages import Message, ToolCall, ToolResult


class Exchange(NamedTuple):
    call: ToolCall
    result: ToolResult


@dataclass(frozen=True)
class Dialogue:
    text: str
    """The user's request. If it answers our question, the request that led to the question comes first."""
    exchanges: list[Exchange]
    """The calls made for this request."""
    earlier: list[Exchange]
    resumed: bool
    """Whether an earlier request has been resumed. If so, `exchanges` holds only its late results."""
    owed: list[str]
    """The tools that the runtime has demanded before an answer."""


def read_dialogue(messages: Sequence[Message]) -> Dialogue:
    said = [at for at, message in enumerate(messages) if message.role == "user" and not message.from_runtime]
    start = said.pop() if said else 0
    text = messages[start].text
    while said and _answers_a_question(messages[start - 1], messages[start].text):
        start = said.pop()
        text = f"{messages[start].text.rstrip('.?! ')} {text}"
    resumptions = [at for at in range(start, len(messages)) if messages[at].resumes]
    start = resumptions[-1] if resumptions else start
    owed = list(dict.fromkeys(name for message in messages[start:] for name in message.owed))
    return Dialogue(text, _exchanges(messages[start:]), _exchanges(messages[:start]), bool(resumptions), owed)


def _answers_a_question(previous: Message, text: str) -> bool:
    asked = previous.role == "assistant" and answers.QUESTION.search(previous.text)
    changes_subject = english.ASKING.match(text) or english.NEGATION.search(text) or "?" in text
    has_value = english.IDENTIFIER.search(text) or english.numbers(text) or english.WHOLE.search(text)
    words = text.lower().split()
    # "A-1042" and "Paris" answer the question; "cancel A-1042" and "cancel it" are new requests.
    is_bare = not english.content_words(text) if has_value else len(words) <= 3 and english.STOP_WORDS.isdisjoint(words)
    return bool(asked) and is_bare and not changes_subject


def _exchanges(messages: Sequence[Message]) -> list[Exchange]:
    calls = {call.id: call for message in messages for call in message.tool_calls}
    results = (result for message in messages for result in message.results)
    return [Exchange(calls[result.call_id], result) for result in results if result.call_id in calls]
