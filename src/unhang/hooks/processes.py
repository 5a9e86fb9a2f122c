"""Finds a host's process, and among its descendants the one that runs a command. It only looks, and signals nothing."""

import os
import re
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

from msgspec.structs import replace

from unhang.core.command_secrets import secrets_in
from unhang.core.diagnosis import Diagnosis, Verdict
from unhang.core.problems import UnhangError
from unhang.core.redaction import redact_text
from unhang.system.owner import is_alive, local_pid, owner_of, this_process
from unhang.system.processes import Process, can_be_seen, look_at, started_since

TICK = 0.02  # Start times are this coarse.
SAMPLE_EVERY = 0.2
_SHELL = r"(?i)-?(?:(?:ba|z|da|k|a|fi)?sh|cmd|powershell|pwsh)(?:\.exe)?"
_LAUNCHER = r"(?i)(?:uvx?|pipx|timeout|unhang)(?:\.exe)?"


def find_host() -> str:
    """The nearest ancestor that is not there just to start us."""
    with suppress(OSError):
        pid = os.getppid()
        while can_be_seen() and _only_starts_us(_arguments(pid)):
            pid = look_at(pid).parent
        return owner_of(pid)
    return f"{this_process().rsplit('|', 2)[0]}unseen|0|0"  # Nobody can tell whether it lives.


def _only_starts_us(words: list[str]) -> bool:
    name = os.path.basename(words[0]) if words else ""
    if re.fullmatch(_SHELL, name):
        return any(re.fullmatch(r"(?i)-[a-z]*c|/c|-command", word) for word in words[1:4])
    return bool(re.fullmatch(_LAUNCHER, name)) or (sys.platform == "win32" and "hook" in words[1:4])


def find_command(
    host: str, since: float, hints: Sequence[Sequence[str]], taken: Collection[str | None], leader: int | None = None
) -> str | None:
    """The first child that `host` has started since then in whose tree some command line holds all words of a hint.

    `leader` is the session of a command that the host has let go of.
    """
    host_pid = local_pid(host)
    if not (host_pid and hints and can_be_seen()):
        return None
    young = {each.pid: each for each in started_since(since - TICK) if each.started >= since - TICK and not each.dead}
    tops = [
        each
        for each in young.values()
        if each.parent not in young and (each.parent == host_pid or each.session == leader)
    ]
    for top in sorted(tops, key=lambda each: each.started):
        tree = [_arguments(each.pid) for each in _tree(top, young)]
        if any(map(_is_ours, tree)):
            continue
        if any(all(word in line for word in hint) for line in map(" ".join, tree) for hint in hints):
            with suppress(OSError):
                if (found := owner_of(top.pid)) not in taken:
                    return found
    return None


def _tree(top: Process, among: dict[int, Process]) -> Iterator[Process]:
    tree = [top]
    for parent in tree:
        yield parent
        tree += [each for each in among.values() if each.parent == parent.pid]


def _is_ours(words: list[str]) -> bool:
    return bool(re.search(r"""unhang(?:\.exe)?['"]? hook |-m unhang\.hooks""", " ".join(words[:5])[:1000]))


def proxied_servers(host: str) -> list[str]:
    """The names of the MCP servers that the host reaches through `unhang proxy`."""
    host_pid, names = local_pid(host), []
    if host_pid and can_be_seen():
        with suppress(OSError):
            for child in started_since(look_at(host_pid).started):
                words = _arguments(child.pid) if child.parent == host_pid else []
                if "proxy" in words and "--name" in words[:-1] and "unhang" in " ".join(words[: words.index("proxy")]):
                    names.append(words[words.index("--name") + 1])
    return names


def diagnose_command(process: str | None) -> Diagnosis | None:
    """Takes half a second. None if it has ended, or may not be inspected."""
    if process and is_alive(process):
        from unhang.diagnosis.outside import diagnose

        with suppress(UnhangError):
            pid = local_pid(process) or 0
            words, diagnosis = _arguments(pid), diagnose(pid, SAMPLE_EVERY)
            return _without_secrets(_for_a_command(diagnosis), words) if diagnosis.samples else None
    return None


def _without_secrets(diagnosis: Diagnosis, words: list[str]) -> Diagnosis:
    """A diagnosis quotes command lines. `words` are the command itself, or one is the line that a shell runs."""
    import shlex

    if not (secrets := [secret for line in (shlex.join(words), *words) for secret in secrets_in(line)]):
        return diagnosis
    waiting_on = diagnosis.waiting_on and redact_text(diagnosis.waiting_on, secrets=secrets)
    return Diagnosis(diagnosis.verdict, waiting_on, redact_text(diagnosis.summary, secrets=secrets))


def _for_a_command(diagnosis: Diagnosis) -> Diagnosis:
    waiting_on = diagnosis.waiting_on or ""
    if waiting_on.startswith("terminal"):
        return replace(diagnosis, summary=f"waiting for a password or other input: {diagnosis.summary}")
    waits = [thread.wait for sample in diagnosis.samples for thread in sample.threads if thread.wait]
    is_silent = len({(wait.detail, wait.moved) for wait in waits if wait.kind == "socket"}) == 1
    # curl and git wake on a timer while they wait for an answer, to move their progress meters.
    if diagnosis.verdict is Verdict.POLLING and waiting_on.startswith("socket") and is_silent:
        return replace(diagnosis, verdict=Verdict.BLOCKED, summary=f"blocked on {waiting_on}")
    return diagnosis


def _arguments(pid: int) -> list[str]:
    if sys.platform == "linux":  # Importing psutil would add a third to a hook's time.
        with suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as file:
            return os.fsdecode(file.read()).split("\0")[:-1]
        return []
    import psutil

    with suppress(psutil.Error):
        return psutil.Process(pid).cmdline()
    return []
