"""What a caller may pass with one request."""

from collections.abc import Iterable, Mapping
from typing import Any, Generic, TypedDict

from talentry._support import Deps
from talentry.enforcement.decisions import DecideOptions
from talentry.enforcement.identity import IdentityOptions
from talentry.providers.model import Options
from talentry.talents.talent import Talent
from talentry.tools.collect import ToolSource


class LiveOptions(TypedDict, Generic[Deps], total=False):
    """The options that are never stored, and so cannot reach another process."""

    deps: Deps
    talents: Iterable[Talent] | None
    tools: ToolSource


class SubmitOptions(IdentityOptions, Options, total=False):
    session: str | None
    instruction: str | None


class RunOptions(SubmitOptions, LiveOptions[Deps]): ...


class ResumeOptions(DecideOptions, LiveOptions[Deps]): ...


def sampling_in(given: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in given.items() if name in Options.__optional_keys__}
