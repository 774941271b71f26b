"""Plays a scripted conversation through a pydantic-ai agent that has an Enforcer's rules."""

import json
import os

from pydantic_ai import Agent, DeferredToolRequests, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.messages import ModelMessagesTypeAdapter
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from talentry.integrations.pydantic_ai import Rules

os.environ["PYDANTIC_AI_NO_VERSION_CHECK"] = os.environ["PYDANTIC_AI_NO_BANNER"] = "1"


def scripted(*replies, requests=None):
    """A model whose replies are texts, or lists of a tool's name and arguments. Its call ids repeat in each reply."""
    left = list(replies)

    def respond(messages, info):
        if requests is not None:
            requests.append((list(messages), info))
        if isinstance(reply := left.pop(0), str):
            return ModelResponse([TextPart(reply)])
        return ModelResponse([ToolCallPart(name, json.dumps(args), f"c{n}") for n, (name, args) in enumerate(reply)])

    async def stream(messages, info):
        for n, part in enumerate(respond(messages, info).parts):
            if isinstance(part, TextPart):
                yield part.content
            else:
                yield {n: DeltaToolCall(part.tool_name, part.args, tool_call_id=part.tool_call_id)}

    return FunctionModel(respond, stream_function=stream)


async def play(enforcer, functions, turns, *, session, attrs=None):
    """Return the messages as `all_messages_json` stores them. A call that pauses ends the conversation."""
    rules, messages = Rules(enforcer, attrs=attrs), []
    agent = Agent(tools=functions, output_type=[str, DeferredToolRequests], capabilities=[rules])
    for text, replies in turns:
        result = await agent.run(
            text, model=scripted(*replies), message_history=messages, conversation_id=session, retries=len(replies)
        )
        messages = result.all_messages()
        if isinstance(result.output, DeferredToolRequests):
            break
    return ModelMessagesTypeAdapter.dump_python(messages, mode="json")
