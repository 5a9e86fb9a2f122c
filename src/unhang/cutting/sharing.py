"""Whether another thread uses the connection that a tool is blocked on."""

from collections.abc import Callable, Iterable, Sequence
from types import FrameType

from unhang.cutting.look import Look, NotCut, Others
from unhang.cutting.objects import named_in_call, self_of, within
from unhang.diagnosis import stacks, waits

SHARED = "another thread uses the same connection"


def check_no_thread_waits_on(link: str, look: Look) -> None:
    """By the kernel's word. `link` is what /proc calls the socket."""
    proc = look.proc
    for tid in proc.numbers("task"):
        fds, _ = waits.descriptors(proc, waits.syscall(proc, tid))
        if tid != look.tid and any(proc.descriptor(fd) == link for fd in fds or ()):
            raise NotCut(SHARED)


def check_no_thread_is_in(is_it: Callable[[object], bool], look: Look, others: Iterable[FrameType]) -> None:
    """By the stacks: a thread that waits for its turn on a connection is in a method of an object that has it."""
    holders = _holders(is_it, look.frames)
    if any(str(type(each).__module__).startswith("h2.") for held in holders.values() for each in within(held, 1)):
        raise NotCut("its connection is HTTP/2, which any other call may use at any moment")
    packages = {_package(frame) for frame in look.frames if id(self_of(frame)) in holders}
    for innermost in others:
        frames = [frame for frame in stacks.unwind(innermost) if _package(frame) in packages]
        if any(id(each) in holders or is_it(each) for frame in frames for each in within(self_of(frame), 1)):
            raise NotCut(SHARED)


def check_no_thread_queries(
    is_it: Callable[[object], bool], look: Look, others: Others, is_due: Callable[[int], bool]
) -> None:
    """Those who wait behind a query have sent nothing yet. If they are to be cut as well, nobody is left to harm."""
    users = [innermost for ident, innermost in others.items() if not is_due(ident)]
    check_no_thread_is_in(is_it, look, users)
    if any(is_it(held) for innermost in users for held in named_in_call(innermost)):  # A driver in C has no frames.
        raise NotCut(SHARED)


def _holders(is_it: Callable[[object], bool], frames: Sequence[FrameType]) -> dict[int, object]:
    """The layers of the connection, by their ids. Further out than a library, an object is the program and no layer."""
    holders: dict[int, object] = {}
    for frame in reversed(frames):
        if frame is not frames[-1] and stacks.is_own_code(frame.f_code.co_filename):
            continue
        held = self_of(frame)
        if held is not None and any(id(each) in holders or is_it(each) for each in within(held, 2)):
            holders[id(held)] = held
    return holders


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
