#!/usr/bin/env bash
# Unpacks Debian's PostgreSQL and PgBouncer into .tools/postgres, with the libraries that this machine lacks.
# Nothing is installed, so no service starts and no cluster is made: the tests run servers of their own.
set -euo pipefail

target=.tools/postgres
[ ! -e "$target/installed" ] || exit 0

[ "$(id -u)" != 0 ] || apt-get update -qq
server=$(apt-cache depends postgresql | awk '/Depends: postgresql-[0-9]/ {print $2}')
wanted=("$server" "${server/-/-client-}" pgbouncer)
mapfile -t lacking < <(apt-get install --simulate --no-install-recommends "${wanted[@]}" | awk '/^Inst lib/ {print $2}')

packages=$(mktemp -d)
trap 'rm -rf "$packages"' EXIT
chmod 777 "$packages"  # apt downloads as a user of its own.
(cd "$packages" && apt-get download -qq "${wanted[@]}" "${lacking[@]}")

rm -rf "$target"
mkdir -p "$target"
for package in "$packages"/*.deb; do
    dpkg-deb --extract "$package" "$target"
done
ln -s "usr/lib/postgresql/${server#*-}/bin" "$target/bin"
ln -s "../../../../sbin/pgbouncer" "$target/bin/pgbouncer"
ln -s "usr/lib/$(uname -m)-linux-gnu" "$target/libraries"
for program in postgres pgbouncer; do
    LD_LIBRARY_PATH="$target/libraries" "$target/bin/$program" --version
done | tee "$target/installed.new"
mv "$target/installed.new" "$target/installed"
