"""A tool's arguments, and the candidate values for each in the user's words and in earlier results."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal

import jsonschema_rs

from talentry.guided import english
from talentry.tools.schema import dereferenced
from talentry.tools.tool import Tool

Kind = Literal["id", "number", "date", "choice", "flag", "prose", "phrase", "other"]

_ID_WORDS = {"id", "number", "no", "code", "ref", "reference", "sku", "email"}
_PROSE_WORDS = {
    "query", "q", "question", "summary", "text", "message", "description", "reason", "body", "note", "issue",
    "problem", "comment",
}  # fmt: skip
_MONEY_WORDS = {"amount", "total", "price", "balance", "cost", "sum"}
_LONGEST_PHRASE = 4
_MAX_PHRASES = 60


@dataclass(frozen=True)
class Slot:
    name: str
    schema: dict[str, Any]
    kind: Kind
    required: bool
    tool_words: frozenset[str]

    @property
    def label(self) -> str:
        return " ".join(english.words_of(self.name)) or self.name

    def candidates_in(self, text: str) -> list[Any]:
        match self.kind:
            case "id":
                found: list[Any] = self._ids(text)
            case "number":
                found = (
                    self._numbers(text) if self.required or english.mentions(text, self.label.removesuffix("s")) else []
                )
            case "date":
                found = english.DATE.findall(text)
            case "choice":
                found = [
                    c for c in self.schema["enum"] if re.search(rf"\b{re.escape(_normalized(c))}\b", _normalized(text))
                ]
            case "flag":
                found = [True, False] if self.required or english.mentions(text, self.label) else []
            case "prose":
                found = [text[: self.schema.get("maxLength")]] if self.required else []
            case "phrase":
                found = ["".join(groups) for groups in english.LITERAL.findall(text)]
                found = found or (self._phrases(text) if self.required else [])
            case "other":
                found = []
        return list(dict.fromkeys(found))

    def candidates_in_results(self, results: Sequence[Any], text: str) -> list[Any]:
        """Return the values found in results: ids by field name, and amounts if the user asked for the whole sum."""
        fields = [field for result in results for field in _fields(result)]
        if self.kind == "id":
            return list(dict.fromkeys(value for name, value in fields if name == self.name))
        if self.kind != "number" or not english.WHOLE.search(text) or english.PART.search(text):
            return []
        amounts = [(name, value) for name, value in fields if re.fullmatch(r"\d+(\.\d+)?", str(value))]
        for names in ({"total"}, _MONEY_WORDS):
            if fitting := [_json_number(Decimal(str(v))) for name, v in amounts if names & set(english.words_of(name))]:
                return list(dict.fromkeys(fitting))
        return []

    def _ids(self, text: str) -> list[Any]:
        if self.schema.get("type") == "integer":
            return [int(digits) for digits in re.findall(r"(?<![\w$€£.-])\d{1,18}(?![\w-]|\.\d)", text)]
        if "email" in self.label or self.schema.get("format") == "email":
            return english.EMAIL.findall(text)
        if pattern := self.schema.get("pattern"):
            fits = jsonschema_rs.validator_for({"pattern": pattern}).is_valid  # `re` knows no \p{Lu}
            tokens = re.findall(r"\w+(?:[-./@]\w+)*", text)
            # People type ids in the other case; the pattern says which is meant.
            spellings = ([*filter(fits, (token, token.upper(), token.lower()))] for token in tokens)
            return [fitting[0] for fitting in spellings if fitting]
        return english.IDENTIFIER.findall(text) or re.findall(r"(?<![\w$€£.-])\d{3,}(?![\w-]|\.\d)", text)

    def _numbers(self, text: str) -> list[Any]:
        found = english.numbers(text)
        if _MONEY_WORDS & set(english.words_of(self.name)):
            marked = [number for number in found if number[1]]
            # Without a currency, "2 pegs are bent, refund it all" names no amount.
            found = marked or ([] if english.WHOLE.search(text) else found)
        values = [_json_number(value) for value, _ in found]
        return [value for value in values if isinstance(value, int) or self.schema.get("type") != "integer"]

    def _phrases(self, text: str) -> list[str]:
        words = list(english.WORD.finditer(text))
        bare = [word[0].lower() not in english.STOP_WORDS | self.tool_words for word in words]
        phrases = [
            text[words[first].start() : words[last].end()]
            for first in range(len(words))
            for last in range(first, min(first + _LONGEST_PHRASE, len(words)))
            if all(bare[first : last + 1])
        ]
        names = [p for p in phrases if all(word[0].isupper() for word in p.split()) and not text.startswith(p)]
        whole_names = [name for name in names if not any(name != other and name in other for other in names)]
        return (whole_names or phrases)[:_MAX_PHRASES]


def slots_of(tool: Tool) -> list[Slot]:
    root = tool.parameters
    tool_words = frozenset([*english.words_of(tool.name), *english.WORD.findall(tool.description.lower())])
    slots = []
    for name, declared in root.get("properties", {}).items():
        schema = dereferenced(declared if isinstance(declared, dict) else {}, root)
        options = [option for option in schema.get("anyOf", ()) if option.get("type") != "null"]
        schema = dereferenced(options[0], root) if len(options) == 1 else schema
        slots.append(Slot(name, schema, _kind(name, schema), name in root.get("required", ()), tool_words))
    return slots


def _kind(name: str, schema: dict[str, Any]) -> Kind:
    kind, words = schema.get("type", "string"), english.words_of(name) or [name]
    if "enum" in schema:
        return "choice"
    if kind == "string" and (schema.get("format") == "date" or words[-1] in ("date", "day")):
        return "date"
    if (kind == "integer" and words[-1] == "id") or (
        kind == "string" and ("pattern" in schema or words[-1] in _ID_WORDS)
    ):
        return "id"
    if kind in ("number", "integer"):
        return "number"
    if kind == "string":
        return "prose" if words[-1] in _PROSE_WORDS else "phrase"
    return "flag" if kind == "boolean" else "other"


def _fields(value: Any) -> Iterator[tuple[str, Any]]:
    for name, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        if isinstance(item, dict | list):
            yield from _fields(item)
        elif item is not None:
            yield str(name), item


def _json_number(number: Decimal) -> int | float:
    return int(number) if number == int(number) else float(number)


def _normalized(value: Any) -> str:
    return str(value).lower().replace("_", " ")
