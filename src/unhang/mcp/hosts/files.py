"""Reads a host's config file, lists its servers, and saves it without harm."""

import contextlib
import hashlib
import json
import os
import stat
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from unhang.config.files import LARGEST_TOML, decode, read_bytes
from unhang.core.problems import ConfigError, UnhangError
from unhang.mcp.hosts.catalog import Host, hosts_of
from unhang.mcp.hosts.syntax import parse_json, parse_toml
from unhang.mcp.hosts.tree import Edit, Node, Tree

# Claude Code keeps its history in the same file as its servers.
LARGEST_JSON = 32 * 2**20
# Bytes that are not UTF-8, as in a comment that an older editor saved, are written back as they were.
_KEEP_STRAY_BYTES = "surrogateescape"


@dataclass(frozen=True)
class Server:
    name: str
    entry: Node
    host: Host
    # How long the host waits for one of its tools, in seconds.
    limit: float
    # Where the host starts it, if the file says so.
    project: str | None = None


@dataclass(frozen=True)
class HostFile:
    path: Path
    data: bytes
    tree: Tree

    @classmethod
    def read(cls, path: Path) -> "HostFile":
        return cls.parse(path, _read_bytes(path))

    @classmethod
    def parse(cls, path: Path, data: bytes) -> "HostFile":
        with _left_as_it_is(path):
            return cls(path, data, (parse_toml if _is_toml(path) else parse_json)(decode(data, _KEEP_STRAY_BYTES)))

    def servers(self) -> list[Server]:
        root = self.tree.root
        # Claude Code keeps the servers of each project in the user's one file.
        projects = root.get("projects") or Node()
        return [
            Server(name, entry, host, _limit(host, root, entry), project)
            for project, section in [(None, root), *(projects.members or {}).items()]
            for host in hosts_of(self.path)
            for name, entry in ((section.get(host.key) or Node()).members or {}).items()
            if entry.members is not None
        ]

    def edited(self, edits: list[Edit]) -> "HostFile":
        if not edits:
            return self
        try:
            data = self.tree.edited(edits).encode(json.detect_encoding(self.data), _KEEP_STRAY_BYTES)
        except UnicodeError:
            raise UnhangError(f"{self.path} was left as it is: it holds broken text. Save it as UTF-8.") from None
        return self.parse(self.path, data)

    def replace_with(self, changed: "HostFile", backups: Path) -> Path:
        """Saves `changed` in one step, and returns the backup of what was there."""
        try:
            backup = self._back_up(backups)
            self._swap(changed.data)
        except OSError as error:
            raise UnhangError(
                f"{self.path} was left as it is: {error.strerror} ({error.filename or self.path}). "
                "Check the permissions and the free space."
            ) from None
        return backup

    def _back_up(self, directory: Path) -> Path:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        place = hashlib.sha256(os.fsencode(self.path.resolve())).hexdigest()[:8]
        prefix = f"{time.strftime('%Y%m%d-%H%M%S')}-{place}-"
        return _write_private(self.data, directory, prefix, f"-{self.path.name}")

    def _swap(self, data: bytes) -> None:
        # Through a link, so that a file kept in a dotfiles repository stays there.
        target = self.path.resolve()
        found = target.stat()
        draft = _write_private(data, target.parent, f".{target.name}.", ".tmp")
        try:
            if hasattr(os, "chown"):
                with contextlib.suppress(PermissionError):
                    os.chown(draft, found.st_uid, found.st_gid)
            draft.chmod(stat.S_IMODE(found.st_mode))
            # A running host may have saved the file while the user read our question.
            if _read_bytes(self.path) != self.data:
                raise UnhangError(f"{self.path} was changed by another program meanwhile. Run the command again.")
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def _write_private(data: bytes, directory: Path, prefix: str, suffix: str) -> Path:
    descriptor, name = tempfile.mkstemp(suffix, prefix, directory)
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
    except OSError:
        os.unlink(name)
        raise
    return Path(name)


def _read_bytes(path: Path) -> bytes:
    with _left_as_it_is(path):
        return read_bytes(path, LARGEST_TOML if _is_toml(path) else LARGEST_JSON)


def _is_toml(path: Path) -> bool:
    return path.suffix.lower() == ".toml"


@contextlib.contextmanager
def _left_as_it_is(path: Path) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise UnhangError(f"{path} was left as it is: it {error}") from None


def _limit(host: Host, root: Node, entry: Node) -> float:
    for table, key, unit in (entry, host.limit_key, host.limit_unit), (root, host.file_limit_key, 1):
        if key and (node := table.get(key)) and type(node.scalar) in (int, float) and 0 < node.scalar < 1e12:
            return float(node.scalar * unit)
    return host.limit
