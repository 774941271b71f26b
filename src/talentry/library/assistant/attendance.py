"""Who takes part in an event, and whether it takes the user's time."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

from talentry._support import shortened

_NAMED = 10
_ANSWERS = {"needs-action": "no answer"}


def attendance(event: Any, own_addresses: Collection[str]) -> dict[str, Any]:
    """Return the fields that apply: organizer, attendees by their answer, user_answer, status and busy."""
    attendees, by_answer = _values(event, "ATTENDEE"), defaultdict(list)
    for person in attendees:
        by_answer[_answer(person)].append(_named(person))
    own = next((_answer(person) for person in attendees if _address(person).casefold() in own_addresses), None)
    marks = {*_words(event, "STATUS"), *_words(event, "TRANSP"), *_words(event, "X-MICROSOFT-CDO-BUSYSTATUS")}
    fields = {
        "organizer": ", ".join(map(_named, _values(event, "ORGANIZER"))),
        "attendees": {answer: _some(people) for answer, people in by_answer.items()},
        "user_answer": own,
        "status": "tentative" if "TENTATIVE" in marks else None,
    }
    is_free = own in ("declined", "delegated") or marks & {"TRANSPARENT", "FREE"}
    return {name: value for name, value in fields.items() if value} | ({"busy": False} if is_free else {})


def people_of(event: Any) -> list[str]:
    return [_named(person) for name in ("ORGANIZER", "ATTENDEE") for person in _values(event, name)]


def is_cancelled(event: Any) -> bool:
    return bool({"CANCELLED", "CANCELED"} & _words(event, "STATUS"))


def _values(event: Any, name: str) -> list[Any]:
    value = event.get(name, [])
    return value if isinstance(value, list) else [value]


def _words(event: Any, name: str) -> set[str]:
    return {str(value).strip().upper() for value in _values(event, name)}


def _parameter(person: Any, name: str) -> str:
    value = person.params.get(name, "")
    return ",".join(value) if isinstance(value, list) else str(value)  # a comma outside quotes makes a list


def _address(person: Any) -> str:
    # Apple's calendars identify a person by a path, and give the address as a parameter.
    scheme, _, rest = str(person).strip().partition(":")
    return rest if scheme.lower() == "mailto" else _parameter(person, "EMAIL") or str(person)


def _named(person: Any) -> str:
    name, address = _parameter(person, "CN"), _address(person)
    return shortened(f"{name} <{address}>" if name and name != address else address, 200)


def _answer(person: Any) -> str:
    answer = shortened(_parameter(person, "PARTSTAT").lower() or "needs-action", 20)
    return _ANSWERS.get(answer, answer)


def _some(people: list[str]) -> list[str]:
    return people if len(people) <= _NAMED else [*people[:_NAMED], f"and {len(people) - _NAMED} more"]
