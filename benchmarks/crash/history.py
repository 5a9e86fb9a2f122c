"""What clients ask for, and all that is written down about a run. Moments are by time.monotonic()."""

from collections import defaultdict
from typing import Literal

from msgspec import Struct

BUDGET, GRACE = 0.3, 0.6
# The ledger turns away an older request, so that none lands once the guard must take it to have stopped.
VALID_IN_A_SERVER = GRACE - 0.05  # A proxy cannot see its server's work, and believes "not done" after the grace.
VALID_IN_A_PROGRAM = 5.0  # One on another host counts as dead 5 s after the grace.
GIVE_UP = 90.0  # How long a client tries to get one operation done.

# What a worker can be told to do wrong, to see the checker fail.
SABOTAGES = (
    "no-call-id",  # It drops the ids of its tasks.
    "hidden-work",  # A slow write goes on in a thread that the guard cannot see.
    "mute-errors",  # The error for a lost commit reply says nothing of the connection.
)

Tool = Literal["plain", "verified", "guard_keyed", "client_keyed"]


class Fate(Struct, frozen=True, omit_defaults=True):
    """What happens to one write on its way to the ledger and back."""

    before: float = 0.0  # The tool takes this long to send it.
    arrives: bool = True
    reply: Literal["receipt", "rejection", "reset", "lost commit", "none"] = "receipt"
    after: float = 0.0  # The reply takes this long. If there is none, the tool waits this long for it.


class Cancel(Struct, frozen=True):
    after: float
    aimed: bool = False  # Count from the moment at which the tool ends, not from the start of the call.


class Call(Struct, frozen=True, omit_defaults=True):
    number: int
    operation: int  # The one thing that a client wants done. All its calls have the same identity.
    tool: Tool = "plain"
    fate: Fate = Fate()
    expires: float = 0.0
    style: Literal["sync", "task", "thread"] = "task"
    named_run: bool = False
    cancel: Cancel | None = None
    has_id: bool = False  # It is a delivery of a task, whose id it passes as `call_id`.

    def arguments(self):
        """The call's number ties a record in the journal to an arrival at the ledger."""
        fate = [self.fate.before, self.fate.arrives, self.fate.reply, self.fate.after]
        key = {"once": f"operation-{self.operation}"} if self.tool == "client_keyed" else {}
        return {"operation": self.operation, "call": self.number, "fate": fate, "expires": self.expires, **key}


class Answer(Struct, frozen=True, omit_defaults=True):
    """What a caller was told. Besides the four statuses there are `cancelled`, `killed`, `hung` and `raised`."""

    status: str
    reason: str | None = None
    id: str | None = None
    receipt: int | None = None
    began: float = 0.0
    ended: float = 0.0

    @property
    def done(self):
        return self.status == "ok" or self.reason == "already_done"

    @property
    def invites_repeat(self):
        """Whether a hasty client would repeat the call on the spot."""
        return self.status in ("unknown", "cancelled", "failed")


class Arrival(Struct, frozen=True):
    """A write that reached the ledger. It has a receipt if it took effect."""

    operation: int
    call: int
    receipt: int | None


class Attempt(Struct, frozen=True):
    call: Call
    answer: Answer
    node: str = ""
    paused: float = 0.0  # How much of its time its process spent stopped.

    @property
    def lateness(self):
        return self.answer.ended - self.answer.began - self.paused - BUDGET


class History(Struct):
    attempts: list[Attempt] = []
    arrivals: list[Arrival] = []
    records: list[tuple[int, str]] = []  # The journal: the number of a call, and its status.
    unfinished: list[int] = []  # Operations that their clients gave up on.

    def statuses(self):
        statuses = defaultdict(list)
        for call, status in self.records:
            statuses[call].append(status)
        return statuses

    @property
    def effects(self):
        return [arrival for arrival in self.arrivals if arrival.receipt is not None]
