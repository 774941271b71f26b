"""What Talentry's server and clients add to MCP. It all travels in `_meta`, which other peers ignore."""

from typing import Literal, TypeAlias

from msgspec import Struct

EXTENSION = "talentry/talents"
"""The server's capability, and in a list of tools the key of its Briefing."""
CONVERSATION = "talentry/conversation"
CONVERSATION_HEADER = "Talentry-Conversation"
ATTRS = "talentry/attrs"
STATE = "talentry/state"
RUN = "talentry/run"

OUTCOME_TOOL = "get_call_outcome"

State: TypeAlias = Literal["ok", "error", "failed", "refused", "pending", "unknown"]
"""The outcome of a call. After `failed` and `unknown`, a write may have had its effect."""
WITHOUT_EFFECT = ("error", "refused", "pending")


class TalentInfo(Struct, frozen=True):
    """What a server says of its Talent besides the tools."""

    active: bool
    instruction: str = ""
    sensitive: bool = False
    ignored_attrs: tuple[str, ...] = ()
