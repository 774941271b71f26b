"""Plays a scripted conversation through a LangChain agent that has Talentry's rules."""

import contextlib
import json
import uuid

from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, messages_to_dict
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langsmith import tracing_context

from talentry import TalentryError
from talentry.integrations.langchain import AnswerRefused, Rules


class FakeModel(GenericFakeChatModel):
    """Gives the replies in order, and keeps what it was sent."""

    prompts: list = []  # noqa: RUF012 - pydantic copies it
    disable_streaming: bool = True

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *args, **kwargs):
        self.prompts.append(messages)
        return super()._generate(messages, *args, **kwargs)


def as_reply(reply):
    """Make a model's message from an answer, or from a list of tool names and arguments."""
    if not isinstance(reply, list):
        return reply
    calls = [{"name": name, "args": arguments, "id": f"call_{uuid.uuid4().hex[:8]}"} for name, arguments in reply]
    return AIMessage("", tool_calls=calls)


def fake_model(*replies):
    return FakeModel(messages=map(as_reply, replies))


async def play(enforcer, functions, turns, *, session, attrs=None):
    """Return the thread's messages as `messages_to_dict` gives them. A pause ends the conversation."""
    tools = [tool(function, description=function.__doc__ or function.__name__) for function in functions]
    saver, config, messages = InMemorySaver(), {"configurable": {"thread_id": session}}, []
    # Without it, a tool's exception would end the run.
    errors = ToolRetryMiddleware(max_retries=0, retry_on=lambda error: not isinstance(error, TalentryError))
    middleware = [errors, Rules(enforcer, attrs=attrs)]
    for text, replies in turns:
        agent = create_agent(fake_model(*replies), tools, middleware=middleware, checkpointer=saver)
        with tracing_context(enabled=False), contextlib.suppress(AnswerRefused):
            await agent.ainvoke({"messages": [{"role": "user", "content": text}]}, config)
        state = await agent.aget_state(config)
        messages = state.values["messages"]
        if state.interrupts:
            break
    return json.loads(json.dumps(messages_to_dict(messages)))
