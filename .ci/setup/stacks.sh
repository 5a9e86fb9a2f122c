#!/usr/bin/env bash
# .tools/stacks: this project beside gunicorn, gevent, eventlet, Celery and Temporal's SDK.
# .tools/stack-servers: Redis as Celery's broker, and Temporal's own server. The tests start and stop them.
set -euo pipefail

.venv/bin/uv venv --quiet --allow-existing --python .venv/bin/python .tools/stacks
.venv/bin/uv pip install --quiet --compile-bytecode --python .tools/stacks/bin/python -r requirements/stacks.txt -e .

redis=8.6.2 temporal=1.7.0
prefix="$PWD/.tools/stack-servers"
if ! compgen -G "$prefix/conda-meta/redis-server-$redis-*.json" >/dev/null ||
    ! compgen -G "$prefix/conda-meta/temporalio-cli-$temporal-*.json" >/dev/null; then
    micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge \
        "redis-server=$redis" "temporalio-cli=$temporal"
fi
