"""What the guard runs. A function, a command and an MCP request differ only in their `Work`."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

from unhang.core.ending import Ending
from unhang.core.redaction import redact_arguments
from unhang.core.targets import Target
from unhang.runners.context import CallContext


class Work:
    """One tool call, ready to run. With retries, the same work is run again, perhaps while an earlier try hangs.

    A subclass sets `style` and writes the one method that goes with it.
    """

    # "blocking": `run`, on a worker thread. "async": `arun`, as a task. "callback": `start`.
    style: Literal["blocking", "async", "callback"] = "blocking"
    # By name. They make the identity of the call, and are shown redacted.
    arguments: Mapping[str, Any]
    # Makes the copy of them that is shown, and finds their secrets.
    redact = staticmethod(redact_arguments)
    # What makes the identity in their place, where that differs. It is only ever hashed.
    as_sent: Mapping[str, Any] | None = None
    # Added to the policy's scope, and no config overrides it: the server, say.
    scope = ""
    # The names that `arguments` can hold, where known: a policy that names another one is a mistake.
    parameters: frozenset[str] | None = None
    # Its policy may be meant for other tools too, so an `identity` holds if any one of its names fits.
    shares_identity = False
    # The Python function behind it, if any. Two closures of one function may be two different calls.
    function: Callable[..., Any] | None = None
    # Objects that are no arguments, and yet must be the very same for a result to be handed to a repeat.
    bound_to: tuple[object, ...] = ()
    # If set, only calls with the same one are told of its late result.
    private_to = ""
    # The `@guard.tool` declaration of a function that this work will call, which then runs without a second guard.
    covers: Any = None
    # A person has allowed it, whatever it repeats, so the repeat rule does not hold it back.
    continues = False
    # Names this delivery of the call, where a framework may deliver it again. The policy's `call_id` comes first.
    call_id: str | None = None
    # Its outcome may be lost on the way to its caller. No block is then lifted until `Submitted.heard` is called.
    may_go_unheard = False
    # The grace where the policy sets none. None leaves it to the effect.
    default_grace: float | None = None
    # Whether `isolation` may move async work off its caller's event loop.
    movable = False
    # Whether diagnosis looks at it. Not if all there is to see is our own wait for a remote reply.
    is_sampled = True
    # Whether it really ends when told to stop, so that an exiting program should wait a moment for that.
    killable = False
    # Whether its `Ending` shows when it has stopped. Not so for a request that a server may drop without a word.
    is_seen_to_run = True
    # Where above 0, progress after the deadline restarts the grace, until this many seconds after the start.
    grace_follows_progress = 0.0

    def run(self, context: CallContext) -> Ending:
        raise NotImplementedError

    async def arun(self, context: CallContext) -> Ending:
        """Its task is cancelled when the tool is told to stop."""
        raise NotImplementedError

    def start(self, context: CallContext, finish: Callable[[Ending], None]) -> None:
        """Sets the work going without waiting. `finish` is called from any thread; only the first call counts.

        It must be called in the end, also after a cancel. It writes to the journal, which can take a moment.
        """
        raise NotImplementedError

    def is_placeholder(self, name: str) -> bool:
        """Whether that argument holds only a default that stands for "not given"."""
        return False

    def set_argument(self, name: str, value: str) -> None:
        """Passes the tool the idempotency key that the guard made."""
        self.arguments = {**self.arguments, name: value}

    def target(self) -> Target | None:
        """What diagnosis looks at, where that is not the thread or task that runs this. Must not wait."""
        return None

    def partial(self) -> Any:
        """What there is to show when the caller leaves without a result. Must not wait."""
        return None

    def nearly_due(self) -> None:
        """Called once, with the first sample: the moment to probe a server. Must not wait."""

    def covered(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        """What runs in place of the function that `covers` declares."""
        return fn

    def joined_by(self, repeat: "Work") -> None:
        """A repeat now waits for this work, and its own will not run. Must not wait."""

    def withdraw(self) -> Ending | None:
        """Asked when the caller leaves. A `refused` ending says that the work has not begun and now never will."""
        return None

    def overdue_detail(self) -> str | None:
        """A sentence to go with a missed deadline, such as what that probe found. Must not wait."""
        return None
