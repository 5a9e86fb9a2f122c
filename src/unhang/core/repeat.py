"""The repeat rule: what becomes of a call when earlier, equal ones are still open."""

from collections.abc import Mapping, Sequence
from enum import Enum, auto

from msgspec import Struct
from msgspec.structs import replace

from unhang.core.record import Record
from unhang.core.status import Effect, Reason, Status

# An owner that we cannot see counts as dead this long after its grace, by when its last word should have come.
SILENCE_IS_DEATH = 5.0


class Action(Enum):
    """Where earlier calls disagree, the first of these wins."""

    HAND_OVER = auto()  # Give it the late result.
    JOIN = auto()
    ALREADY_DONE = auto()
    REFUSE = auto()
    REFUSE_ONCE = auto()
    VERIFY = auto()
    WAIT = auto()  # It runs in another process, whose caller may have left or died without the journal knowing yet.
    RUN_WITH_KEY = auto()  # The same key makes it safe.
    RUN_INSTEAD = auto()  # The earlier call did not happen, and this one takes its place.
    RUN = auto()  # It is no repeat.


RUNS = (Action.RUN, Action.RUN_INSTEAD, Action.RUN_WITH_KEY)


class Earlier(Struct, frozen=True):
    """An equal call, with what its record cannot say."""

    record: Record
    alive: bool | None  # Its owner. None if that cannot be seen.
    joinable: bool = False  # It runs in this process and has not been told to stop.
    value_at_hand: bool = False
    same_objects: bool | None = True  # Whether arguments that counted by their type are the very same, if known.
    elsewhere: bool = False  # Under another guard, as far as we can tell.


class Repeat(Struct, frozen=True):
    """The new call."""

    now: float
    hold: float
    run_key: str = ""
    effect: Effect = Effect.WRITE
    key_digest: str | None = None  # Of the key that it was given.
    takes_key: bool = False  # It was given none, so the guard may pass an earlier one.
    can_verify: bool = False
    verified: Mapping[str, bool | None] = {}  # What `verify` said, by the id of the earlier call.
    trusts: frozenset[str] = frozenset()  # Calls elsewhere whose callers are taken to be waiting, as their records say.


class Ruling(Struct, frozen=True):
    action: Action
    earlier: Record | None = None  # The call that decided it.
    replaces: tuple[str, ...] = ()  # Calls that are closed when this one starts.
    completes: tuple[str, ...] = ()  # Calls that are closed when this one has succeeded.


def rule(repeat: Repeat, earlier: Sequence[Earlier]) -> Ruling:
    judged = [(_judge(repeat, each), each.record) for each in earlier]
    action, record = min(judged, key=lambda pair: pair[0].value, default=(Action.RUN, None))
    if action is Action.RUN:
        return Ruling(Action.RUN)
    replaces = [r.id for a, r in judged if a is Action.RUN_INSTEAD and r.status is not Status.OK]
    completes = [r.id for a, r in judged if a is Action.RUN_WITH_KEY and r.run_key == repeat.run_key]
    return Ruling(action, record, tuple(replaces), tuple(completes))


def _judge(repeat: Repeat, earlier: Earlier) -> Action:
    record = as_seen(earlier.record, repeat.now, earlier.alive)
    same_run = record.run_key == repeat.run_key
    ours = same_run and earlier.same_objects is True
    verified = repeat.verified.get(record.id)
    waited_for = record.status is Status.RUNNING and (record.deadline is None or repeat.now < record.deadline)

    # Equal calls whose callers both wait are two calls. Not so if the first is itself a repeat: then this is one too.
    if waited_for and record.repeat_of is None:
        in_doubt = earlier.elsewhere and record.id not in repeat.trusts and repeat.effect is Effect.WRITE
        return Action.WAIT if in_doubt and not _has_same_key(record, repeat) else Action.RUN
    if not (waited_for or earlier.joinable or (same_run and record.named_run)) and _has_lapsed(record, repeat):
        return Action.RUN
    # Whoever has its key can fetch its result, so a key that we made stays with its own run.
    inherits_key = repeat.takes_key and record.key is not None and same_run and earlier.same_objects is not False
    if inherits_key or _has_same_key(record, repeat):
        return Action.RUN_WITH_KEY
    if repeat.effect is not Effect.WRITE:
        return Action.RUN

    if record.status is Status.OK and ours:
        return Action.HAND_OVER if earlier.value_at_hand and not _has_lapsed(record, repeat) else Action.ALREADY_DONE
    if record.resolution == "done" or verified:
        return Action.ALREADY_DONE if same_run else Action.REFUSE
    if not record.open or (record.status is Status.OK and not same_run):
        return Action.REFUSE  # If it is closed, another repeat acted on it while this one asked `verify`.
    if record.status is Status.FAILED or (record.resolution == "not_done" and record.status is not Status.OK):
        return Action.RUN_INSTEAD
    if earlier.joinable:
        return Action.JOIN if ours else Action.REFUSE
    if repeat.can_verify and record.id not in repeat.verified and not waited_for:
        return Action.VERIFY
    if verified is False and has_stopped(record, repeat.now, earlier.alive):
        return Action.RUN_INSTEAD
    return Action.REFUSE_ONCE if record.blocks_once and same_run else Action.REFUSE


def _has_same_key(record: Record, repeat: Repeat) -> bool:
    return record.key_digest is not None and record.key_digest == repeat.key_digest


def _has_lapsed(record: Record, repeat: Repeat) -> bool:
    since = record.ended if record.late else record.left
    return repeat.now >= (since or record.deadline or record.started) + repeat.hold


def has_stopped(record: Record, now: float, alive: bool | None) -> bool:
    """Whether "not done" can be believed: the tool has answered, its owner is dead, or its grace is over."""
    has_answered = record.status in (Status.OK, Status.FAILED)
    return has_answered or alive is False or (record.stops_by is not None and now >= record.stops_by)


def as_seen(record: Record, now: float, alive: bool | None) -> Record:
    """A call whose owner died while it ran is `unknown`/`crashed`. Nobody was left to write that."""
    if record.status is not Status.RUNNING or alive:
        return record
    if alive is None and (record.stops_by is None or now < record.stops_by + SILENCE_IS_DEATH):
        return record
    left = min(now, record.deadline or now)
    blocks = record.open and bool(record.identity)
    return replace(record, status=Status.UNKNOWN, reason=Reason.CRASHED, left=left, open=blocks)
