"""Real PostgreSQL and PgBouncer servers, thrown away after use."""

import atexit
import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import psutil
import psycopg

from tests.support.tools import need
from tests.support.waiting import eventually

USER, PASSWORD = "agents", "hunter2-of-the-db"
# Neither server runs as root.
_AS_USER = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}


@cache
def shared_server():
    """One for this process, started when first needed. Whoever stops or freezes a server starts their own."""
    server = Postgres(fsync="off")
    atexit.register(server.close)
    return server


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def execute(url, statement, values=None):
    """The rows, if the statement has any."""
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement, values)
        return cursor.fetchall() if cursor.description else None


class _Server:
    stop_signal = signal.SIGTERM

    def __init__(self):
        self.programs = Path(need("postgres/bin"))
        self.directory = Path(tempfile.mkdtemp(prefix="unhang-postgres-"))
        if _AS_USER:
            os.chown(self.directory, _AS_USER["user"], _AS_USER["group"])
            if not all(parent.stat().st_mode & 0o001 for parent in self.programs.parents):  # Such as /root.
                self.programs = shutil.copytree(self.programs.parent, self.directory / "tools", symlinks=True) / "bin"
        self.environment = {"LD_LIBRARY_PATH": str(self.programs.parent / "libraries"), "PATH": os.defpath}
        self.port, self.process, self._owner = free_port(), None, os.getpid()

    def url(self, database="postgres"):
        return f"postgresql://{USER}:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def start(self):
        self.process = self._launch(*self.command())
        eventually(self._answers, 60)

    def stop(self):
        self.process.send_signal(self.stop_signal)
        self.process.wait(60)

    def close(self):
        if os.getpid() == self._owner:
            self.stop()
            shutil.rmtree(self.directory, ignore_errors=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _launch(self, program, *arguments):
        with open(self.directory / "log", "ab") as log:
            options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, "cwd": self.directory}
            return subprocess.Popen([self.programs / program, *arguments], env=self.environment, **options, **_AS_USER)

    def _answers(self):
        assert self.process.poll() is None, (self.directory / "log").read_text()
        with suppress(psycopg.OperationalError):
            return execute(self.url(), "SELECT 1")


class Postgres(_Server):
    """Running once it is made. Keywords are settings of the server."""

    stop_signal = signal.SIGINT  # A fast shutdown, which does not wait for clients.

    def __init__(self, **settings):
        super().__init__()
        self.settings = {"listen_addresses": "127.0.0.1", "port": self.port, "unix_socket_directories": ""} | settings
        self._numbers = itertools.count()
        (self.directory / "password").write_text(PASSWORD)
        options = f"-D data -U {USER} --pwfile password -A password -E UTF8 --no-locale --no-sync"
        assert self._launch("initdb", *options.split()).wait(120) == 0, (self.directory / "log").read_text()
        self.start()

    def command(self):
        return ["postgres", "-D", "data", *(f"--{name}={value}" for name, value in self.settings.items())]

    def new_database(self, options=""):
        """The URL of an empty one."""
        name = f"journal{next(self._numbers)}"
        execute(self.url(), f"CREATE DATABASE {name} {options}")
        return self.url(name)

    def drop_database(self, url):
        execute(self.url(), f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def use_tls(self, certificates):
        """Takes effect at its next start."""
        for name in ("cert", "key"):
            copy = shutil.copy(getattr(certificates, name), self.directory)
            os.chown(copy, self.directory.stat().st_uid, -1)
            os.chmod(copy, 0o600)
        self.settings |= {"ssl": "on", "ssl_cert_file": "../cert", "ssl_key_file": "../key"}

    def crash(self):
        """Ends it with no checkpoint. What it had not written is lost, and `start` recovers the rest."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait(60)

    @contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)  # First, so that it starts no more children.
        family = [parent := psutil.Process(self.process.pid), *parent.children()]
        _signal_all(family, signal.SIGSTOP)
        try:
            yield
        finally:
            _signal_all(family, signal.SIGCONT)


class PgBouncer(_Server):
    """In transaction mode, with so few server connections that its clients keep changing places."""

    def __init__(self, server):
        super().__init__()
        (self.directory / "users").write_text(f'"{USER}" "{PASSWORD}"\n')
        (self.directory / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={server.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = plain\nauth_file = users\n"
            "pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n"
        )
        self.start()

    def command(self):
        return ["pgbouncer", "pgbouncer.ini"]

    def before(self, url):
        """The URL of that database through this pooler."""
        return self.url(url.rpartition("/")[2])


def _signal_all(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
