"""An MCP server that misbehaves on request, to try a client on. It needs only the standard library."""
