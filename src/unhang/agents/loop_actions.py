"""What a run does about its loops: `[loops] action`."""

from functools import partial

from msgspec.structs import replace

from unhang.agents.calls import WaitingCall
from unhang.agents.digests import CallDigest, digest_call, digest_result, held_by_lambda
from unhang.agents.loops import Loop
from unhang.agents.runs import Services
from unhang.agents.state import RunState
from unhang.core.outcome import Outcome
from unhang.core.redaction import redact_text
from unhang.core.status import Reason, Status
from unhang.runners.work import Ending

ONE_ALERT_FOR = 3600.0
ADVICE = "Repeating it will bring nothing new. Try something different, or tell the user what is in the way."


class LoopActions:
    def __init__(self, services: Services, name: str, *, shared: bool) -> None:
        """With `shared`, it goes on where the last run of this name left off."""
        self._services, self._name = services, name
        self._action = services.config.loops.action
        self._repeats = services.runs.repeats_of(name if shared else None)
        # Taken before the tool runs, since it may change its arguments; with how many results had come by then.
        self._digests: dict[WaitingCall, tuple[CallDigest, int]] = {}

    def refusal(self, call: WaitingCall) -> Ending | None:
        if self._action == "off" or call.policy.polls:
            return None
        key_arg = call.policy.key_arg
        arguments = {name: value for name, value in call.arguments.items() if name != key_arg}
        digest = digest_call(call.tool, arguments or held_by_lambda(call.work.function))
        self._digests[call] = digest, self._repeats.results
        if self._action == "warn":
            return None
        with self._services.runs.lock:
            loop = self._repeats.continued_by(digest)
        return Ending(Status.REFUSED, reason=Reason.LOOP, detail=loop.summary) if loop else None

    def note(self, call: WaitingCall, outcome: Outcome, ending: Ending | None, state: RunState) -> str | None:
        digest, known = self._digests.pop(call, (None, 0))
        if call.policy.polls:
            with self._services.runs.lock:
                self._repeats.polled()
        if digest is None or ending is None or not _counts(outcome, ending):
            return None
        value = outcome.value if ending.text is None else ending.text
        result = digest_result(outcome.reason or (value, outcome.detail))
        now = self._services.clock.monotonic()
        with self._services.runs.lock:
            unseen = self._repeats.results - known
            loop = self._repeats.add(call.tool, digest, result, outcome.status is not Status.OK, unseen)
            if loop is None:
                return None
            if now - self._repeats.alerted_at >= ONE_ALERT_FOR:
                self._repeats.alerted_at = now
                self._services.in_background(partial(self._alert, state, loop))
        return f"This looks like a loop: {redact_text(loop.summary)} {ADVICE}"

    def _alert(self, state: RunState, loop: Loop) -> None:
        from unhang.agents import text

        alert = text.looping(state.record(), loop, refusing=self._action == "refuse")
        self._services.runs.alert(replace(alert, once=f"loop:{self._name}", once_for=ONE_ALERT_FOR))


def _counts(outcome: Outcome, ending: Ending) -> bool:
    """A tool that gives no result is hanging, and has an alert of its own. Asking on after a firm no does count."""
    if outcome.status is Status.REFUSED:
        return outcome.reason is Reason.UNSAFE_REPEAT
    return outcome.status is not Status.UNKNOWN and not ending.interim
