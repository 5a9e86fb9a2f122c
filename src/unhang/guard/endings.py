"""What an exception from a tool proves about its call."""

from collections.abc import Sequence

from unhang.core.errors import Kind, Rule, classify
from unhang.core.outcome import CallRefused, OutcomeUnknown
from unhang.core.status import Reason, Status
from unhang.runners.work import Ending

# In the name of a framework's control-flow exception, these words say that it carries an error to the model.
_FAILURE = ("Retry", "Failed", "Tripwire")


def ending_for(error: BaseException, rules: Sequence[Rule]) -> Ending:
    if isinstance(error, OutcomeUnknown):  # From a nested call.
        reason = error.outcome.reason
        return Ending(Status.UNKNOWN, None, Reason.TOOL_TIMEOUT if reason is Reason.DEADLINE else reason, error)
    if _is_cut_short(error):
        return Ending(Status.UNKNOWN, None, Reason.DEADLINE, error)
    kind = classify(error, (*rules, (_is_cut_short, Kind.tool_timeout)))  # Also as a cause, or in a group.
    if kind in (Kind.tool_timeout, Kind.connection_lost):
        return Ending(Status.UNKNOWN, None, Reason(kind), error)
    if kind is Kind.control_flow:
        return _control_flow(error)
    return Ending(Status.FAILED, error=error, never_began=kind is Kind.never_began)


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
