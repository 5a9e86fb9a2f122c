#!/usr/bin/env bash
# Unpacks Debian's Prometheus and promtool into .tools/prometheus. Installing the package would start a service.
set -euo pipefail

target=$PWD/.tools/prometheus
[ ! -x "$target/usr/bin/promtool" ] || exit 0

rm -rf "$target"
mkdir -p "$target/lists/partial"
cd "$target"
# With lists of its own, apt needs neither root nor a lock that another apt may hold.
apt=(apt-get -qq -o Dir::State::Lists="$target/lists" -o Dir::Cache="$target/lists" -o APT::Sandbox::User="$(id -un)")
"${apt[@]}" update
"${apt[@]}" download prometheus
# Since Debian 13, promtool is a package of its own.
"${apt[@]}" download promtool 2> /dev/null || true
for package in ./*.deb; do dpkg-deb --extract "$package" .; done
rm -rf lists ./*.deb
usr/bin/promtool --version
