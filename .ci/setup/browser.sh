#!/usr/bin/env bash
# Installs Debian's Chromium and Firefox, which the tests of the web page drive, and two typefaces to draw with.
set -euo pipefail

! { command -v chromium && command -v firefox-esr; } > /dev/null || exit 0

apt=(apt-get -qq -o DPkg::Lock::Timeout=600)
[ "$(id -u)" = 0 ] || apt=(sudo "${apt[@]}")
# Another apt may hold the lock on the lists, which the timeout above does not cover.
for _ in 1 2 3 4 5; do "${apt[@]}" update && break || sleep 5; done
DEBIAN_FRONTEND=noninteractive "${apt[@]}" install -y --no-install-recommends \
    chromium firefox-esr fonts-inter fonts-dejavu-core
chromium --version
firefox-esr --version
