"""Who runs a call, and whether that process still lives.

An owner is the text "host|machine:boot|pid namespace|pid|start time". A pid alone is not enough: pids are reused,
and each container has its own.
"""

import os
import sys
from functools import cache

from unhang.system.processes import look_at

_NAMESPACE = "/proc/self/ns/pid"

is_worker = False  # Set in a process worker. Its caller's process keeps its deadline, kills it, and reports on it.
is_forked = False


@cache
def this_process() -> str:
    pid = os.getpid()
    try:
        return owner_of(pid)
    except OSError:  # /proc does not show even us. Namespaces then look alike, so we claim one that nobody shares.
        return f"{_place()}unseen-{os.urandom(4).hex()}|{pid}|0"


def this_machine() -> str:
    """A name that lasts. A Mac's host name follows the network that it is on."""
    return (sys.platform == "darwin" and _place().split("|")[1]) or host_of(_place())


def owner_of(pid: int) -> str:
    """A process of this machine. Raises OSError if it is gone, or if we may not look."""
    return f"{_place()}|{pid}|{look_at(pid).birthmark}"


def host_of(owner: str) -> str:
    return owner.partition("|")[0]


def local_pid(owner: str) -> int | None:
    """The owner's pid, if it means the same process here."""
    place, pid, _ = owner.rsplit("|", 2)
    same_mac = sys.platform == "darwin" and place.split("|")[1] == this_machine()
    # Off Linux, an owner that release 0.1.0 wrote has only the host's name.
    by_name = sys.platform != "linux" and place == f"{host_of(_place())}||"
    return int(pid) if place == _place() or same_mac or by_name else None


def is_alive(owner: str) -> bool | None:
    """None if that cannot be seen from here: it is on another host or in another container."""
    if owner == this_process():
        return True
    pid = local_pid(owner)
    if pid is None:
        return False if _is_from_earlier_boot(owner) else None
    try:
        process = look_at(pid)
        return not process.dead and owner.endswith(f"|{process.birthmark}")
    except ProcessLookupError:
        return False
    except OSError:
        return None


def _is_from_earlier_boot(owner: str) -> bool:
    """Two hosts may have one name, so it takes the machine's id to say that it was this one."""
    theirs, ours = (place.partition("|")[2].partition("|")[0].partition(":") for place in (owner, _place()))
    same_machine = host_of(owner) == host_of(_place()) and theirs[0] == ours[0] != ""
    return same_machine and bool(theirs[2] and ours[2]) and theirs[2] != ours[2]


def _first_of(path: str, count: int) -> str:
    try:
        with open(path) as file:
            return file.read(count).strip()
    except (OSError, ValueError):
        return ""


@cache
def _place() -> str:
    if sys.platform == "linux":
        boot = f"{_first_of('/etc/machine-id', 8)}:{_first_of('/proc/sys/kernel/random/boot_id', 13)}"
        namespace = os.stat(_NAMESPACE).st_ino if os.path.exists(_NAMESPACE) else ""
        return f"{os.uname().nodename}|{boot}|{namespace}"
    import socket

    from unhang.system.native import mac_id

    # There a start time is a date, so it tells boots apart too.
    return f"{socket.gethostname()}|{mac_id() if sys.platform == 'darwin' else ''}|"


def _after_fork() -> None:
    global is_forked
    is_forked = True
    this_process.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
