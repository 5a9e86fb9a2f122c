"""What an exception, with all its causes, proves about a call."""

import sys
from collections.abc import Callable, Collection, Sequence
from enum import StrEnum
from traceback import walk_stack

from unhang.core.evidence import firm_sign, lineage_of, quoted_by, weak_sign, wrapped_by
from unhang.core.retried import Peer, follows_a_sent_try
from unhang.core.signs import DOUBTS, Sign


class Kind(StrEnum):
    failed = "failed"
    tool_timeout = "tool_timeout"
    connection_lost = "connection_lost"
    never_began = "never_began"
    control_flow = "control_flow"


class NotDone(Exception):
    """Raise it from a tool that knows that it has done nothing. The call is `failed`, whatever led to it."""


Rule = tuple[type[BaseException] | Callable[[BaseException], bool], Kind]

IN_DOUBT = (Kind.tool_timeout, Kind.connection_lost)
MAX_DEPTH = 100  # Of a chain of causes.

_VERDICT = "_unhang_kind"


def _names(package: str, names: str) -> set[str]:
    return {f"{package}.{name}" for name in names.split()}


_CONTROL_FLOW = {
    *_names("langgraph", "GraphBubbleUp"),
    *_names("strands", "InterruptException"),
    *_names("pydantic_ai", "CallDeferred ApprovalRequired SkipToolExecution SkipToolValidation SkipModelRequest"),
    *_names("agents", "ToolInputGuardrailTripwireTriggered ToolOutputGuardrailTripwireTriggered"),
    *_names("agents", "InputGuardrailTripwireTriggered OutputGuardrailTripwireTriggered"),
    *_names("mcp", "UrlElicitationRequiredError"),
    *_names("asyncio", "CancelledError"),
}
# Control flow that reports an error to the model. If that error was a timeout, the outcome is still unknown.
_FOR_THE_MODEL = _names("pydantic_ai", "ModelRetry ToolFailed ToolRetryError ToolFailedError RetryModelRequest")
_LOW_LEVEL = ("builtins.", "ssl.", "anyio.", "asyncio.")


def classify(error: BaseException, rules: Sequence[Rule] = (), sent_to: Collection[Peer] | None = None) -> Kind:
    """What `error` says about the call that raised it. The first of the `rules` that matches wins.

    Call it on the thread that caught the error. `sent_to` holds the servers to which the call was seen to send.
    """
    chain = _Chain(rules)
    kind = chain.read(error, 0, connecting=False) or Kind.failed
    is_unproven = kind is Kind.failed and chain.has_unsent and not is_vouched_for(error, rules)
    if is_unproven and follows_a_sent_try(list(chain.links.values()), sent_to):
        return keep_verdict(error, Kind.connection_lost)
    return kind


def keep_verdict(error: BaseException, kind: Kind) -> Kind:
    """For an error that is judged again where its evidence is gone: in another process, or by an enclosing call."""
    vars(error)[_VERDICT] = str(kind)
    return kind


def is_vouched_for(error: BaseException, rules: Sequence[Rule]) -> bool:
    """Whether the program itself says what this error, or one that it wraps, proves."""
    links = [error]
    for link in links:
        links += wrapped_by(link)[: MAX_DEPTH - len(links)]
    return any(_by_rule(link, rules) for link in links)


class _Chain:
    def __init__(self, rules: Sequence[Rule]) -> None:
        self.rules = rules
        self.links: dict[int, BaseException] = {}
        self.has_unsent = False

    def read(self, error: BaseException, depth: int, *, connecting: bool) -> Kind | None:
        """None means that nothing here says when the error struck."""
        self.links[id(error)] = error
        if ruled := _by_rule(error, self.rules):
            return ruled
        lineage = lineage_of(error)
        is_group = isinstance(error, BaseExceptionGroup)
        if not _CONTROL_FLOW.isdisjoint(lineage) or not (isinstance(error, Exception) or is_group):
            return Kind.control_flow
        if (verdict := vars(error).get(_VERDICT)) and not is_vouched_for(error, self.rules):
            return Kind(verdict)

        own = firm_sign(error, lineage)
        is_low_level = lineage[0].startswith(_LOW_LEVEL)
        if own in DOUBTS and not (connecting and is_low_level):
            return self._kind(own)
        # A library's connect timeout wraps a plain TimeoutError, and its failed handshake a reset: the same event.
        # A low-level error wraps nothing, so what stands behind one is an earlier try.
        connecting = own in DOUBTS or (own is Sign.UNSENT and not is_low_level)

        def read(inner: BaseException | None) -> Kind | None:
            if inner is None or depth >= MAX_DEPTH or id(inner) in self.links:
                return None
            return self.read(inner, depth + 1, connecting=connecting)

        wrapped = [read(inner) for inner in wrapped_by(error) or ([] if own else quoted_by(error))]
        # The context may be an earlier try, so it can add doubt and never remove it. It counts even after
        # `from None`: hiding a timeout from the traceback does not undo the request.
        context = None if _is_the_callers(error.__context__) else read(error.__context__)
        if doubt := next((kind for kind in (*wrapped, context) if kind in IN_DOUBT), None):
            return doubt
        if not _FOR_THE_MODEL.isdisjoint(lineage) or (is_group and Kind.control_flow in wrapped):
            return Kind.control_flow
        if set(wrapped) == {Kind.never_began}:
            return Kind.never_began
        self.has_unsent |= own is Sign.UNSENT
        if own or Kind.failed in wrapped:
            return Kind.failed
        return self._kind(weak_sign(error, lineage))

    def _kind(self, sign: Sign | None) -> Kind | None:
        self.has_unsent |= sign is Sign.UNSENT
        return sign and Kind(DOUBTS.get(sign, Kind.failed))


def _by_rule(error: BaseException, rules: Sequence[Rule]) -> Kind | None:
    for test, kind in (*rules, (NotDone, Kind.never_began)):
        try:
            if isinstance(error, test) if isinstance(test, type | tuple) else test(error):
                return Kind(kind)
        except Exception:  # A rule written for one type of error often trips on the others.
            continue
    return None


def _is_the_callers(context: BaseException | None) -> bool:
    """Under `except TimeoutError: asyncio.run(...)`, every error of every task has that timeout as its context.

    The tool's frames have ended by now, so an error that was caught in a frame that still runs is not the tool's.
    """
    trace = context.__traceback__ if context is not None else None
    return trace is not None and any(frame is trace.tb_frame for frame, _ in walk_stack(sys._getframe()))
