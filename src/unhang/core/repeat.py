"""The repeat rule: what becomes of a call when earlier, equal ones are still open."""

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from math import inf

from msgspec import Struct
from msgspec.structs import replace

from unhang.core.record import Record
from unhang.core.status import Effect, Reason, Status

# An owner that we cannot see counts as dead this long after its grace, by when its last word should have come.
SILENCE_IS_DEATH = 5.0


class Action(Enum):
    """Where earlier calls disagree, the first of these wins."""

    REPLAY = auto()  # A call with its `call_id` has ended `ok`, so give it that result.
    HAND_OVER = auto()  # Give it the late result.
    JOIN = auto()
    ALREADY_DONE = auto()
    REFUSE = auto()
    VERIFY = auto()
    WAIT = auto()  # It runs in another process, whose caller may have left or died without the journal knowing yet.
    RUN_WITH_KEY = auto()  # The same key makes it safe.
    RUN_INSTEAD = auto()  # The earlier call did not happen, and this one takes its place.
    RUN = auto()  # It is no repeat.


RUNS = (Action.RUN, Action.RUN_INSTEAD, Action.RUN_WITH_KEY)
SERVED = (Action.REPLAY, Action.HAND_OVER, Action.JOIN, Action.ALREADY_DONE)  # The earlier call stands for this one.
WOULD_REFUSE = {
    **dict.fromkeys((Action.REPLAY, Action.HAND_OVER, Action.ALREADY_DONE), Reason.ALREADY_DONE),
    **dict.fromkeys((Action.JOIN, Action.REFUSE, Action.VERIFY), Reason.UNSAFE_REPEAT),
}


class Earlier(Struct, frozen=True):
    """An equal call, with what its record cannot say."""

    record: Record
    alive: bool | None  # Its owner. None if that cannot be seen.
    joinable: bool = False  # It runs in this process and has not been told to stop.
    value_at_hand: bool = False
    same_objects: bool | None = True  # Whether arguments that counted by their type are the very same, if known.
    elsewhere: bool = False  # Under another guard, as far as we can tell.
    is_near: bool = False  # It is not equal, but it asks for the same thing or has the same `call_id`.
    same_values: bool = True  # Every argument but `self` was compared by value.
    same_call_id: bool = False
    resolved_at: float | None = None
    is_orphan: bool = False  # Its run had no name and is over, and the new call comes from the same agent.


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
    replaces: tuple[Record, ...] = ()  # Calls that are closed when this one starts.
    completes: tuple[Record, ...] = ()  # Calls that are closed when this one has succeeded.


def rule(repeat: Repeat, earlier: Sequence[Earlier]) -> Ruling:
    judged = [(_judge(repeat, each), each) for each in earlier]
    action, deciding = min(judged, key=lambda pair: (pair[0].value, pair[1].is_near), default=(Action.RUN, None))
    if deciding is None or action is Action.RUN:
        return Ruling(Action.RUN)
    if action not in RUNS:
        return Ruling(action, deciding.record)
    replaces = [each.record for a, each in judged if a is Action.RUN_INSTEAD and each.record.status is not Status.OK]
    completes = [each.record for a, each in judged if a is Action.RUN_WITH_KEY and _is_same_run(repeat, each)]
    return Ruling(action, deciding.record, tuple(replaces), tuple(completes))


