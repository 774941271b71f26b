"""Talents that offer any number of tools at the prompt cost of a few."""

import importlib
from typing import TYPE_CHECKING, Any

from talentry.gateways.gateway import GatewayOptions, ToolGateway

if TYPE_CHECKING:
    # They need the mcp extra, so `import *` leaves them out.
    from talentry.gateways.mcp.gateway import MCPGateway as MCPGateway
    from talentry.gateways.mcp.proxy.proxy import MCPProxy as MCPProxy
    from talentry.gateways.mcp.remote import RemoteTalent as RemoteTalent
    from talentry.gateways.mcp.server import TalentServer as TalentServer
    from talentry.gateways.openapi.gateway import OpenAPIGateway

__all__ = ["GatewayOptions", "OpenAPIGateway", "ToolGateway"]

_LOADED_ON_USE = {
    "OpenAPIGateway": "openapi.gateway",
    "MCPGateway": "mcp.gateway",
    "MCPProxy": "mcp.proxy.proxy",
    "RemoteTalent": "mcp.remote",
    "TalentServer": "mcp.server",
}


def __getattr__(name: str) -> Any:
    if name not in _LOADED_ON_USE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LOADED_ON_USE[name]}"), name)
