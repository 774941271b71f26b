"""Checks of users' predicates and of what they return."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

from talentry.errors import DefinitionError
from talentry.tools.rule import Ask, Rule


async def verdict_of(answer: Any) -> Any:
    """Await a predicate's result. Raise for an object that is always true, which must not let a call pass."""
    if type(answer) is bool:
        return answer
    while inspect.isawaitable(answer):
        answer = await answer
    if isinstance(answer, Iterator | Ask | Rule | Exception) or inspect.isroutine(answer):
        raise TypeError(f"a predicate returns True, False or Refuse(reason), not {type(answer).__name__}")
    return answer


def check_predicate(predicate: Callable[..., Any], option: str, *parameters: str) -> None:
    """Raise if the predicate cannot take these parameters. Otherwise it would refuse every call later."""
    try:
        inspect.signature(predicate).bind(*parameters)
    except TypeError:
        raise DefinitionError(f"{option} must be a function of ({', '.join(parameters)}).") from None
