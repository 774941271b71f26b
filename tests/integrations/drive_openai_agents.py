"""Plays scripted turns through the OpenAI Agents SDK, with an Enforcer's rules on the agent."""

import contextlib
import itertools
import json

from agents import Agent, OutputGuardrailTripwireTriggered, RunConfig, Runner, SQLiteSession, function_tool
from agents.testing import ScriptedModel, assistant_message, function_call

from talentry.integrations.openai_agents import Rules

_ids = itertools.count(1)


def step(reply):
    """Make the fake model's output from an answer, or from a list of tools' names and arguments."""
    if isinstance(reply, str):
        return [assistant_message(reply, item_id=f"msg_{next(_ids)}")]
    texts = [(name, given if isinstance(given, str) else json.dumps(given, default=str)) for name, given in reply]
    return [function_call(name, text, call_id=f"call_{next(_ids)}") for name, text in texts]


async def play(enforcer, functions, turns, *, session, attrs=None):
    """Return the Session's items. A pause ends the conversation."""
    agent = Agent("Agent", tools=[function_tool(function, strict_mode=False) for function in functions])
    Rules(enforcer, attrs=attrs).guard(agent)
    with contextlib.closing(SQLiteSession(session)) as history:
        options = {"session": history, "run_config": RunConfig(tracing_disabled=True), "max_turns": None}
        for given, replies in turns:
            agent.model = ScriptedModel(map(step, replies))
            with contextlib.suppress(OutputGuardrailTripwireTriggered):
                if (await Runner.run(agent, given, **options)).interruptions:
                    break
        return await history.get_items()
