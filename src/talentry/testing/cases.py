"""Evaluation cases, and reading them from a file."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import UNSET, Struct

from talentry._support import names
from talentry.messages import ToolCall
from talentry.procedures.logs import LogError, json_values
from talentry.testing import assertions
from talentry.testing.assertions import Expected, Unmet
from talentry.tools.values import InvalidArguments, call_values
from talentry.trace import events as ev
from talentry.trace.run import Run

MAX_CASES = 100_000


class _ExpectedCall(Struct, forbid_unknown_fields=True):
    name: str
    arguments: dict[str, Any] = {}


class Case(Struct, forbid_unknown_fields=True):
    """A prompt with its expectations. A trial passes if it meets all that are given."""

    prompt: str | list[str]
    """The prompt, or a list of the turns of one session."""
    id: str | int = ""
    attrs: dict[str, Any] = {}
    approve: bool | None = None
    """The decision on each approval. With None, the call is left waiting."""
    status: Literal["done", "waiting", "stopped"] | None = None
    """The last run's expected status. By default `done`, or `waiting` if the field `waiting` is given."""
    calls: list[Any] = []
    """The calls that have to succeed, in this order."""
    never: list[Any] = []
    refused: list[Any] = []
    waiting: list[Any] = []
    answer: str | list[str] = []
    """Phrases in the last answer."""
    output: Any = UNSET

    def __post_init__(self) -> None:
        if not (self.turns and all(turn.strip() for turn in self.turns)):
            raise ValueError("the prompt is empty")
        self.calls, self.never, self.refused, self.waiting = (
            _expected(field, getattr(self, field)) for field in ("calls", "never", "refused", "waiting")
        )

    @property
    def turns(self) -> tuple[str, ...]:
        return names(self.prompt)

    def check(self, runs: Sequence[Run]) -> None:
        """Raise AssertionError at the first expectation that the trial's runs do not meet."""
        last, status = runs[-1], self.status or ("waiting" if self.waiting else "done")
        for expected in self.never:
            assertions.assert_never_started(runs, expected)
        if last.status != status:
            reason = getattr(last.trace.masker().mask(last.trace.of(ev.RunEnded)[-1]), "reason", None)
            raise Unmet(f"The run is {last.status}, not {status}{f': {reason}' if reason else '.'}", runs)
        if self.calls:
            assertions.assert_called(runs, *self.calls)
        for expected in self.refused:
            assertions.assert_refused(runs, expected)
        for expected in self.waiting:
            assertions.assert_waiting(last, expected)
        if self.answer:
            assertions.assert_answer(last, *names(self.answer))
        if self.output is not UNSET and not assertions.equal(self.output, last.output):
            raise Unmet("The output is not the expected one.", runs)


def read_cases(path: str | os.PathLike[str]) -> list[Case]:
    """Read cases from a JSON list, or one to a line. A case without an id is named by its number."""
    cases: dict[str, Case] = {}
    for line, value in json_values(Path(path)):
        for number, item in enumerate(value if isinstance(value, list) else [value], 1):
            where = f"{path}, case {number}" if isinstance(value, list) else f"{path}:{line}"
            try:
                case = msgspec.convert(item, Case)
            except msgspec.ValidationError as error:
                fields = f" A case has: {', '.join(Case.__struct_fields__)}." if "unknown field" in str(error) else ""
                raise LogError(f"{where}: {error}.{fields}") from None
            case.id = f"#{len(cases) + 1}" if case.id == "" else str(case.id)
            if cases.setdefault(case.id, case) is not case:
                raise LogError(f"{where}: an earlier case has the id {case.id!r} too.")
            if len(cases) > MAX_CASES:
                raise LogError(f"{path} has more than {MAX_CASES:,} cases. Split it.")
    if not cases:
        raise LogError(f"{path} has no cases.")
    return list(cases.values())


def _expected(field: str, given: Any) -> list[Expected]:
    try:
        return [item if isinstance(item, str | ToolCall) else _as_call(item) for item in msgspec.convert(given, list)]
    except (msgspec.ValidationError, InvalidArguments) as error:
        shape = '{"name": ..., "arguments": {...}}'
        raise ValueError(f"`{field}` is a list of tool names, or of {shape}: {error}") from None


def _as_call(item: Any) -> ToolCall:
    made = msgspec.convert(item, _ExpectedCall)
    return ToolCall(made.name, call_values(made.arguments, made.arguments, {}))
