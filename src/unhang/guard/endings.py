"""What the end of a tool proves about its call: the error that it raised, or the value that it returned."""

from collections.abc import Callable, Sequence
from typing import Any

from msgspec.structs import replace

from unhang.core.commands import ShellResult
from unhang.core.ending import Ending
from unhang.core.errors import IN_DOUBT, Kind, Rule, classify, is_vouched_for
from unhang.core.outcome import CallRefused, Outcome, OutcomeUnknown
from unhang.core.redaction import describe_error, describe_value, printable
from unhang.core.returned import doubt_about, doubt_from_below
from unhang.core.signs import DOUBTS
from unhang.core.status import OK, WRITE, Reason, Status
from unhang.guard.call import Execution
from unhang.runners.context import CallContext
from unhang.runners.function import GENERATORS
from unhang.runners.sends import sent_to
from unhang.system.background import log

# In the name of a framework's control-flow exception, these words say that it carries an error to the model.
_FAILURE = ("Retry", "Failed", "Tripwire")
_VERDICTS = (None, "failed", "tool_timeout", "connection_lost")


def ending_for(error: BaseException, rules: Sequence[Rule], context: CallContext) -> Ending:
    if isinstance(error, OutcomeUnknown):
        return Ending(Status.UNKNOWN, None, doubt_from_below(error.outcome), error)
    if _is_cut_short(error):
        return Ending(Status.UNKNOWN, None, Reason.DEADLINE, error)
    rules = (*rules, (_is_cut_short, Kind.tool_timeout))  # Also as a cause, or in a group.
    kind = classify(error, rules, sent_to(context))
    if kind in IN_DOUBT:
        return Ending(Status.UNKNOWN, None, Reason(kind), error)
    if kind is Kind.control_flow:
        return _control_flow(error)
    return Ending(Status.FAILED, error=error, never_began=kind is Kind.never_began)


def under_policy(ending: Ending, execution: Execution, rules: Sequence[Rule]) -> Ending:
    """Applies `judge` to a result, and `on_error` to an error."""
    if ending.interim:
        return ending
    policy, secrets = execution.policy, execution.request.secrets
    if ending.status is OK:
        if type(ending.value) in GENERATORS:  # Its caller gets it as a stream, and only that does the work.
            return replace(ending, interim=True)
        # Of a framework's or a server's result, the text is what the tool said. What a command prints says nothing.
        value = ending.value if ending.text is None or type(ending.value) is ShellResult else ending.text
        verdict = doubt_about(value) if policy.judge is None else _ask(policy.judge, value, secrets)
        if verdict is None:
            return ending
        status, reason = (Status.FAILED, None) if verdict == "failed" else (Status.UNKNOWN, Reason(verdict))
        return replace(ending, status=status, reason=reason, detail=f"It returned: {describe_value(value, secrets)}")
    is_open_to_doubt = ending.status is Status.FAILED and execution.record.effect is WRITE and not ending.never_began
    if execution.doubts and is_open_to_doubt and not ending.control_flow:  # It may have given up halfway.
        return replace(ending, status=Status.UNKNOWN, reason=Reason.TOOL_TIMEOUT)
    if policy.on_error == "unknown" and is_open_to_doubt and not (ending.error and is_vouched_for(ending.error, rules)):
        return replace(ending, status=Status.UNKNOWN, reason=Reason.CRASHED)
    return ending


def value_of(outcome: Outcome) -> Any:
    """What a function's caller gets. A value that was judged to be an error is still the function's to return."""
    if outcome.status is OK:
        return outcome.value
    is_doubted = outcome.status is Status.UNKNOWN and (outcome.value is not None or outcome.reason in DOUBTS.values())
    was_judged = outcome.error is None and (is_doubted or outcome.status is Status.FAILED)
    return outcome.value if was_judged else outcome.unwrap()


def _ask(judge: Callable[[Any], object], value: object, secrets: tuple[str, ...]) -> str | None:
    """A judge that fails is logged, and the default one speaks in its place."""
    try:
        if (verdict := judge(value)) not in _VERDICTS:
            raise ValueError(f'It must return "tool_timeout", "connection_lost", "failed" or None, not {verdict!r}.')
    except BaseException as error:
        log.error("A judge raised %s", printable(describe_error(error, secrets)))
        return doubt_about(value)
    return verdict


def _is_cut_short(error: BaseException) -> bool:
    """Our own deadline left no time for a nested call, so the tool may have stopped halfway."""
    return isinstance(error, CallRefused) and error.outcome.reason is Reason.NO_TIME_LEFT


def _control_flow(error: BaseException) -> Ending:
    name = type(error).__name__
    if isinstance(error, KeyboardInterrupt | GeneratorExit) or name == "CancelledError":
        return Ending(Status.UNKNOWN, None, Reason.CANCELLED, error, control_flow=True)
    if not isinstance(error, Exception) or any(word in name for word in _FAILURE):
        return Ending(Status.FAILED, error=error, control_flow=True)
    return Ending(Status.OK, error=error, control_flow=True, interim=True)  # A pause for approval, say.
