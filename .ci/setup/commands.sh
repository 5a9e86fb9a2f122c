#!/usr/bin/env bash
# Installs Debian's builds of the programs whose exit codes unhang knows. None of them starts a service.
set -euo pipefail

! type curl wget ssh rsync &> /dev/null || exit 0

apt=(apt-get -qq -o DPkg::Lock::Timeout=600)
[ "$(id -u)" = 0 ] || apt=(sudo "${apt[@]}")
for _ in 1 2 3 4 5; do "${apt[@]}" update && break || sleep 5; done
DEBIAN_FRONTEND=noninteractive "${apt[@]}" install -y --no-install-recommends curl wget openssh-client rsync
