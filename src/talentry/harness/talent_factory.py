"""Makes the Talents that permission names switch on. Nothing is imported or started for one that is not granted."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from talentry.errors import DefinitionError
from talentry.harness.project import Project
from talentry.harness.settings import Settings
from talentry.library.clock import Clock
from talentry.library.code import Code
from talentry.library.todo import Todo
from talentry.rules import approval
from talentry.talents.talent import Talent


@dataclass(frozen=True)
class TalentFactory:
    project: Project
    settings: Settings
    asked: Collection[str]

    def talents_for(self, permission: str) -> list[Talent]:
        """Return the Talents that a permission switches on, or none if no server is configured for it."""
        project, settings = self.project, self.settings
        match permission:
            case "clock":
                return [Clock()]
            case "todo":
                return [Todo()]
            case "code":
                return [Code(project.root)]
            case "skill":
                from talentry.library.skills import Skills

                users, workspaces = project.folders("skills")
                return [Skills([users, *[workspaces] * project.holds(workspaces)], missing_ok=True)]
            case "webfetch" | "websearch" | "codesearch":
                from talentry.library.web import CodeSearch, Webfetch, Websearch

                return [{"webfetch": Webfetch, "websearch": Websearch, "codesearch": CodeSearch}[permission]()]
            case "memory":
                from talentry.library.memory import Memory

                return [Memory(project.home / "memory.db", workspace=project.root)]
            case "lsp" if settings.lsp_servers:
                from talentry.library.lsp import Lsp

                return [Lsp(project.root, settings.lsp_servers)]
            case "mcp" if settings.mcp_servers:
                from talentry.gateways import MCPGateway

                servers = {name: self._in_workspace(entry) for name, entry in settings.mcp_servers.items()}
                return [MCPGateway({"mcpServers": servers}, confirm_writes="mcp" in self.asked)]
            case "openapi":
                return [self._api(name, entry) for name, entry in settings.apis.items()]
        return []

    def _in_workspace(self, entry: Any) -> Any:
        return {"cwd": str(self.project.root), **entry} if isinstance(entry, Mapping) else entry

    def _api(self, name: str, entry: Mapping[str, Any]) -> Talent:
        from talentry.gateways import OpenAPIGateway

        options = {"name": name, **entry}
        if isinstance(spec := options.get("spec"), str) and "://" not in spec:
            options["spec"] = self.project.root / spec
        if "openapi" in self.asked:
            options["write_rules"] = [*options.get("write_rules", ()), approval()]
        try:
            return OpenAPIGateway(**options)
        except TypeError as error:
            raise DefinitionError(f"API {name}: {error}") from None
