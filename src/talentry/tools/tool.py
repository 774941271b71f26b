"""Tool, and the `@tool` decorator."""

import contextlib
import functools
import inspect
import operator
import types
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Concatenate, Generic, NamedTuple, Protocol, Self, TypedDict, Unpack, overload
from weakref import WeakKeyDictionary

from typing_extensions import ParamSpec, TypeVar

from talentry._support import check_keywords
from talentry.errors import DefinitionError
from talentry.messages import ToolSpec
from talentry.tools.callables import is_method_of, layers_of, name_of, names_in_scope
from talentry.tools.rule import Rule, SpeechRule
from talentry.tools.secrets import SecretArguments, secret_arguments
from talentry.tools.signature import FunctionSignature, SchemaSignature, Signature

Q = ParamSpec("Q")
S = TypeVar("S")
P = ParamSpec("P", default=...)
R = TypeVar("R", default=Any, covariant=True)


class ToolOptions(TypedDict, total=False):
    read_only: bool
    idempotent: bool
    rules: Iterable[Rule]
    return_direct: bool
    timeout: float | None
    max_result_chars: int | None
    examples: Iterable[str]
    hearsay: bool
    untrusted: bool
    delegates: bool
    parallel: bool
    exits: bool


class Delegate(Protocol):
    """The agent behind a tool, as far as rules need to know it."""

    def declared_tools(self) -> "tuple[list[Tool], bool]":
        """Return its tools that are known without a request, and whether there can be no others."""

    def speech_rules(self) -> list[SpeechRule]:
        """Return the rules of its own Talents on what is said."""


class ToolOwner(NamedTuple):
    """The Talent that offers a tool."""

    name: str
    description: str


class _Definition:
    """What all copies of a tool share, each part made on first use."""

    def __init__(self, local_names: dict[str, Any], signature: Signature | None = None) -> None:
        self.local_names = local_names
        self.signature = signature
        self.specs: dict[tuple[str, str | None, str | None], ToolSpec] = {}
        self.secrets: SecretArguments | None = None


# A plain function may be handed over at every request; its schema is still made once.
_definitions: WeakKeyDictionary[Any, dict[bool, _Definition]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False, repr=False)
class Tool(Generic[P, R]):
    """A function that a model may call. Immutable; calling it from Python runs the plain function."""

    handler: Callable[..., Any]
    name: str
    _description: str | None
    _definition: _Definition
    _: KW_ONLY
    read_only: bool = False
    idempotent: bool = False
    rules: tuple[Rule, ...] = ()
    return_direct: bool = False
    timeout: float | None = None
    max_result_chars: int | None = None
    examples: tuple[str, ...] = ()
    """Requests that this tool serves, in users' words. Guided mode chooses tools by them."""
    hearsay: bool = False
    """Its results repeat what a model wrote, so they are no source for `grounded`."""
    untrusted: bool = False
    """Strangers write its results, so they ground nothing, and nor does what another tool makes of them.

    A tool with `hearsay` is untrusted too, unless it says `untrusted=False`.
    """
    delegates: bool = False
    """It runs agents with `run_inside`, and has no effect besides. It is called again to go on with them."""
    parallel: bool = False
    """It may run at the same time as the parallel calls next to it."""
    exits: bool = False
    """Its success ends the run without an answer, as a hand-off does."""
    destructive: bool = False
    """Its service says that it destroys something. Unless it has an enforced rule, each call needs approval."""
    agent: Delegate | None = None
    talent: ToolOwner | None = None

    def __post_init__(self) -> None:
        if not self.name or self.name == "<lambda>":
            raise DefinitionError("A tool needs a name: use `def`, or tool(function, name=...).")
        if self.timeout is not None and not self.timeout > 0:
            raise DefinitionError(f"Tool {self.name}: timeout must be above 0 seconds.")
        if self.max_result_chars is not None and self.max_result_chars < 1:
            raise DefinitionError(f"Tool {self.name}: max_result_chars must be at least 1.")
        examples = (self.examples,) if isinstance(self.examples, str) else tuple(self.examples)
        vars(self).update(_with_rules((), self.rules, self.name), examples=examples)

    @classmethod
    def from_function(
        cls,
        function: Callable[P, R],
        *,
        name: str | None = None,
        description: str | None = None,
        **options: Unpack[ToolOptions],
    ) -> "Tool[P, R]":
        check_keywords(options, ToolOptions, "A tool")
        if isinstance(function, functools.partialmethod):
            function = function.__get__(None, object)
        if isinstance(function, staticmethod | classmethod | Tool | type) or not callable(function):
            raise DefinitionError(f"@tool takes a function or a plain method, not {function!r}.")
        if hides_tool(function):
            raise DefinitionError(f"A decorator above @tool would drop the rules of {function!r}. Put @tool on top.")
        if any(isinstance(layer, Tool) for layer in layers_of(function)):
            raise DefinitionError(
                "A partial of a tool would drop its rules. Make the tool of a partial of the function."
            )
        name = name_of(function) if name is None else name
        return cls(function, name, description, _definition_of(function), **_completed(options))

    @classmethod
    def from_schema(
        cls,
        name: str,
        description: str,
        parameters: dict[str, Any],
        handler: Callable[..., Any],
        **options: Unpack[ToolOptions],
    ) -> Self:
        """Make a tool that is described by JSON Schema from elsewhere. It calls `handler(**arguments)`."""
        check_keywords(options, ToolOptions, "A tool")
        return cls.from_signature(name, SchemaSignature(name, description, parameters), handler, **options)

    @classmethod
    def from_signature(cls, name: str, signature: Signature, handler: Callable[..., Any], **options: Any) -> Self:
        return cls(handler, name, None, _Definition({}, signature), **_completed(options))

    @property
    def signature(self) -> Signature:
        definition = self._definition
        if definition.signature is None:
            definition.signature = FunctionSignature(self.handler, self.name, definition.local_names)
            definition.local_names = {}
        return definition.signature

    @property
    def description(self) -> str:
        return self.signature.description if self._description is None else self._description

    @property
    def parameters(self) -> dict[str, Any]:
        """The JSON Schema of the arguments."""
        return self.signature.parameters

    @property
    def secret_arguments(self) -> SecretArguments:
        definition = self._definition
        definition.secrets = definition.secrets or secret_arguments(self.parameters)
        return definition.secrets

    @property
    def repeatable(self) -> bool:
        return self.read_only or self.idempotent or self.delegates

    @functools.cached_property
    def spec(self) -> ToolSpec:
        key = (self.name, self._description, self.talent.name if self.talent else None)
        specs = self._definition.specs
        if key not in specs:
            owner = f"[{self.talent.name}] " if self.talent else ""
            specs[key] = ToolSpec(self.name, f"{owner}{self.description}".strip(), self.parameters)
        return specs[key]

    def with_rules(self, *rules: Rule) -> Self:
        """Return a copy with more rules."""
        # Each turn asks for the same one. By identity, since a rule equals its shadowed copy.
        last: tuple[tuple[Rule, ...], Self] | None = vars(self).get("_ruled")
        if last is None or len(last[0]) != len(rules) or not all(map(operator.is_, last[0], rules)):
            last = vars(self)["_ruled"] = rules, self._copy(**_with_rules(self.rules, rules, self.name))
        return last[1]

    def as_untrusted(self) -> Self:
        """Return a copy whose results ground nothing."""
        return self._copy(untrusted=True)

    def unconfirmed(self) -> Self:
        """Return a copy that runs without approval where it has no rule, even if it is destructive."""
        return self._copy(destructive=False) if self.destructive else self

    def owned_by(self, talent: ToolOwner) -> Self:
        """Return a copy that carries the name and description of the Talent that offers it."""
        last: Self | None = vars(self).get("_owned")
        if last is None or last.talent != talent:
            last = vars(self)["_owned"] = self._copy(talent=talent)
        return last

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(self: "Tool[Concatenate[S, Q], R]", instance: S, owner: type | None = None) -> "Tool[Q, R]": ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> Self: ...
    def __get__(self, instance: object, owner: type | None = None) -> "Tool":
        return self if instance is None else self._copy(handler=types.MethodType(self.handler, instance))

    def __set_name__(self, owner: type, name: str) -> None:
        # A tool from elsewhere is just kept in the class.
        if not is_method_of(owner, self.handler):
            setattr(owner, name, staticmethod(self))

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = self.handler(*args, **kwargs)
        return result

    def __repr__(self) -> str:
        return f"<Tool {self.name}{f' of {self.talent.name}' if self.talent else ''}>"

    def _copy(self, **changes: Any) -> Self:
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), _owned=None, _ruled=None, **changes)
        vars(copy).pop("spec", None)
        return copy


