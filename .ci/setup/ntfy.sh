#!/usr/bin/env bash
# A real ntfy server for the tests of alert channels. The tests start and stop it.
set -euo pipefail

version=2.21.0
prefix="$PWD/.tools/ntfy"

if ! compgen -G "$prefix/conda-meta/ntfy-$version-*.json" >/dev/null; then
    micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge "ntfy=$version"
fi
