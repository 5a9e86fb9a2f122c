"""An MCP server that misbehaves on request, to try a client on."""
