"""What an agent can reach through the agents that it calls, as far as that is declared."""

from collections.abc import Iterator

from talentry.enforcement.enforcer import Enforcer
from talentry.enforcement.policy import Policy


def policies_within(policy: Policy) -> Iterator[Policy]:
    """Yield this one, and that of each agent behind its tools, at any depth."""
    unvisited, seen = [policy], set()
    while unvisited:
        yield (policy := unvisited.pop())
        for tool in policy.declared_tools():
            if isinstance(tool.agent, Enforcer) and tool.agent not in seen:
                seen.add(tool.agent)
                unvisited.append(tool.agent.policy())
