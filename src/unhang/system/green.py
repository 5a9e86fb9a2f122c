"""gevent and eventlet replace threads with greenlets, which take turns on one real thread."""

import logging
import sys
import threading
from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

from unhang.system.forks import reset_all

_WARNING = (
    "%s has replaced threads with greenlets. A tool that never yields (it computes, or waits in a C library such as "
    'psycopg2) now holds up its own deadline and all others. Give such a tool isolation="process".'
)

_lock_type: object = None  # What `threading.Lock` was when we last looked.
_greenlets: WeakValueDictionary[int, Any] = WeakValueDictionary()

log = logging.getLogger("unhang")


def library() -> str | None:
    """The one that has patched `threading`, if any."""
    if (monkey := sys.modules.get("gevent.monkey")) and monkey.is_module_patched("threading"):
        return "gevent"
    if (patcher := sys.modules.get("eventlet.patcher")) and patcher.is_monkey_patched("thread"):
        return "eventlet"
    return None


def adapt() -> None:
    """Before each call. A greenlet that waited on a lock from before the patch would stop the one that must free it."""
    global _lock_type
    if threading.Lock is _lock_type:
        return
    _lock_type = threading.Lock
    if name := library():
        reset_all()  # As after a fork, our threads are of no more use, and every lock is made anew.
        log.warning(_WARNING, name)


def patch_proof(target: Callable[[], None]) -> Callable[[], None]:
    """For a daemon thread. If the patch comes while it runs, it stays asleep: `threading` would fail to end it."""
    lock_type, for_ever = threading.Lock, threading.Lock()
    for_ever.acquire()

    def run() -> None:
        target()
        if threading.Lock is not lock_type and library():
            for_ever.acquire()

    return run


def note_this_greenlet() -> bool:
    """Whether this thread is one. If so, `greenlet_of` finds it from now on."""
    if library() is None:
        return False
    _greenlets[threading.get_ident()] = sys.modules["greenlet"].getcurrent()
    return True


def greenlet_of(ident: int) -> Any:
    return _greenlets.get(ident)
