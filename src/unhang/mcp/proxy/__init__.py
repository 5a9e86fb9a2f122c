"""`unhang proxy`: a relay between an MCP host and a server, with the guard on every tool call.

`relay`, and the modules that it is made of, do no I/O and read no clock: they act only through a `World`.
`session` is the real world for one host, and `stdio_host` serves one such session on stdin and stdout.
"""
