"""Gives each call its run, from what the framework knows. A late result goes only to the run that started the call."""

import threading
import weakref
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import NamedTuple, TypeVar
from urllib.parse import quote

from msgspec.structs import replace

from unhang.agents.run import AgentRun, current_run, enclosing_labels
from unhang.guard import Guard
from unhang.integrations._below import guard_above
from unhang.system.forks import reset_after_fork

T = TypeVar("T")

# No framework says when a conversation is over. A run that is forgotten loses only its memory of loops.
MOST_RUNS = 1000

_in_a_tool: ContextVar[bool] = ContextVar("unhang_in_a_tool", default=False)


class Origin(NamedTuple):
    agent: str
    run: str
    step: int | None
    named: bool  # `run` is the id of a thread or session, and not one that we made up.


class AdapterRun(AgentRun):
    def interrupt(self) -> None:
        """Cancels the calls that wait now. Unlike `cancel` it refuses no later one: the conversation may go on."""
        for call in list(self._calls):
            call.cancel()


class _Runs:
    def __init__(self) -> None:
        self._by_guard: weakref.WeakKeyDictionary[Guard, OrderedDict[object, AdapterRun]] = weakref.WeakKeyDictionary()
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    def of(self, guard: Guard, origin: Origin) -> AdapterRun:
        outer, labels = current_run.get(), enclosing_labels()
        in_a_tool = outer is None or _in_a_tool.get()  # With labels and no run, that tool is in a process worker.
        # A sub-agent's own session is a throwaway, or one that all its callers share: its caller's run is what counts.
        inherits = labels is not None and (labels.named or in_a_tool)
        key = (outer or labels, origin.agent, None if inherits else origin.run)
        with self._lock:
            runs = self._by_guard.setdefault(guard, OrderedDict())
            run = runs[key] = runs.get(key) or _new_run(guard, origin, inherits=inherits)
            runs.move_to_end(key)
            if len(runs) > MOST_RUNS:
                runs.popitem(last=False)
        if origin.step is not None:
            run.step(f"step {origin.step}")
        return run


def _new_run(guard: Guard, origin: Origin, *, inherits: bool) -> AdapterRun:
    run = AdapterRun(guard.engine, origin.agent, None if inherits else origin.run)
    if not inherits:
        run.labels = replace(run.labels, named=origin.named)
    return run


def run_id(*parts: str | None) -> str:
    """Escaped, or the user "a" with the session "b/c" would be the user "a/b" with the session "c"."""
    return "/".join(quote(part, safe="@:+", errors="surrogatepass") for part in parts if part)


@contextmanager
def inside(guard: Guard, run: AgentRun) -> Iterator[None]:
    """Around a tool: the calls and sub-agents that it starts are guarded, and belong to `run`."""
    with setting(guard_above, guard), setting(current_run, run), setting(_in_a_tool, True):
        yield


@contextmanager
def setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        with suppress(ValueError):  # An abandoned coroutine is closed in some other context.
            variable.reset(token)


runs = _Runs()
