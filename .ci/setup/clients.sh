#!/usr/bin/env bash
# .tools/clients: this project beside the client libraries of tests/clients.
# .tools/servers: what they talk to. Debian's packages are only unpacked, so no service starts.
set -euo pipefail

.venv/bin/uv venv --quiet --allow-existing --python .venv/bin/python .tools/clients
.venv/bin/uv pip install --quiet --compile-bytecode --python .tools/clients/bin/python -r requirements/clients.txt -e .

target=$PWD/.tools/servers
[ ! -e "$target/installed" ] || exit 0
rm -rf "$target"
mkdir -p "$target/lists/partial"
micromamba create --yes --quiet --prefix "$target/mongodb" --channel conda-forge mongodb=8.3.7

cd "$target"
# With lists of its own, apt needs neither root nor a lock that another apt may hold.
apt=(apt-get -qq -o Dir::State::Lists="$target/lists" -o Dir::Cache="$target/lists" -o APT::Sandbox::User="$(id -un)")
"${apt[@]}" update
wanted=(mariadb-server-core redis-tools memcached nats-server)
mapfile -t lacking < <("${apt[@]}" install --simulate --no-install-recommends "${wanted[@]}" | awk '/^Inst lib/ {print $2}')
"${apt[@]}" download "${wanted[@]}" "${lacking[@]}"
for package in ./*.deb; do dpkg-deb --extract "$package" .; done
rm -rf lists ./*.deb
ln -s redis-check-rdb usr/bin/redis-server  # One program under two names.
ln -s "usr/lib/$(uname -m)-linux-gnu" libraries
for program in usr/sbin/mariadbd usr/bin/redis-server usr/bin/memcached usr/sbin/nats-server mongodb/bin/mongod; do
    LD_LIBRARY_PATH="$target/libraries" "$program" --version
done > installed.new
mv installed.new installed
