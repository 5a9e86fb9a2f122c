"""The words for how a call ended."""

from enum import StrEnum


class Status(StrEnum):
    OK = "ok"
    FAILED = "failed"
    UNKNOWN = "unknown"
    REFUSED = "refused"
    RUNNING = "running"  # Only in the journal and in events, never in an outcome.


class Reason(StrEnum):
    # Why a call is unknown.
    DEADLINE = "deadline"
    CANCELLED = "cancelled"
    TOOL_TIMEOUT = "tool_timeout"
    CONNECTION_LOST = "connection_lost"
    CRASHED = "crashed"
    # Why a call was refused.
    UNSAFE_REPEAT = "unsafe_repeat"
    ALREADY_DONE = "already_done"
    OVERLOADED = "overloaded"
    BREAKER_OPEN = "breaker_open"
    JOURNAL_DOWN = "journal_down"
    NO_TIME_LEFT = "no_time_left"
    SERVER_DOWN = "server_down"
    LOOP = "loop"


class Effect(StrEnum):
    READ = "read"
    IDEMPOTENT = "idempotent"
    WRITE = "write"


# For the path that every call takes: in Python 3.11, reaching a member through its enum costs two function calls.
RUNNING, OK, UNKNOWN, REFUSED = Status.RUNNING, Status.OK, Status.UNKNOWN, Status.REFUSED
READ, WRITE = Effect.READ, Effect.WRITE

TIMEOUTS = frozenset({Reason.DEADLINE, Reason.TOOL_TIMEOUT})


def is_safe_to_retry(status: Status, reason: Reason | None, *, repeatable: bool) -> bool:
    """`repeatable`: the tool is a read, is idempotent or is keyed."""
    if status is Status.UNKNOWN:
        return repeatable
    if status is Status.REFUSED:
        return reason not in (Reason.UNSAFE_REPEAT, Reason.ALREADY_DONE, Reason.LOOP)
    return status is Status.FAILED
