"""Where each operation is sent."""

from urllib.parse import urljoin

from yarl import URL

from talentry.errors import DefinitionError
from talentry.gateways.openapi.operations import PLACEHOLDER, Route
from talentry.gateways.openapi.spec import Spec, is_url


def checked_url(address: str, option: str) -> URL:
    try:
        url = URL(address)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise DefinitionError(f"{option} has to start with http:// or https://, and name a host.")
    if url.user or url.password:
        raise DefinitionError(f"{option} must not hold credentials. Pass basic=(user, password) instead.")
    return url


def server_of(spec: Spec, route: Route) -> URL | None:
    """Return the first server that the spec names. A relative one counts only if the spec came from a URL."""
    root = spec.root
    if spec.is_swagger:
        schemes = route.details.get("schemes") or root.get("schemes") or ()
        scheme = "https:" if "https" in schemes else "http:" if "http" in schemes else ""
        scheme = scheme or ("" if is_url(spec.uri) else "https:")
        address = (f"{scheme}//{root['host']}" if root.get("host") else "") + (root.get("basePath") or "/")
    else:
        server = (route.details["servers"] or root.get("servers") or [{}])[0]
        defaults = {name: str(variable.get("default")) for name, variable in (server.get("variables") or {}).items()}
        address = PLACEHOLDER.sub(lambda found: defaults.get(found[1], found[0]), server.get("url") or "/")
    address = urljoin(spec.uri, address)
    return checked_url(address, "The spec's server") if is_url(address) and "{" not in address else None
