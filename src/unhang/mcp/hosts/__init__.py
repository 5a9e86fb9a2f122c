"""The config files of MCP hosts: where they are, what they list, and how to put the proxy in them."""
