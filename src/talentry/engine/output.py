"""Typed answers."""

import json
import re
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from talentry.errors import DefinitionError
from talentry.tools.schema import cause_of, explained, json_schema, type_adapter
from talentry.tools.values import check_finite

_FENCED = re.compile(r"```(?:json)?[ \t]*\r?\n(.*?)```", re.DOTALL | re.IGNORECASE)


class InvalidOutput(ValueError):
    """The message is feedback for the model."""


class OutputType:
    def __init__(self, output_type: Any) -> None:
        try:
            self._adapter: TypeAdapter[Any] = type_adapter(output_type)
            self.schema = json_schema(self._adapter)
        except PydanticUserError as error:
            raise DefinitionError(
                f"output_type {output_type!r} cannot be expressed in JSON ({cause_of(error)})."
            ) from error
        schema = json.dumps(self.schema, ensure_ascii=False)
        self.instruction = f"Your final answer must be JSON that follows this schema, and nothing else:\n{schema}"

    def read(self, text: str) -> tuple[Any, Any]:
        """Return the answer as JSON and as a typed value."""
        try:
            data = _json_in(text.strip())
            check_finite(data, data)
            return data, self.load(data)
        except ValidationError as error:
            cause = explained(error)
        except (ValueError, RecursionError) as error:
            cause = str(error)
        raise InvalidOutput(f"Your answer does not fit the schema: {cause}. Answer again, with the JSON alone.")

    def load(self, data: Any) -> Any:
        return self._adapter.validate_json(json.dumps(data), by_name=True)


def _json_in(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        if len(blocks := _FENCED.findall(text)) == 1:
            return json.loads(blocks[0])
        if text.startswith(("{", "[")):
            raise ValueError(f"it is not valid JSON ({error})") from None
        return text  # a bare word can be the whole of an enum or a Literal
