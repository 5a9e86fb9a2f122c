#!/usr/bin/env bash
# .tools/recipes: this project beside CrewAI and the Claude Agent SDK, to run their examples.
set -euo pipefail
.venv/bin/uv venv --quiet --allow-existing --python .venv/bin/python .tools/recipes
.venv/bin/uv pip install --quiet --compile-bytecode --python .tools/recipes/bin/python -r requirements/recipes.txt -e .