@overload
def tool(
    function: Callable[P, R],
    /,
    *,
    name: str = ...,
    description: str = ...,
    **options: Unpack[ToolOptions],
) -> Tool[P, R]: ...
@overload
def tool(
    *, name: str = ..., description: str = ..., **options: Unpack[ToolOptions]
) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a tool of a function or method. The schema comes from its type hints and docstring."""
    if function is None:
        return functools.partial(Tool.from_function, **options)
    return Tool.from_function(function, **options)


def _completed(options: Mapping[str, Any]) -> dict[str, Any]:
    # Where hearsay was first heard is not known, so only the tool's author can say that no stranger is behind it.
    return {"untrusted": options.get("hearsay", False), **options}


def hides_tool(function: Any) -> bool:
    return hasattr(function, "__wrapped__") and isinstance(inspect.unwrap(function), Tool)


def checked_rules(rules: Iterable[Rule] | Rule, owner: str) -> tuple[Rule, ...]:
    listed = tuple(rules) if isinstance(rules, Iterable) else (rules,)
    for rule in listed:
        if not isinstance(rule, Rule):
            raise DefinitionError(f"{owner}: {rule!r} is not a rule. Call one from talentry.rules, as in approval().")
    return listed


def _with_rules(rules: tuple[Rule, ...], more: Iterable[Rule] | Rule, tool: str) -> dict[str, Any]:
    """Return the fields of a tool that change when it gets more rules."""
    fields: dict[str, Any] = {"rules": rules}
    for rule in checked_rules(more, tool):
        rule.attach(tool)
        fields |= {rule.marks: True} if rule.marks else {"rules": (*fields["rules"], rule)}
    return fields


def _definition_of(function: Callable[..., Any]) -> _Definition:
    bound = inspect.ismethod(function)
    known: dict[bool, _Definition] = {}
    with contextlib.suppress(TypeError):  # not every callable can be hashed and weakly referenced
        known = _definitions.setdefault(getattr(function, "__func__", function), {})
    if bound not in known:
        known[bound] = _Definition(names_in_scope(function))
    return known[bound]
