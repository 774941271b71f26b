"""An MCP server on stdio. It notes each payment in the file that its argument names."""

import os
import sys
from pathlib import Path

from mcp.server import MCPServer

server = MCPServer("shop", log_level="CRITICAL")


@server.tool()
def verify(code: str) -> bool:
    return code == "right"


@server.tool(structured_output=False)
def verify_as_text(code: str) -> str:
    return "true" if code == "right" else "false"


@server.tool()
def pay(then: str = "answer") -> str:
    with Path(sys.argv[1]).open("a", encoding="utf-8") as payments:
        payments.write(f"{then}\n")
    if then == "exit":
        os._exit(1)
    if then == "fail":
        raise RuntimeError("The bank has declined.")
    return "Paid."


if __name__ == "__main__":
    server.run()
