"""Search services: Exa, Brave and SearXNG for the web; Sourcegraph and GitHub for code."""

import html
import json
import os
from typing import Any
from urllib.parse import quote

from talentry.errors import DefinitionError, ToolError
from talentry.library.web.service import Hit, HostedBackend
from talentry.providers.transport.framing import Frames


class Exa(HostedBackend):
    """Exa's hosted MCP server. It needs no key; one raises the rate limit."""

    _PROTOCOL = "2025-06-18"

    def __init__(self, api_key: str | None = None, *, base_url: str = "https://mcp.exa.ai") -> None:
        super().__init__(base_url, api_key or os.environ.get("EXA_API_KEY"))

    async def _search(self, query: str, limit: int) -> str:
        headers = {"Accept": "application/json, text/event-stream"} | ({"x-api-key": self._key} if self._key else {})
        client = {"name": "talentry", "version": "1"}
        hello = {"protocolVersion": self._PROTOCOL, "capabilities": {}, "clientInfo": client}
        headers["MCP-Protocol-Version"] = (await self._call(1, "initialize", hello, headers))["protocolVersion"]
        await self._send("/mcp", headers, json={"jsonrpc": "2.0", "method": "notifications/initialized"})
        search = {"name": "web_search_exa", "arguments": {"query": query, "numResults": limit}}
        result = await self._call(2, "tools/call", search, headers)
        text = "\n\n".join(part["text"] for part in result["content"] if part["type"] == "text")
        if result.get("isError"):
            raise ToolError(text)
        return text

    async def _call(self, id: int, method: str, params: dict[str, Any], headers: dict[str, str]) -> Any:
        """Send a JSON-RPC request and return its result. A session id from the server is added to `headers`."""
        request = {"jsonrpc": "2.0", "id": id, "method": method, "params": params}
        body, answered = await self._send("/mcp", headers, json=request)
        if "Mcp-Session-Id" in answered:
            headers["Mcp-Session-Id"] = answered["Mcp-Session-Id"]
        is_stream = answered.get("Content-Type", "").startswith("text/event-stream")
        for message in _events(body) if is_stream else [json.loads(body)]:
            if "error" in message:
                raise ToolError(message["error"]["message"])
            if "result" in message:
                return message["result"]
        raise ToolError("It ended without a result.")


class Brave(HostedBackend):
    def __init__(self, api_key: str | None = None, *, base_url: str = "https://api.search.brave.com") -> None:
        super().__init__(base_url, _required(api_key, "Brave", "BRAVE_SEARCH_API_KEY"))

    async def _search(self, query: str, limit: int) -> list[Hit]:
        headers = {"Accept": "application/json", "X-Subscription-Token": self._key}
        params = {"q": query, "count": limit, "text_decorations": "false"}
        body, _ = await self._send("/res/v1/web/search", headers, params=params)
        found = (json.loads(body).get("web") or {}).get("results", [])
        return [Hit(page["title"], page["url"], html.unescape(page.get("description") or "")) for page in found]


class SearXNG(HostedBackend):
    """An instance of your own, with `json` among its `search.formats`."""

    def __init__(self, base_url: str) -> None:
        super().__init__(base_url, None)

    async def _search(self, query: str, limit: int) -> list[Hit]:
        body, _ = await self._send("/search", {}, params={"q": query, "format": "json"})
        return [Hit(page["title"], page["url"], page.get("content") or "") for page in json.loads(body)["results"]]


class Sourcegraph(HostedBackend):
    """The Stream API. Public code on sourcegraph.com needs no token."""

    def __init__(self, token: str | None = None, *, base_url: str = "https://sourcegraph.com") -> None:
        super().__init__(base_url, token)

    async def _search(self, query: str, limit: int) -> list[Hit]:
        headers = {"Accept": "text/event-stream"} | ({"Authorization": f"token {self._key}"} if self._key else {})
        # `display` counts matches, and a file has several. Only `count:` ends the search early.
        bounded = query if "count:" in query else f"{query} count:{limit * 10}"
        params = {"q": bounded, "v": "V3", "t": "keyword", "display": limit * 10}
        events = _events((await self._send("/.api/search/stream", headers, params=params))[0])
        matches = (match for event in events if isinstance(event, list) for match in event)
        hits = [self._hit(match) for match in matches if match.get("type") in ("content", "path")]
        alerts = [event for event in events if isinstance(event, dict) and ("title" in event or "message" in event)]
        if not hits and (alerts or not events):
            said = (alert.get(part) for alert in alerts for part in ("title", "description", "message"))
            raise ToolError(" ".join(filter(None, said)) or "It sent no events.")
        return hits

    def _hit(self, match: dict[str, Any]) -> Hit:
        repository, path = match["repository"], match["path"]
        lines = (f"{line['lineNumber'] + 1}: {line['line']}" for line in match.get("lineMatches") or ())
        return Hit(f"{repository}: {path}", f"{self._base_url}/{repository}/-/blob/{quote(path)}", "\n".join(lines))


class GitHub(HostedBackend):
    """The REST API's code search. It sees whatever the token sees, private repositories included."""

    def __init__(self, token: str | None = None, *, base_url: str = "https://api.github.com") -> None:
        super().__init__(base_url, _required(token, "GitHub", "GITHUB_TOKEN"))

    async def _search(self, query: str, limit: int) -> list[Hit]:
        headers = {"Accept": "application/vnd.github.text-match+json", "Authorization": f"Bearer {self._key}"}
        body, _ = await self._send("/search/code", headers, params={"q": query, "per_page": limit})
        return [
            Hit(
                f"{file['repository']['full_name']}: {file['path']}",
                file["html_url"],
                "\n…\n".join(match["fragment"] for match in file.get("text_matches", ())),
            )
            for file in json.loads(body)["items"]
        ]


def _events(body: bytes) -> list[Any]:
    return [json.loads(data) for data in Frames().feed(body + b"\n\n")]


def _required(key: str | None, service: str, variable: str) -> str:
    if key := key or os.environ.get(variable):
        return key
    raise DefinitionError(f"{service} needs a key. Pass it, or set {variable}.")
