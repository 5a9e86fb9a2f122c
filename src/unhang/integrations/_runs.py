"""Gives each call its run, from what the framework knows. A late result goes only to the run that started the call."""

import threading
import weakref
from collections import OrderedDict
from contextvars import ContextVar
from typing import NamedTuple

from msgspec.structs import replace

from unhang.agents.run import AgentRun, current_run
from unhang.guard import Guard
from unhang.system.forks import reset_after_fork

# No framework says when a conversation is over. A run that is forgotten loses only its memory of loops.
MOST_RUNS = 1000

_in_a_tool: ContextVar[bool] = ContextVar("unhang_in_a_tool", default=False)


class Origin(NamedTuple):
    agent: str
    run: str
    step: int | None
    named: bool  # `run` is the id of a thread or session, and not one that we made up.


class _Runs:
    def __init__(self) -> None:
        self._by_guard: weakref.WeakKeyDictionary[Guard, OrderedDict[object, AgentRun]] = weakref.WeakKeyDictionary()
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    def of(self, guard: Guard, origin: Origin) -> AgentRun:
        outer = current_run.get()
        # A sub-agent's own session is a throwaway, or one that all its callers share: its caller's run is what counts.
        inherits = outer is not None and (outer.labels.named or _in_a_tool.get())
        key = (outer, origin.agent, None if inherits else origin.run)
        with self._lock:
            runs = self._by_guard.setdefault(guard, OrderedDict())
            run = runs[key] = runs.get(key) or _new_run(guard, origin, inherits=inherits)
            runs.move_to_end(key)
            if len(runs) > MOST_RUNS:
                runs.popitem(last=False)
        if origin.step is not None:
            run.step(f"step {origin.step}")
        return run


def _new_run(guard: Guard, origin: Origin, *, inherits: bool) -> AgentRun:
    run = AgentRun(guard.engine, origin.agent, None if inherits else origin.run)
    if not inherits:
        run.labels = replace(run.labels, named=origin.named)
    return run


def enter_tool(run: AgentRun) -> None:
    """In the tool's own context: the calls and sub-agents that it starts belong to `run`."""
    current_run.set(run)
    _in_a_tool.set(True)


runs = _Runs()
