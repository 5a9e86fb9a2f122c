"""Gives each call its run, from what the framework knows. A late result goes only to the run that started the call."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import lru_cache, partial
from typing import NamedTuple, TypeVar
from urllib.parse import quote

from msgspec.structs import replace

from unhang.agents.run import AgentRun, current_run, enclosing_labels
from unhang.guard import Guard
from unhang.guard.engine import Engine
from unhang.integrations._below import guard_above

T = TypeVar("T")

# No framework says when a conversation is over. A run that is forgotten loses only its memory of loops.
MOST_RUNS = 1000

_runs: weakref.WeakKeyDictionary[Guard, Callable[..., "AdapterRun"]] = weakref.WeakKeyDictionary()
_in_a_tool: ContextVar[bool] = ContextVar("unhang_in_a_tool", default=False)


class Origin(NamedTuple):
    agent: str
    run: str
    step: int | None
    named: bool  # `run` is the id of a thread or session, and not one that we made up.
    invocation: object = None  # With `step`, which starts again in each, it tells one turn of the model from the next.
    delivery: tuple[str, ...] = ()  # Names this call, where the framework may deliver it again.


class AdapterRun(AgentRun):
    _turn: object = None

    def reach(self, origin: Origin) -> None:
        """The calls of one turn all come here, and the first begins it."""
        if origin.step is not None and self._turn != (turn := (origin.invocation, origin.step)):
            self._turn = turn
            self.step(f"step {origin.step}")
            self.begin_turn()

    def interrupt(self) -> None:
        """Cancels the calls that wait now. Unlike `cancel` it refuses no later one: the conversation may go on."""
        for call in list(self._calls):
            call.cancel()


def run_of(guard: Guard, origin: Origin) -> AdapterRun:
    outer, labels = current_run.get(), enclosing_labels()
    in_a_tool = outer is None or _in_a_tool.get()  # With labels and no run, that tool is in a process worker.
    # A sub-agent's own session is a throwaway, or one that all its callers share: its caller's run is what counts.
    inherits = labels is not None and (labels.named or in_a_tool)
    kept = _runs.get(guard) or _runs.setdefault(guard, lru_cache(MOST_RUNS)(partial(_new_run, guard.engine)))
    run = kept(outer or labels, origin.agent, None if inherits else origin.run, origin.named)
    run.reach(origin)
    return run


def _new_run(engine: Engine, _within: object, agent: str, own_id: str | None, named: bool) -> AdapterRun:
    run = AdapterRun(engine, agent, own_id)
    if own_id is not None:
        run.labels = replace(run.labels, named=named)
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
