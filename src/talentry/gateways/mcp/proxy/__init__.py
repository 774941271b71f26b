"""A relay of JSON-RPC messages between an MCP client and its server, with an Enforcer before `tools/call`."""
