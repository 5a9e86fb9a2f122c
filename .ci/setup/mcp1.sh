#!/usr/bin/env bash
# .tools/mcp1: this project beside the 1.x MCP SDK, with mcp-server-time, mcp-server-git and an older Strands.
set -euo pipefail
.venv/bin/uv venv --quiet --allow-existing --python .venv/bin/python .tools/mcp1
.venv/bin/uv pip install --quiet --compile-bytecode --python .tools/mcp1/bin/python -r requirements/mcp1.txt -e .
