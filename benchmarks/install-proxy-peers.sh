#!/usr/bin/env bash
# Installs the proxies that benchmarks/proxy.py compares with into .tools/peers. Run it from the repository's root.
set -euo pipefail

python_peer() {
    local target=".tools/peers/$1"
    shift
    .venv/bin/uv venv --quiet --allow-existing --python .venv/bin/python "$target"
    .venv/bin/uv pip install --quiet --compile-bytecode --python "$target/bin/python" "$@"
}

# Apart, because they need different major versions of the SDK.
python_peer mcp-proxy mcp-proxy==0.13.0
python_peer fastmcp fastmcp==4.2.10

mkdir -p .tools/peers/supergateway
echo '{"private": true}' > .tools/peers/supergateway/package.json
npm install --prefix .tools/peers/supergateway --ignore-scripts --no-audit --no-fund --loglevel=error supergateway@4.0.0