def _judge(repeat: Repeat, earlier: Earlier) -> Action:
    record = as_seen(earlier.record, repeat.now, earlier.alive)
    waited_for = record.status is Status.RUNNING and (record.deadline is None or repeat.now < record.deadline)
    if earlier.same_call_id and (action := _judge_replay(repeat, earlier, record, waited_for=waited_for)):
        return action
    same_run = _is_same_run(repeat, earlier)
    ours = same_run and not earlier.is_near and (earlier.same_objects is True or earlier.same_call_id)

    # Equal calls whose callers both wait are two calls. Not so if the first is itself a repeat: then this is one too.
    if waited_for and record.repeat_of is None:
        in_doubt = earlier.elsewhere and record.id not in repeat.trusts and repeat.effect is Effect.WRITE
        return Action.WAIT if in_doubt and not _has_same_key(record, repeat) else Action.RUN
    goes_on = record.goes_on and record.ended is None and not has_stopped(record, repeat.now, earlier.alive)
    never_lapses = waited_for or goes_on or earlier.joinable or earlier.same_call_id or (same_run and record.named_run)
    has_lapsed = repeat.now >= _held_since(earlier, record) + repeat.hold
    if has_lapsed and not never_lapses:
        return Action.RUN
    # Whoever has its key can fetch its result, so a key that we made stays with its own run and its own values.
    may_be_ours = same_run and not earlier.is_near and earlier.same_objects is None and earlier.same_values
    if (repeat.takes_key and record.key is not None and (ours or may_be_ours)) or _has_same_key(record, repeat):
        return Action.RUN_WITH_KEY
    if repeat.effect is not Effect.WRITE:
        return Action.RUN

    verified = repeat.verified.get(record.id)
    if record.status is Status.OK and ours:
        return Action.HAND_OVER if earlier.value_at_hand and not has_lapsed else Action.ALREADY_DONE
    if record.resolution == "done" and _failed_since_resolved(earlier, record):
        return Action.REFUSE
    if record.resolution == "done" or verified:
        return Action.ALREADY_DONE if same_run or earlier.is_orphan else Action.REFUSE
    if not record.open or (record.status is Status.OK and (earlier.is_near or not same_run)):
        return Action.REFUSE  # If it is closed, another repeat acted on it while this one asked `verify`.
    if record.status is Status.FAILED or (record.resolution == "not_done" and record.status is not Status.OK):
        return Action.RUN_INSTEAD
    if earlier.joinable:
        return Action.JOIN if ours else Action.REFUSE
    # `verify` is given the new call's arguments, so it can say nothing of a call that had others.
    if repeat.can_verify and record.id not in repeat.verified and not (waited_for or earlier.is_near):
        return Action.VERIFY
    return Action.RUN_INSTEAD if verified is False and has_stopped(record, repeat.now, earlier.alive) else Action.REFUSE


def _judge_replay(repeat: Repeat, earlier: Earlier, record: Record, *, waited_for: bool) -> Action | None:
    """None if it is still open and in doubt, so that the replay is a repeat like any other."""
    is_harmless = record.status is Status.UNKNOWN and not record.identity
    did_nothing = record.status in (Status.FAILED, Status.REFUSED) and not record.open and record.resolution != "done"
    if did_nothing or is_harmless or record.interim:
        return Action.RUN
    if earlier.is_near and record.resolution != "not_done" and record.status is not Status.FAILED:
        return Action.RUN if repeat.effect is Effect.READ else Action.REFUSE
    if record.status is Status.OK:  # The stored text of a read is worth less than reading again.
        return Action.REPLAY if earlier.value_at_hand or repeat.effect is not Effect.READ else Action.RUN
    if waited_for:
        return Action.JOIN if earlier.joinable else Action.WAIT
    if not record.open:
        is_done = record.resolution == "done" and not _failed_since_resolved(earlier, record)
        return Action.ALREADY_DONE if is_done else Action.REFUSE
    return None


def _is_same_run(repeat: Repeat, earlier: Earlier) -> bool:
    return earlier.same_call_id or earlier.record.run_key == repeat.run_key


def _failed_since_resolved(earlier: Earlier, record: Record) -> bool:
    return record.status is Status.FAILED and (earlier.resolved_at or inf) < (record.ended or 0.0)


def _has_same_key(record: Record, repeat: Repeat) -> bool:
    return record.key_digest is not None and record.key_digest == repeat.key_digest


def _held_since(earlier: Earlier, record: Record) -> float:
    since = (record.ended if record.late else record.left) or record.deadline or record.started
    return max(since, earlier.resolved_at or 0.0)


def has_stopped(record: Record, now: float, alive: bool | None) -> bool:
    """Whether "not done" can be believed. It never is while the tool is seen to run."""
    if record.status in (Status.OK, Status.FAILED) or alive is False:
        return True
    if record.stops_by is None:
        return False
    if record.ended is None and not record.runs_unseen:  # A live owner keeps moving `stops_by` while the tool runs.
        return alive is None and now >= record.stops_by + SILENCE_IS_DEATH
    return now >= record.stops_by


def as_seen(record: Record, now: float, alive: bool | None) -> Record:
    """A call whose owner died while it ran is `unknown`/`crashed`. Nobody was left to write that."""
    if record.status is not Status.RUNNING or alive:
        return record
    if alive is None and (record.stops_by is None or now < record.stops_by + SILENCE_IS_DEATH):
        return record
    left = min(now, record.deadline or now)
    blocks = record.open and bool(record.identity)
    return replace(record, status=Status.UNKNOWN, reason=Reason.CRASHED, left=left, open=blocks)
