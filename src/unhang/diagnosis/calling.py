"""Works out what a thread waits on from the call that its innermost frame is making, where no kernel says."""

import _socket
import dis
import inspect
import io
from collections.abc import Iterable
from contextlib import suppress
from types import FrameType

from unhang.core.diagnosis import Wait
from unhang.diagnosis.text import address, clean

OTHER_CALL = "a call of"  # The kind of wait for a function in C that we know nothing about. It may be computing.

_KINDS = {
    name: kind
    for kind, names in {
        "sleep": "sleep",
        "lock": "acquire",
        "child": "waitpid waitid system WaitForSingleObject",
        "event loop": "select poll control GetQueuedCompletionStatus",
        "name lookup": "getaddrinfo gethostbyname",
        "terminal": "input",
    }.items()
    for name in names.split()
}


def frame_wait(frame: FrameType) -> Wait | None:
    """None if the frame is in no call, and so is running Python."""
    steps = [each for each in dis.get_instructions(frame.f_code) if each.offset <= frame.f_lasti]
    if len(steps) < 2:
        return None
    *before, now = steps
    variables = {**frame.f_globals, **frame.f_locals}
    if "CALL" in now.opname:
        owner, _, name = _follow(_starting_with(now, before), variables)
    elif now.opname == "BEFORE_WITH":
        _, owner, _ = _follow(_starting_with(before[-1], before), variables)
        name = "acquire" if hasattr(type(owner), "acquire") else "__enter__"
    else:
        return None
    # `isinstance` could run a proxy's code. An SSLSocket reads through a helper, so its `self` counts too.
    for held in (owner, variables.get("self")):
        if issubclass(type(held), _socket.socket):
            return Wait("listening socket") if name.endswith("accept") else _socket_wait(held)  # type: ignore[arg-type]
    if issubclass(type(owner), io.IOBase):
        return Wait("file", "or pipe")
    return Wait(_KINDS[name]) if name in _KINDS else Wait(OTHER_CALL, clean(name or "a function"))


def sockets_wait(descriptors: Iterable[int]) -> Wait | None:
    """The wait for the first of these that is a socket."""
    for descriptor in descriptors:
        with suppress(OSError, ValueError):
            borrowed = _socket.socket(fileno=descriptor)
            try:
                return Wait("socket", _socket_wait(borrowed).detail)
            finally:
                borrowed.detach()
    return None


def _socket_wait(connection: _socket.socket) -> Wait:
    try:
        peer = address(_socket.socket.getpeername(connection))
    except OSError:  # It is still connecting.
        peer = ""
    return Wait("socket", peer, timeout=_socket.socket.gettimeout(connection))


def _starting_with(last: dis.Instruction, steps: list[dis.Instruction]) -> list[dis.Instruction]:
    """In `a.b.c(x)`, the steps for `a`, `.b` and `.c` begin at the same place in the source as the call does."""

    def start(step: dis.Instruction) -> object:
        return step.positions and (step.positions.lineno, step.positions.col_offset)

    return [step for step in steps if start(step) == start(last)]


def _follow(steps: list[dis.Instruction], variables: dict[str, object]) -> tuple[object, object, str]:
    """For `a.b.c`: the values of `a.b` and of the whole, or None where it would take running code, and "c"."""
    owner, value, name = None, None, ""
    for step in steps:
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            owner, name = value, step.argval
            value = inspect.getattr_static(owner, name, None)
        elif step.opname.startswith(("LOAD_FAST", "LOAD_DEREF", "LOAD_NAME", "LOAD_GLOBAL")):
            name = step.argval if isinstance(step.argval, str) else step.argval[0]  # Two loads may be one step.
            owner, value = None, variables.get(name)
        elif step.opname != "PUSH_NULL":
            value = None
    return owner, value, name
