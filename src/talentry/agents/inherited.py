"""The options that an agent takes from its ChatModel and from the agents that it calls, so that none is ignored."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from talentry.errors import DefinitionError
from talentry.providers.model import Options
from talentry.stores import Store

if TYPE_CHECKING:
    from talentry.agents.agent import Agent

_DEFAULTS = (
    "store", "clock", "identity_attrs", "max_steps", "max_result_chars", "max_depth", "max_refusals", "clauses",
    "compaction", "budget", "planning", "ask_user",
)  # fmt: skip
_ONLY_ITS_OWN = ("shadow", "log_only", "output_type", "output_key")
"""To inherit these would turn rules off, or change what a run returns."""
_LABELS = ("name", "description", "profile")


def with_models_options(options: Mapping[str, Any], of_model: Mapping[str, Any], agent: str) -> dict[str, Any]:
    """Return an agent's options over those of its ChatModel. Instructions, tools and the like add up elsewhere."""
    for name in _ONLY_ITS_OWN:
        if of_model.get(name) not in (None, False, str) and name not in options:
            raise DefinitionError(f"The ChatModel's {name}= would not hold for {agent}. Give it to the agent.")
    own = {name: value for name, value in options.items() if value is not None or name != "store"}
    return {name: of_model[name] for name in _DEFAULTS if name in of_model} | own


def check_fallback(options: Mapping[str, Any]) -> None:
    if unused := options.keys() - Options.__optional_keys__ - set(_LABELS):
        raise DefinitionError(
            f"A fallback only replies, so its {min(unused)}= would be ignored. Give it to the first model."
        )


def adopt_from_children(agent: "Agent", children: Iterable["Agent"]) -> None:
    """A child's runs are part of its parent's session. So take over what it says of sessions, or refuse a conflict."""
    for child in children:
        for name in ("store", "clock"):
            if child.given.get(name) is not None and agent.given.get(name) is None:
                agent.given[name] = getattr(child, name)
                setattr(agent, name, getattr(child, name))
        check_child(child, agent.store, agent.clock)
        if "identity_attrs" in child.given:
            agent.given["identity_attrs"] = agent.identity_attrs = tuple(
                dict.fromkeys(agent.identity_attrs + child.identity_attrs)
            )


def check_child(child: "Agent", store: Store, clock: object) -> None:
    if child.given.get("store") is not None and child.store.place != store.place:
        name = "store"
    elif child.given.get("clock") is not None and child.clock != clock:
        name = "clock"
    else:
        return
    raise DefinitionError(
        f"{child.name} has a {name} of its own, but runs inside another agent, whose {name} it has to use. "
        f"Give both the same one."
    )
