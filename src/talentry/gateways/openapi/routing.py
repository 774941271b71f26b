"""Which operations a gateway offers, and whether a path still leads to the one that was called."""

import fnmatch
import re
from collections.abc import Iterable, Sequence
from urllib.parse import unquote

from talentry.errors import DefinitionError
from talentry.gateways.openapi.operations import METHODS, PLACEHOLDER, Route
from talentry.tools.names import suggestion


def matching(routes: Sequence[Route], patterns: Iterable[str], option: str) -> set[str]:
    """Return the names of the matching routes. Raise for a pattern with no match: it may be a misspelt `deny`."""
    found: set[str] = set()
    methods = {*map(str.upper, METHODS), *(route.method for route in routes)}
    for pattern in patterns:
        whole = f"{pattern} *" if pattern in methods else pattern
        fits = re.compile(fnmatch.translate(whole), re.IGNORECASE).match
        names = {r.name for r in routes if any(map(fits, (r.name, r.line, r.path, *(f"tag:{t}" for t in r.tags))))}
        if not names and whole == pattern:
            near = suggestion(pattern, [route.name for route in routes])
            raise DefinitionError(f"{option} has {pattern}, which matches no operation.{near}")
        found |= names
    return found


def conflicting_route(route: Route, path: str, routes: Iterable[Route]) -> Route | None:
    """Return another route that `path` would reach, as /users/export for /users/{id}. It may have other rules."""
    steps = unquote(path).strip("/").casefold().split("/")
    for other in routes:
        if other.method == route.method and _fixed(other) > _fixed(route):
            templates = _template(other).strip("/").casefold().split("/")
            if len(templates) == len(steps) and all(map(_fits, templates, steps)):
                return other
    return None


def _template(route: Route) -> str:
    return re.split("[?#]", route.path)[0]


def _fixed(route: Route) -> list[int]:
    """Return the length of fixed text in each path segment. Routers prefer fixed text, from the left."""
    return [len(PLACEHOLDER.sub("", step)) for step in _template(route).strip("/").split("/")]


def _fits(template: str, step: str) -> bool:
    return fnmatch.fnmatchcase(step, PLACEHOLDER.sub("?*", template))
