"""ReActAgent: thought, action, observation, until there is an answer."""

from typing import Unpack

from typing_extensions import TypeForm

from talentry._support import Deps
from talentry.agents.agent import TEXT, Agent, AgentOptions, TextOutput
from talentry.agents.chat import AnyModel, as_chat_model


class ReActAgent(Agent[Deps, TextOutput]):
    """Works in steps, and recovers from its own mistakes by reading them as observations."""

    default_max_steps = 25
    preamble = (
        "Use the tools to do all that the user asks, and nothing else. Never make up a result or a value. "
        "If a call fails or is refused, read why. If you lack a value that only the user knows, ask."
    )

    def __init__(
        self, model: AnyModel, *, output_type: TypeForm[TextOutput] = TEXT, **options: Unpack[AgentOptions]
    ) -> None:
        self.model = as_chat_model(model)
        super().__init__(self.model, output_type=output_type, **options)
