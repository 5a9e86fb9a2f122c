"""Why a call hung: the verdict, and the evidence for it.

These records stay in the journal as JSON, so a new field needs a default.
"""

from enum import StrEnum

import msgspec


class Verdict(StrEnum):
    BLOCKED = "blocked"
    COMPUTING = "computing"
    TRANSFERRING = "transferring"
    POLLING = "polling"
    INCONCLUSIVE = "inconclusive"


class Frame(msgspec.Struct, frozen=True, gc=False):
    """A place in Python code. It never holds a variable."""

    file: str
    line: int
    function: str


class Wait(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """What a thread or task was waiting on when it was sampled."""

    kind: str  # "socket", "pipe", "lock", "child", "sleep", …
    detail: str = ""  # a peer's address, a path
    moved: int | None = None  # bytes through the sockets so far, if the kernel counts them
    silent_for: float | None = None  # seconds since the sockets last received data
    timeout: float | None = None  # seconds after which the wait ends by itself
    child: int = 0  # the pid of the child that is waited for, or that has the pipe's other end
    own_port: int = 0  # of a TCP connection: the port at our end


class ThreadSample(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """One thread or task at one moment. Counters are running totals, and None where the platform has none."""

    pid: int
    tid: int  # 0 for a task
    name: str = ""  # the command for a main thread, otherwise the thread's name
    parent: int = 0  # the pid of the process's parent
    running: bool = False  # on a CPU, or queued for one
    wait: Wait | None = None
    cpu: float | None = None  # seconds on a CPU
    queued: float = 0.0  # seconds ready to run while others had the CPUs
    reaped_cpu: float = 0.0  # CPU seconds of children that have ended
    wakeups: int | None = None
    moved: int = 0  # bytes read and written, not counting send and recv
    stack: tuple[Frame, ...] = ()  # innermost last
    holds_gil: bool = False  # known only through py-spy


class Sample(msgspec.Struct, frozen=True, gc=False):
    """The target at one moment: its own thread first, then the threads and children that work for it."""

    at: float  # seconds since the first sample
    threads: tuple[ThreadSample, ...] = ()
    loop_blocked: bool = False  # a task's event loop has run no callback since the sample before


class Part(msgspec.Struct, frozen=True, gc=False):
    """The verdict on one thread or child."""

    pid: int
    tid: int
    name: str
    verdict: Verdict
    waiting_on: str | None = None
    where: str | None = None


class Diagnosis(msgspec.Struct, frozen=True, gc=False):
    verdict: Verdict
    waiting_on: str | None = None  # "socket 127.0.0.1:2525"
    summary: str = ""  # "blocked on socket 127.0.0.1:2525, at mail.py:12 in send"
    samples: tuple[Sample, ...] = ()
    where: str | None = None  # the innermost line of the user's own code: "mail.py:12 in send"
    parts: tuple[Part, ...] = ()
    notes: tuple[str, ...] = ()  # evidence that could not be had, and how to get it
    query: str | None = None  # what a database is running for it, with the values taken out
