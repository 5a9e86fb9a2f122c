#!/usr/bin/env bash
# .tools/installers: the wheels with which the tests install pipx and uv offline.
set -euo pipefail
umask 022
.venv/bin/python -m pip download --quiet --only-binary :all: --no-deps \
    --requirement requirements/installers.txt --dest .tools/installers
