"""What a tool can know and say about the call that it is serving."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import Any

from unhang.core.durations import Duration


class CallContext:
    """What `unhang.current()` gives. Outside a guarded call it is inert, so a tool also runs unguarded."""

    __slots__ = ("_sent_to",)

    _sent_to: set[tuple[str, int]]  # Unset until the call first uses a socket.

    @property
    def _origin(self) -> Any:
        """The run and step that the call belongs to, in a form that can be sent to a process worker."""
        return None

    @property
    def _is_live(self) -> bool:
        """Whether its tool still runs here. A task that it left behind, or a pool that it forked, may last longer."""
        return False

    @property
    def _execution(self) -> Any:
        """The guard's own object for it, if that is in this process and its tool still runs."""
        return None

    def _until_stop(self) -> float:
        """Seconds until the tool is told to stop. The calls that it makes end by then."""
        return self.remaining()

    @property
    def _secrets(self) -> tuple[str, ...]:
        """What the call hides. The calls that its tool makes hide that too."""
        return ()

    def _share_secrets(self, secrets: tuple[str, ...]) -> None:
        """Has it also hide those of a call that its tool makes, whose error or result may become its own."""

    def _unguarded(self, declaration: Any) -> Callable[..., Any] | None:
        """What to run, if this call was made for that very `@guard.tool` function, as an adapter's is. Given once."""
        return None

    @property
    def id(self) -> str | None:
        """The id of the call, as in its outcome and in the journal."""
        return None

    @property
    def key(self) -> str | None:
        """The idempotency key, for a tool with `key_arg`."""
        return None

    @property
    def cancelled(self) -> bool:
        """Whether the tool has been told to stop: its caller cancelled, or its budget and grace are over."""
        return False

    def remaining(self) -> float:
        """Seconds until the deadline: 0 once it has passed, and infinite if the budget is off."""
        return math.inf

    def on_cancel(self, fn: Callable[[], object]) -> None:
        """Has `fn` called, on another thread, when the tool is told to stop; soon, if it has been already."""

    def progress(self, note: str | None = None, partial: object = None) -> None:
        """Restarts the budget, up to `max_budget`. `partial` is what the caller gets if no result follows."""

    def paused(self, limit: Duration = "1h") -> AbstractContextManager[None]:
        """A block in which the clock stops. Leaving it raises `OutcomeUnknown` if the call was given up meanwhile."""
        return nullcontext()


_UNGUARDED = CallContext()
current_context: ContextVar[CallContext] = ContextVar("unhang_call", default=_UNGUARDED)


def current() -> CallContext:
    """The call that this code is running in."""
    return current_context.get()
