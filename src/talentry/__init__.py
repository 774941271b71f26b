"""Talentry: agents that follow procedure."""

from typing import TYPE_CHECKING

from talentry.agents.agent import Agent
from talentry.agents.chat import ChatModel
from talentry.agents.react import ReActAgent
from talentry.agents.simple import SimpleAgent
from talentry.enforcement.budget import Budget
from talentry.enforcement.conversation import Conversation
from talentry.enforcement.enforcer import Enforcer
from talentry.enforcement.interceptors import CallTool
from talentry.enforcement.outcome import Outcome
from talentry.engine.compaction import Compaction
from talentry.engine.interceptors import CallModel, Interceptor
from talentry.errors import (
    AuthenticationError,
    BadRequestError,
    ContextLengthError,
    DecisionError,
    DefinitionError,
    FormatError,
    IdempotencyError,
    ModelError,
    ModelUnavailableError,
    OutageError,
    OutcomeUnknown,
    QueueError,
    QuotaError,
    RateLimitError,
    RecordAltered,
    RefusalError,
    RejectedCallError,
    RunNotFound,
    SessionConflict,
    SessionError,
    StoreError,
    TalentError,
    TalentryError,
    ToolError,
    ToolsUnsupportedError,
)
from talentry.messages import Media, Message, Reasoning, Reply, Text, ToolCall, ToolResult, ToolSpec, Usage
from talentry.providers.model import Capabilities, Model, OnDelta, Request
from talentry.providers.pricing import Prices
from talentry.providers.registry import Provider, register_provider
from talentry.stores import MemoryStore, Store
from talentry.talents.prompt import Prompt
from talentry.talents.talent import Finding, Metadata, Talent, TalentDesc
from talentry.tools.context import Context
from talentry.tools.tool import Tool, tool
from talentry.trace import events
from talentry.trace.events import Approver, Event, ReasoningDelta, TextDelta
from talentry.trace.run import (
    Answer,
    Approve,
    Decision,
    DidNotHappen,
    Happened,
    Pending,
    Reject,
    Run,
    RunAgain,
    RunReturned,
)
from talentry.trace.trace import Trace

if TYPE_CHECKING:
    from talentry.teams import TeamAgent
else:

    def __getattr__(name: str) -> object:
        """Import TeamAgent on first use, since most programs have no team."""
        if name != "TeamAgent":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from talentry.teams import TeamAgent

        return TeamAgent


__all__ = [
    "Agent",
    "Answer",
    "Approve",
    "Approver",
    "AuthenticationError",
    "BadRequestError",
    "Budget",
    "CallModel",
    "CallTool",
    "Capabilities",
    "ChatModel",
    "Compaction",
    "Context",
    "ContextLengthError",
    "Conversation",
    "Decision",
    "DecisionError",
    "DefinitionError",
    "DidNotHappen",
    "Enforcer",
    "Event",
    "Finding",
    "FormatError",
    "Happened",
    "IdempotencyError",
    "Interceptor",
    "Media",
    "MemoryStore",
    "Message",
    "Metadata",
    "Model",
    "ModelError",
    "ModelUnavailableError",
    "OnDelta",
    "OutageError",
    "Outcome",
    "OutcomeUnknown",
    "Pending",
    "Prices",
    "Prompt",
    "Provider",
    "QueueError",
    "QuotaError",
    "RateLimitError",
    "ReActAgent",
    "Reasoning",
    "ReasoningDelta",
    "RecordAltered",
    "RefusalError",
    "Reject",
    "RejectedCallError",
    "Reply",
    "Request",
    "Run",
    "RunAgain",
    "RunNotFound",
    "RunReturned",
    "SessionConflict",
    "SessionError",
    "SimpleAgent",
    "Store",
    "StoreError",
    "Talent",
    "TalentDesc",
    "TalentError",
    "TalentryError",
    "TeamAgent",
    "Text",
    "TextDelta",
    "Tool",
    "ToolCall",
    "ToolError",
    "ToolResult",
    "ToolSpec",
    "ToolsUnsupportedError",
    "Trace",
    "Usage",
    "events",
    "register_provider",
    "tool",
]
