"""Reads a host's config file, lists its servers, and saves it without harm."""

import contextlib
import hashlib
import json
import os
import re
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

UNKNOWN_SHAPE = "it looks like a server, but is listed in a shape that unhang does not know"
URL_KEYS = ("url", "httpUrl", "serverUrl")
# Claude Code keeps its history in the same file as its servers.
LARGEST_JSON = 32 * 2**20
# Bytes that are not UTF-8, as in a comment that an older editor saved, are written back as they were.
_KEEP_STRAY_BYTES = "surrogateescape"


@dataclass(frozen=True)
class Server:
    name: str
    entry: Node
    host: Host
    # Where the host starts it, if the file says so.
    project: str | None = None


@dataclass(frozen=True)
class HostFile:
    path: Path
    data: bytes
    tree: Tree

    @classmethod
    def read(cls, path: Path, *, missing_ok: bool = False) -> "HostFile":
        return cls.parse(path, _read_bytes(path, missing_ok))

    @classmethod
    def parse(cls, path: Path, data: bytes) -> "HostFile":
        with _left_as_it_is(path):
            return cls(path, data, (parse_toml if _is_toml(path) else parse_json)(decode(data, _KEEP_STRAY_BYTES)))

    def servers(self) -> list[Server]:
        root = self.tree.root
        # Claude Code keeps the servers of each project in the user's one file.
        projects = root.get("projects") or Node()
        return [
            Server(name, entry, host, project)
            for project, section in [(None, root), *(projects.members or {}).items()]
            for host in hosts_of(self.path)
            for name, entry in ((section.get(host.key) or Node()).members or {}).items()
            if entry.members is not None
            and (_says_how_to_reach(entry) or not any(map(_says_how_to_reach, entry.children)))
        ]

    def unknown_shapes(self) -> list[str]:
        """The keys under which there seem to be servers that `servers` does not list."""
        listed = {id(server.entry) for server in self.servers()}

        def search(node: Node, keys: list[str]) -> Iterator[str]:
            if id(node) in listed:
                return
            if _says_how_to_reach(node) and re.search(r"mcp|servers", " ".join(keys[-2:]), re.IGNORECASE):
                yield ".".join(keys)
                return
            for key, child in node.members.items() if node.members else enumerate(node.children):
                yield from search(child, [*keys, str(key)])

        return list(search(self.tree.root, []))

    def edited(self, edits: list[Edit]) -> "HostFile":
        if not edits:
            return self
        try:
            data = self.tree.edited(edits).encode(json.detect_encoding(self.data), _KEEP_STRAY_BYTES)
        except UnicodeError:
            raise UnhangError(f"{self.path} was left as it is: it holds broken text. Save it as UTF-8.") from None
        return self.parse(self.path, data)

    def replace_with(self, changed: "HostFile", backups: Path) -> Path | None:
        """Saves `changed` in one step, and returns the backup of what was there, if anything was."""
        try:
            backup = self._back_up(backups) if self.data else None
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
        target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = _write_private(data or b"{}\n", target.parent, f".{target.name}.", ".tmp")
        try:
            with contextlib.suppress(FileNotFoundError):
                found = target.stat()
                if hasattr(os, "chown"):
                    with contextlib.suppress(PermissionError):
                        os.chown(draft, found.st_uid, found.st_gid)
                draft.chmod(stat.S_IMODE(found.st_mode))
            # A running host may have saved the file while the user read our question.
            if _read_bytes(self.path, missing_ok=True) != self.data:
                raise UnhangError(f"{self.path} was changed by another program meanwhile. Run the command again.")
            if data or self.path.is_symlink():
                draft.replace(target)
            else:  # It held only the hooks for which we made it.
                target.unlink()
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


def _read_bytes(path: Path, missing_ok: bool) -> bytes:
    if missing_ok and not os.path.exists(path):
        return b""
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


def _says_how_to_reach(entry: Node) -> bool:
    return any(map(entry.get, ("command", *URL_KEYS)))
