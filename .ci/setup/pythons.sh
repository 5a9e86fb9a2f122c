#!/usr/bin/env bash
# .tools/pythons: each Python that we support, and the wheels that let pip build and install this project offline.
# A Python comes from PATH if a user who is not root can make an environment with it, and otherwise from conda-forge.
set -euo pipefail
umask 022

target=$PWD/.tools/pythons
mkdir -p "$target"

as_user() {
    if [ "$(id -u)" = 0 ]; then setpriv --reuid 65534 --regid 65534 --clear-groups env "$@"; else "$@"; fi
}

# Prints where the interpreter really is: what PATH finds may be a shim or a virtual environment.
usable() {
    local real
    real=$("$1" -c 'import os, sys; print(os.path.realpath(sys.executable))' 2> /dev/null) &&
        as_user "$real" -I -c 'import ensurepip, sqlite3, ssl' 2> /dev/null && echo "$real"
}

find_or_install() {
    local candidate prefix=$target/conda-$1
    while read -r candidate; do
        usable "$candidate" && return
    done < <(echo "$target/python$1"; type -ap "python$1")
    if ! as_user test -x "$target"; then # The checkout is in root's home.
        prefix=$(mktemp -d /var/tmp/unhang-python.XXXXXX)/conda-$1
        chmod 755 "${prefix%/*}"
    fi
    micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge "python=$1" >&2
    usable "$prefix/bin/python$1"
}

.venv/bin/uv pip compile --quiet --universal --python-version 3.11 --constraint requirements/dev.txt \
    pyproject.toml requirements/build.txt > "$target/needed.txt"

for version in 3.11 3.12 3.13; do
    python=$(find_or_install $version) || { echo "Put python$version or micromamba on PATH." >&2; exit 1; }
    ln -sf "$python" "$target/python$version"
    .venv/bin/python -m pip --python "$python" download --quiet --only-binary :all: --no-deps \
        --requirement "$target/needed.txt" --dest "$target/wheels"
    "$python" --version
done
