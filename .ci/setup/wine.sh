#!/usr/bin/env bash
# .tools/wine: a wine prefix with Windows builds of Python 3.11 and 3.12, each with unhang in a venv.
# The tests copy the source of this checkout over it.
set -euo pipefail

[ "$(uname -m)" = x86_64 ] || { echo "Windows' Python needs x86-64 to run under wine." >&2; exit 1; }
if ! command -v wine > /dev/null; then
    apt=(apt-get -qq -o DPkg::Lock::Timeout=600)
    [ "$(id -u)" = 0 ] || apt=(sudo "${apt[@]}")
    for _ in 1 2 3 4 5; do "${apt[@]}" update && break || sleep 5; done
    DEBIAN_FRONTEND=noninteractive "${apt[@]}" install -y --no-install-recommends wine wine64
fi

export WINEPREFIX=$PWD/.tools/wine WINEDEBUG=-all WINEDLLOVERRIDES='mscoree,mshtml,winedbg.exe='
drive=$WINEPREFIX/drive_c
win() { true | setarch --addr-no-randomize wine "$@" 2>&1 | cat; } # tests/windows/test_wine.py gives both reasons.

if [ ! -d "$drive" ] || [ -e "$WINEPREFIX/dosdevices/z:" ]; then
    mkdir -p "$WINEPREFIX"
    win wineboot --init
    win winecfg -v win10
    rm "$WINEPREFIX/dosdevices/z:" # It would show Linux's files, which no Windows has.
fi

for version in 3.11.16 3.12.14; do
    short=${version%.*}
    if [ ! -e "$drive/venv$short/Scripts/python.exe" ]; then
        micromamba create --yes --quiet --prefix "$drive/python$short" --platform win-64 --channel conda-forge \
            "python=$version"
        rm -f "$drive/python$short/DLLs/_wmi.pyd" # It crashes wine 8, and `platform` does without it.
        # Python finds these only in an activated conda environment, or beside the modules that load them.
        cp "$drive/python$short"/Library/bin/*.dll "$drive/python$short/DLLs"
        (cd "$drive" && win "python$short/python.exe" -m venv --without-pip "venv$short")
    fi
    .venv/bin/uv pip install --quiet --python .venv/bin/python --python-platform windows --python-version "$short" \
        --only-binary :all: --target "$drive/venv$short/Lib/site-packages" \
        --requirement pyproject.toml --constraint requirements/dev.txt pytest pytest-timeout
    if [ ! -e "$drive/venv$short/Scripts/unhang.exe" ]; then # Only a pip that runs there makes this launcher.
        .venv/bin/uv build --quiet --wheel --build-constraint requirements/build.txt --out-dir "$drive/dist"
        (cd "$drive" && win "venv$short/Scripts/python.exe" "$(echo "python$short"/Lib/ensurepip/_bundled/pip-*.whl)/pip" \
            install --quiet --no-index --no-deps --no-compile dist/*.whl)
    fi
done
wineserver --wait
