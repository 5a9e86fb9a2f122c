"""Streamable HTTP on both sides of the proxy: towards a server, and towards hosts."""
