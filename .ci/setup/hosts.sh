#!/usr/bin/env bash
# Installs four agent hosts from their makers' packages, and the bridge mcp-remote, into .tools/hosts.
# The tests run them with the Node of node.sh, in a network namespace that has only loopback.
set -euo pipefail
bash "$(dirname "$0")/node.sh"

packages=(
    @anthropic-ai/claude-code@2.1.358
    @google/gemini-cli@0.72.0
    @openai/codex@0.177.3
    opencode-ai@1.19.5
    mcp-remote@0.18.3
)

target=.tools/hosts
[ "$(cat "$target/installed" 2>/dev/null)" != "${packages[*]}" ] || exit 0

rm -rf "$target"
mkdir -p "$target/bin"
echo '{"private": true}' > "$target/package.json"
PATH="$PWD/.tools/node/bin:$PATH" \
    npm install --prefix "$target" --save-exact --ignore-scripts --no-audit --no-fund --loglevel=error "${packages[@]}"

# No install script has run, so two of the programs are still only in the package for this platform.
cd "$target/bin"
platform=$(../../node/bin/node -p 'process.platform + "-" + process.arch')
ln -s "../node_modules/@anthropic-ai/claude-code-$platform/claude" "../node_modules/opencode-$platform/bin/opencode" .
ln -s ../node_modules/.bin/{codex,gemini,mcp-remote} .
echo "${packages[*]}" > ../installed
