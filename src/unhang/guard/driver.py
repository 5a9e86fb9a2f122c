"""Sends events to the lifecycle's machines under one lock, and carries out their effects.

Under the lock we only change tables and append to queues, which keeps records and events in order. Whatever waits, or
runs code that is not ours, comes after it.
"""

import threading
import time
from collections.abc import Callable
from functools import partial
from itertools import count
from math import inf
from typing import Any

from msgspec.structs import replace

from unhang.core.ending import Ending
from unhang.core.events import EventKind
from unhang.core.lifecycle.effects import EffectName, Effects, Now
from unhang.core.limits import Limits
from unhang.core.outcome import Outcome
from unhang.core.record import Record
from unhang.core.redaction import describe_error, describe_value, redact_text
from unhang.core.status import TIMEOUTS, UNKNOWN, Status
from unhang.core.targets import Target
from unhang.guard.aftermath import Aftermath
from unhang.guard.call import Call, Execution, new_execution
from unhang.guard.listeners import Listeners
from unhang.guard.tools import Tools, partial_of, parting
from unhang.journal.recorder import Recorder
from unhang.runners.watchdog import Timers, watchdog
from unhang.runners.work import Work
from unhang.system.background import BackgroundJobs, logging_faults
from unhang.system.clock import Clock
from unhang.system.forks import reset_after_fork
from unhang.system.workers import workers

MOST_KEPT = 1000  # Late results that wait for a repeat. The oldest one's is then `already_done`, with its text.

Steps = list[tuple[Callable[[Any], object], Any]]  # The effects that come after the lock, each with its subject.
_numbers = count()
_EVENTS: dict[Status, EventKind] = {
    Status.OK: "ok",
    Status.FAILED: "failed",
    Status.UNKNOWN: "unknown",
    Status.REFUSED: "refused",
}


