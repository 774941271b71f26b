"""What Talentry's server and clients add to MCP. It all travels in `_meta`, which other peers ignore."""

from msgspec import Struct

EXTENSION = "talentry/talents"
"""The server's capability, and in a list of tools the key of its TalentInfo."""
CONVERSATION = "talentry/conversation"
CONVERSATION_HEADER = "Talentry-Conversation"
CONVERSATION_QUERY = "conversation"
ATTRS = "talentry/attrs"
USER_SAID = "talentry/user_said"
STATE = "talentry/state"
"""The key of a call's outcome: `ok`, one of WITHOUT_EFFECT, or `failed` or `unknown`, which may have had an effect."""
RUN = "talentry/run"

CLIENT_NAME = "talentry"
"""What Talentry's own clients call themselves. They name a conversation in each call."""
OUTCOME_TOOL = "get_call_outcome"
WITHOUT_EFFECT = ("error", "refused", "pending")


class TalentInfo(Struct, frozen=True):
    """What a server says of its Talent besides the tools."""

    active: bool
    instruction: str = ""
    sensitive: bool = False
    ignored_attrs: tuple[str, ...] = ()


def is_own_client(client_info: object) -> bool:
    return isinstance(client_info, dict) and client_info.get("name") == CLIENT_NAME
