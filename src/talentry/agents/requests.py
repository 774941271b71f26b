"""What a caller may pass with one request."""

from collections.abc import Iterable, Mapping
from typing import Any, Generic, TypedDict

from talentry._support import Deps
from talentry.enforcement.decisions import DecideOptions
from talentry.enforcement.enforcer import Enforcer
from talentry.enforcement.idempotency import NO_KEY, RequestKey, digest_of, scoped_key
from talentry.enforcement.identity import IdentityOptions
from talentry.providers.model import Options
from talentry.talents.prompt import Prompt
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
    idempotency_key: str | None


class RunOptions(SubmitOptions, LiveOptions[Deps]): ...


class ResumeOptions(DecideOptions, LiveOptions[Deps]): ...


def request_key(agent: Enforcer, prompt: Prompt, attrs: Mapping[str, Any], options: SubmitOptions) -> RequestKey:
    if (given := options.get("idempotency_key")) is None:
        return NO_KEY
    asked = prompt.messages, attrs, options.get("session"), options.get("instruction"), sampling_in(options)
    return RequestKey(scoped_key(given, agent, attrs), digest_of(asked))


def sampling_in(given: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in given.items() if name in Options.__optional_keys__}
