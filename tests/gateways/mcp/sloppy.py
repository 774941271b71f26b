"""An old server, written with no SDK and little care. It exits on any request that it does not know."""

import json
import os
import sys

TOOLS = [
    {"name": "data"},
    {"name": "leak", "inputSchema": {}, "outputSchema": {"type": "array"}},
    {"name": "pay", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": False}},
    {"name": "cut", "description": "Half a face: \ud83d"},
    {"description": "It has no name."},
]
CUT = {"text": "Hi \ud83d", "whole": "\U0001f600", "total": 1}
CALLS = {
    "cut": {"content": [{"type": "text", "text": json.dumps(CUT)}], "structuredContent": CUT},
    "data": {"structuredContent": {"total": 1}},
    "leak": {"isError": True, "content": [{"type": "text", "text": f"401 for ?key={os.environ.get('API_KEY')}"}]},
}
RESULTS = {
    "initialize": {
        "protocolVersion": "2024-11-05",
        "capabilities": {"tools": {}, "resources": {}, "prompts": {}},
        "serverInfo": {"name": "sloppy", "version": "1"},
    },
    "tools/list": {"tools": TOOLS},
    "resources/list": {"resources": [{"uri": "no name"}]},
}

if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request and request["method"] != "prompts/list":
            result = RESULTS.get(request["method"]) or CALLS.get(request["params"].get("name")) or sys.exit()
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
