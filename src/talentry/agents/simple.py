"""SimpleAgent: one task, one answer."""

from collections.abc import Callable
from typing import Any, Unpack

from typing_extensions import TypeForm

from talentry._support import Deps
from talentry.agents.agent import TEXT, Agent, AgentOptions, TextOutput
from talentry.agents.chat import AnyModel, as_chat_model
from talentry.providers.function import FunctionModel
from talentry.providers.model import Model


class SimpleAgent(Agent[Deps, TextOutput]):
    """Does one task, often with a typed output. A plain function can stand in for the model."""

    def __init__(
        self,
        model: AnyModel | Callable[[Any], Any],
        *,
        output_type: TypeForm[TextOutput] = TEXT,
        **options: Unpack[AgentOptions],
    ) -> None:
        is_function = callable(model) and not isinstance(model, Model)
        self.model = as_chat_model(FunctionModel(model) if is_function else model)  # type: ignore[arg-type]
        super().__init__(self.model, output_type=output_type, **options)
