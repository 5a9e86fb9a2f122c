"""What a run does about its loops: `[loops] action`."""

import threading
from functools import partial
from typing import NamedTuple

from unhang.agents.calls import WaitingCall
from unhang.agents.digests import CallDigest, digest_call, held_by_lambda
from unhang.agents.loop_rules import Finding, finished, note_on
from unhang.agents.runs import Services
from unhang.agents.state import RunState
from unhang.core.ending import Ending
from unhang.core.outcome import Outcome
from unhang.core.status import Reason, Status

MODEL_TAKES = 0.25  # At least. A call that comes sooner after a result was not made in answer to it.


class _Asked(NamedTuple):
    """Noted before the tool runs, since it may change its arguments."""

    digest: CallDigest
    known: int  # How many results had come by then,
    turn_began: int  # and by the start of its turn.


class LoopActions:
    def __init__(self, services: Services, name: str | None) -> None:
        """With a `name`, it goes on where the last run of that name left off."""
        self._services = services
        self._action = services.config.loops.action
        self._repeats = services.runs.repeats_of(name)
        self._asked: dict[WaitingCall, _Asked] = {}
        self._turn_began = self._repeats.results
        self._turns_are_told = False
        self._is_parallel = False
        self._steps = 0
        self._last_thread, self._last_at = 0, 0.0

    def begin_turn(self, *, is_step: bool) -> None:
        """A step may be a model's turn, or a whole phase of the work."""
        self._turn_began = self._repeats.results
        self._steps += is_step
        self._turns_are_told |= not is_step

    def refusal(self, call: WaitingCall) -> Ending | None:
        if self._action == "off" or call.policy.polls:
            return None
        key_arg = call.policy.key_arg
        arguments = {name: value for name, value in call.arguments.items() if name != key_arg}
        asked = self._asked[call] = self._ask(call.tool, arguments or held_by_lambda(call.work.function))
        if self._action == "warn":
            return None
        with self._services.runs.lock:
            loop = self._repeats.continued_by(asked.digest, self._services.clock.monotonic())
        return Ending(Status.REFUSED, reason=Reason.LOOP, detail=loop.summary) if loop else None

    def note(self, call: WaitingCall, outcome: Outcome, ending: Ending | None, state: RunState) -> str | None:
        asked = self._asked.pop(call, None)
        if call.policy.polls:
            with self._services.runs.lock:
                self._repeats.polled()
        if asked is None or ending is None or not _counts(outcome, ending):
            return None
        value = outcome.value if ending.text is None else ending.text
        result = outcome.reason or (value if outcome.detail is None else (value, outcome.detail))
        return self._add(call.tool, asked, result, outcome.status is not Status.OK, state)

    def note_missing(self, tool: str, arguments: object, state: RunState) -> str | None:
        if self._action == "off":
            return None
        return self._add(tool, self._ask(tool, arguments), "no such tool", True, state)

    def _ask(self, tool: str, arguments: object) -> _Asked:
        thread, now = threading.get_ident(), self._services.clock.monotonic()
        # A script is as quick as one turn's calls are, but it stays on one thread and takes no steps.
        is_quick = now - self._last_at < MODEL_TAKES
        self._is_parallel = is_quick and (self._is_parallel or thread != self._last_thread)
        if not (self._turns_are_told or self._is_parallel or (is_quick and self._steps > 1)):
            self._turn_began = self._repeats.results
        self._last_thread, self._last_at = thread, now
        return _Asked(digest_call(tool, arguments), self._repeats.results, self._turn_began)

    def _add(self, tool: str, asked: _Asked, result: object, error: bool, state: RunState) -> str | None:
        self._last_at = now = self._services.clock.monotonic()
        seen = finished(tool, asked.digest, result, error, now)
        with self._services.runs.lock:
            loop = self._repeats.add(seen, asked.known, asked.turn_began)
            if loop and self._repeats.take_alert(now):
                self._services.in_background(partial(self._alert, state, loop))
        return note_on(loop) if loop else None

    def _alert(self, state: RunState, loop: Finding) -> None:
        from unhang.agents import text

        self._services.runs.alert(text.looping(state.record(), loop, refusing=self._action == "refuse"))


def _counts(outcome: Outcome, ending: Ending) -> bool:
    """A tool that gives no result is hanging, and has an alert of its own. Asking on after a firm no does count."""
    if outcome.status is Status.REFUSED:
        return outcome.reason is Reason.UNSAFE_REPEAT
    return outcome.status is not Status.UNKNOWN and not ending.interim
