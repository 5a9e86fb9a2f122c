"""The repeat rule for a host's calls. `core.repeat` rules; this finds the earlier copies, and what is known of them."""

import math
from typing import NamedTuple

from msgspec.structs import replace

from unhang.core import repeat
from unhang.core.record import Record
from unhang.core.status import Reason, Status
from unhang.hooks.actions import Action
from unhang.hooks.session import OpenCall, Session, Stage, other_sessions
from unhang.hooks.settling import give_up_on, note_process_ended
from unhang.journal import Store
from unhang.system.owner import is_alive, local_pid


class Block(NamedTuple):
    earlier: Record
    pid: int | None  # If it is seen to run.
    is_done: bool  # A person has said so.


def find_blocks(store: Store, session: Session, actions: list[Action], now: float, hold: float) -> list[Block]:
    """The earlier calls that stand in the way of one with these actions. Those that a person has settled are closed."""
    blocks = []
    for theirs in [session, *other_sessions(store, session)]:
        for call in reversed(list(theirs.calls)):
            is_copy = any(action.repeats(earlier) for action in actions for earlier in call.actions)
            record = _as_it_stands(store, theirs, call, now, is_ours=theirs is session) if is_copy else None
            if record is None or not record.open:
                continue
            pid = local_pid(call.process) if call.process and call.is_seen_running else None
            # No other session needs keeping from a result here, so all are one run to the rule.
            again = repeat.Repeat(now, math.inf if pid else hold, run_key=record.run_key)
            ruling = repeat.rule(again, [repeat.Earlier(record, alive=None)])
            if ruling.action is repeat.Action.RUN_INSTEAD or ruling.action is repeat.Action.ALREADY_DONE:
                store.lift(record.id)
            if ruling.action not in (repeat.Action.RUN, repeat.Action.RUN_INSTEAD):
                blocks.append(Block(record, pid, ruling.action is repeat.Action.ALREADY_DONE))
    return blocks


def _as_it_stands(store: Store, session: Session, call: OpenCall, now: float, *, is_ours: bool) -> Record | None:
    """A copy that the host has said nothing about is as good as unknown, unless it never ran."""
    session.look_for_process(call, now)
    if call.stage is Stage.AWAITED and is_alive(session.run.owner) is not False:
        if session.never_ran(call) and (is_ours or call.asked):
            return None  # Or it is about to: one turn may ask for the same thing twice.
        if is_ours:
            give_up_on(store, session, call, now)
    elif call.stage is Stage.BACKGROUND and call.process and not call.is_seen_running:
        note_process_ended(store, session, call, now)
    record = store.call(call.id)
    if record and record.status is Status.RUNNING:
        return replace(record, status=Status.UNKNOWN, reason=Reason.CANCELLED, left=record.started)
    return record