class Driver:
    """Any thread may send any event. `admit` gets each retry, and `follow_up` each record that may need an alert."""

    def __init__(
        self,
        recorder: Recorder,
        clock: Clock,
        admit: Callable[[Execution], object],
        follow_up: Callable[[Record], object],
        timers: Timers = watchdog,
        tick: Callable[[], float] = time.monotonic,
    ) -> None:
        self.number = next(_numbers)
        self.recorder, self.journal = recorder, recorder.journal
        self.listeners, self.jobs = Listeners(), BackgroundJobs()
        self.tools = Tools(self.jobs, self.send)
        self._clock, self._tick, self._timers = clock, tick, timers
        self._date, self._guesses_time = self.journal.now, self.journal.guesses_time
        self._admit, self._follow_up = admit, follow_up
        self._under_lock: dict[EffectName, Callable[[Any], object]] = {
            "started": self._started,
            "abandoned": self._abandoned,
            "ended": self._ended,
            "ended_alone": partial(self._ended, has_callers=False),
            "announce": self._announce,
            "replayed": lambda execution: self.listeners.publish("replayed", execution.record),
            "joined": lambda call: self.listeners.publish("joined", call.execution.record),
            "save": lambda execution: recorder.save_later(execution.record),
            "keep": self._keep,
            "forget": lambda execution: self.kept.pop(execution.id, None),
            "timer": lambda machine: timers.watch(machine) if machine.due < inf else timers.forget(machine),
        }
        self._after_lock: dict[EffectName, Callable[[Any], object]] = {
            "commit": lambda execution: recorder.save(execution.record),
            "stop": self.tools.stop,
            "cut": self.tools.cut,
            "sample": self.tools.sample,
            "part": self._part,
            "retry": self._retry,
            "wake": self._wake,
            "finish": self._finish,
            "unblock": self._unblock,
        }
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self.lock = threading.RLock()
        self.limits = Limits()
        self.running: dict[str, Execution] = {}
        self.kept: dict[str, Execution] = {}
        self.aftermath = Aftermath()

    def now(self) -> Now:
        return Now(self._tick(), self._date())

    def at_hand(self) -> list[Execution]:
        with self.lock:
            return [*self.running.values(), *self.kept.values()]

    def send(self, execution: Execution, event: Callable[..., Effects], *args: object) -> None:
        """`event` is a method of that execution, or of a call that waits for it."""
        for step, subject in self._apply(execution, event, *args):
            step(subject)

    def _apply(self, execution: Execution, event: Callable[..., Effects], *args: object) -> Steps:
        steps = []
        with self.lock:
            if self._guesses_time:
                execution.record = self.journal.corrected(execution.record)
            for name, subject in event(*args, Now(self._tick(), self._date())):
                if effect := self._under_lock.get(name):
                    effect(subject)
                else:
                    steps.append((self._after_lock[name], subject))
        return steps

    # Events that take more than `send`

    def begin(self, call: Call) -> None:
        if call.parent is not None:
            call.parent.children[call] = None
        self._timers.watch(call)

    def timer(self, machine: Call | Execution) -> None:
        self.send(machine.execution if isinstance(machine, Call) else machine, machine.timer)

    def over_limit(self, execution: Execution) -> Ending | None:
        return self.limits.refusal(execution.request.place, execution.policy, self._clock.monotonic())

    def start(self, execution: Execution, target: Target | None) -> bool:
        """Whether the tool may run. If not, its caller has been answered."""
        with self.lock:
            refusal = self.over_limit(execution) if self.limits.abandoned or execution.policy.breaker else None
            steps = self._apply(execution, execution.object_to, refusal) if refusal else []
            steps += self._apply(execution, execution.start)
            if has_started := execution.state == "running":
                execution.target = target
        for step, subject in steps:
            step(subject)
        return has_started

    def refuse(self, execution: Execution, ending: Ending, unblocks: tuple[str, ...] = ()) -> None:
        self.send(execution, execution.refuse, _redacted(ending, execution), unblocks)

    def object_to(self, execution: Execution, ending: Ending) -> None:
        self.send(execution, execution.object_to, _redacted(ending, execution))

    def serve_from(self, earlier: Execution, call: Call) -> None:
        """If the earlier one has moved on meanwhile, the call is left as it was."""
        if call.request.call_id is not None:
            self.keep_result_of(earlier.id)
        self.send(earlier, call.served_by, earlier)
        if call.execution is earlier:
            logging_faults(earlier.request.work.joined_by, call.work)

    def keep_result_of(self, call_id: str) -> None:
        """It may be asked for again after its block has gone."""
        with self.lock:
            if execution := self.running.get(call_id) or self.kept.get(call_id):
                execution.is_wanted_again = True
                self.aftermath.keep_result(execution)

    def replay(self, earlier: Record, call: Call) -> None:
        self.send(call.execution, call.replayed, earlier, self.aftermath.results.get(earlier.id))

    def end(self, execution: Execution, ending: Ending) -> None:
        if last_step := self.end_but_for_last_step(execution, ending):
            last_step()

    def end_but_for_last_step(self, execution: Execution, ending: Ending) -> Callable[[], object] | None:
        """That step wakes the caller. A worker takes it once it is idle, so that the caller's next call finds it."""
        result, error = _describe(ending, execution.request.secrets)
        partial_result = partial_of(execution) if ending.status is UNKNOWN else None
        steps = self._apply(execution, execution.end, ending, result, error, partial_result)
        if not steps:
            return None
        last, its_subject = steps.pop()
        for step, subject in steps:
            step(subject)
        return partial(last, its_subject)

    def cancel(self, call: Call) -> None:
        call.forgo_retries()
        self._withdraw(call)
        self.send(call.execution, call.cancelled, parting(call, timed_out=False), True)

    def walk_away(self, call: Call, *, stops_tool: bool = True) -> None:
        call.forgo_retries()
        call.wake.clear()
        self._withdraw(call)
        self.send(call.execution, call.walked_away, parting(call, timed_out=False), stops_tool)

    def time_out(self, call: Call) -> None:
        call.forgo_retries()
        call.wake.clear()
        self._withdraw(call)
        self.send(call.execution, call.timed_out, parting(call, timed_out=True))
        self.walk_away(call, stops_tool=False)

    def take(self, call: Call) -> Outcome | None:
        """None if its caller has walked away."""
        if not self._apply(call.execution, call.take):
            return None
        outcome = self._finish(call, is_taken=True)
        if call.unblocks and not call.work.may_go_unheard:
            # A pause for approval completes nothing: the approved call still needs the earlier one's key.
            is_paused = call.ending is not None and call.ending.interim and not outcome.late
            if not is_paused:
                self.send(call.execution, call.heard)
        return outcome

    # Effects, under the lock

    def _started(self, execution: Execution) -> None:
        self.running[execution.id] = execution
        self.listeners.publish("started", execution.record)
        if execution.record.would_refuse:
            self.listeners.publish("would_refuse", execution.record)
        if breaker := execution.policy.breaker:
            self.limits.started(execution.request.place, breaker, execution.policy.budget, self._clock.monotonic())

    def _abandoned(self, execution: Execution) -> None:
        self.limits.abandoned[execution.request.place] += 1

    def _ended(self, execution: Execution, has_callers: bool = True) -> None:
        self.running.pop(execution.id, None)
        if not execution.is_late or execution.policy.mode == "observe":
            execution.request.tools_variables = execution.variables
        execution.target, execution.interrupt, execution.on_cancel, execution.variables = None, None, (), None
        if execution.is_late or execution.record.call_key or execution.is_wanted_again:
            self.aftermath.keep_result(execution)
        if execution.is_late:
            self.limits.release(execution.request.place)
            self.aftermath.ended_late(execution, is_told=has_callers)
        if has_callers:
            self._announce(execution)
        elif execution.record.late:
            self.listeners.publish("late", execution.record)
            if execution.record.identity:
                self._follow_up(execution.record)

    def _announce(self, execution: Execution) -> None:
        record = execution.record
        self.listeners.publish("late" if record.late else _EVENTS[record.status], record)
        if execution.policy.background and execution.is_a_job:
            if record.open:
                self._follow_up(replace(record, reason=None))  # It has not timed out, but it may be left unknown.
            return
        if breaker := execution.policy.breaker:
            self.limits.count(execution.request.place, breaker, record.status, record.reason, self._clock.monotonic())
        if record.reason in TIMEOUTS or (record.open and record.identity):
            self._follow_up(record)

    def _keep(self, execution: Execution) -> None:
        self.kept[execution.id] = execution
        if len(self.kept) > MOST_KEPT:
            oldest = next(iter(self.kept.values()))
            self._apply(oldest, oldest.drop)

    # Effects, after the lock

    def _part(self, call: Call) -> None:
        def part() -> None:
            if call.policy.mode != "observe":
                self._withdraw(call)
            self.send(call.execution, call.time_is_up, parting(call, timed_out=True))

        # Work that can be withdrawn takes a lock of its own for that, and the watchdog must not wait.
        if type(call.execution.request.work).withdraw is Work.withdraw or not workers.submit(part):
            part()

    def _withdraw(self, call: Call) -> None:
        execution = call.execution
        is_last_caller = execution.state == "running" and execution.calls == (call,)
        if is_last_caller and (ending := logging_faults(execution.request.work.withdraw)):
            self.end(execution, ending)

    def _retry(self, call: Call) -> None:
        execution = new_execution(self, call.request, call.budget, call.parent, self.now())
        self.send(execution, call.retry, execution)
        if call.execution is execution:
            self._admit(execution)

    def _wake(self, call: Call) -> None:
        self._timers.forget(call)
        try:
            wake = call.wake.pop()
        except IndexError:
            return  # The thread that ended the tool and the watchdog may both come here, and the other was first.
        wake()

    def _finish(self, call: Call, *, is_taken: bool = False) -> Outcome:
        outcome, run = call.outcome, call.request.run
        assert outcome is not None
        if call.parent is not None:
            call.parent.children.pop(call, None)
            call.parent.note_nested(outcome)
        if call.sampler is not None:
            call.sampler.drop()
        if run and (note := run.after_call(call, outcome, call.ending)) and call.policy.mode != "observe":
            outcome = replace(outcome, note=note)
        if is_taken and self.aftermath.untold and call.parent is None and call.policy.mode != "observe":
            self.aftermath.told(outcome.id)
            if news := self.aftermath.news_for(call.request.audience, but_not=outcome.repeat_of):
                outcome = replace(outcome, note=" ".join(filter(None, (outcome.note, news))))
        for finish in call.finishers:
            logging_faults(finish, outcome)
        return outcome

    def _unblock(self, call: Call) -> None:
        for call_id in call.unblocks:
            self.unblock(call_id)

    def unblock(self, call_id: str) -> None:
        self.recorder.lift_later(call_id)
        self.aftermath.told(call_id)
        if execution := self.kept.get(call_id):
            self.send(execution, execution.drop)


def _redacted(ending: Ending, execution: Execution) -> Ending:
    return replace(ending, detail=ending.detail and redact_text(ending.detail, secrets=execution.request.secrets))


def _describe(ending: Ending, secrets: tuple[str, ...]) -> tuple[str | None, str | None]:
    """The result and the error, as the journal keeps them."""
    value = ending.value if ending.text is None else ending.text
    result = None if value is None else describe_value(value, secrets)
    if ending.detail is not None:
        return result, redact_text(ending.detail, secrets=secrets)
    return result, None if ending.error is None else describe_error(ending.error, secrets)
