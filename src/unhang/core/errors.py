"""What an exception proves about a call. Libraries are recognised by name, so none is imported."""

import errno
import re
from collections.abc import Callable, Sequence
from enum import StrEnum

from unhang.core.signs import DOUBTS, GATEWAY_STATUSES, doubt_in


class Kind(StrEnum):
    failed = "failed"
    tool_timeout = "tool_timeout"
    connection_lost = "connection_lost"
    never_began = "never_began"
    control_flow = "control_flow"


Rule = tuple[type[BaseException] | Callable[[BaseException], bool], Kind]

MAX_DEPTH = 100  # Of a chain of causes.

_ARGS = vars(BaseException)["args"]  # An exception may use that name for something of its own.
_UNKNOWN = (Kind.tool_timeout, Kind.connection_lost)
_HTTPX = ("httpx", "httpx2", "httpcore", "httpcore2")
_MODEL_SDKS = ("openai", "anthropic")


def _names(packages: str | tuple[str, ...], names: str) -> set[str]:
    return {f"{p}.{name}" for p in ([packages] if isinstance(packages, str) else packages) for name in names.split()}


# The request was never sent.
_CONNECTING = {
    *_names(_HTTPX, "ConnectError ConnectTimeout PoolTimeout"),
    *_names("requests", "ConnectTimeout"),
    *_names("urllib3", "ConnectTimeoutError EmptyPoolError"),
    *_names("aiohttp", "ClientConnectorError ConnectionTimeoutError"),
    *_names("botocore", "EndpointConnectionError ConnectTimeoutError ProxyConnectionError"),
    *_names("psycopg", "ConnectionTimeout"),
    *_names("psycopg_pool", "PoolTimeout"),
}
_LOST = {
    *_names("builtins", "ConnectionResetError ConnectionAbortedError BrokenPipeError"),
    *_names("ssl", "SSLEOFError SSLZeroReturnError SSLSyscallError"),
    *_names("http", "BadStatusLine IncompleteRead"),
    *_names("asyncio", "IncompleteReadError"),
    *_names("smtplib", "SMTPServerDisconnected"),
    *_names("concurrent", "BrokenExecutor"),
    *_names("anyio", "BrokenResourceError ClosedResourceError EndOfStream IncompleteRead"),
    *_names(_HTTPX, "ReadError WriteError CloseError RemoteProtocolError"),
    *_names("requests", "ChunkedEncodingError"),
    *_names("urllib3", "ProtocolError"),
    *_names("aiohttp", "ServerDisconnectedError ClientPayloadError ClientOSError"),
    *_names("botocore", "ConnectionClosedError ResponseStreamingError IncompleteReadError"),
}
# Raised alike before and after sending: the cause tells which, and with no cause we assume the worse.
_VAGUE = {
    **dict.fromkeys(_names(_MODEL_SDKS, "APITimeoutError"), Kind.tool_timeout),
    **dict.fromkeys(_names(_MODEL_SDKS, "APIConnectionError"), Kind.connection_lost),
    **dict.fromkeys(_names("pydantic_ai", "ModelTimeoutError"), Kind.tool_timeout),
    **dict.fromkeys(_names("builtins", "ConnectionError"), Kind.connection_lost),
    **dict.fromkeys(_names("requests", "ConnectionError"), Kind.connection_lost),
    **dict.fromkeys(_names("aiohttp", "ClientConnectionError"), Kind.connection_lost),
}
# Proof enough of a failure, but unlike `_CONNECTING` they wrap nothing: an error behind one is an earlier attempt's.
_REFUSED = _names("builtins", "ConnectionRefusedError") | _names("ssl", "SSLCertVerificationError")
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
_LOW_LEVEL = frozenset({"builtins", "ssl", "anyio", "asyncio"})

_GATEWAY = {status: Kind(DOUBTS[sign]) for status, sign in GATEWAY_STATUSES.items()}
_ERRNO = dict.fromkeys((errno.ENETRESET, errno.ENOTCONN, errno.EHOSTUNREACH, errno.ENETUNREACH), Kind.connection_lost)
_SQLSTATE = {
    **dict.fromkeys(("57014", "25P03", "25P04"), Kind.tool_timeout),
    **dict.fromkeys(("08000", "08003", "08006", "08007", "40003", "57P01", "57P02"), Kind.connection_lost),
}
_CONNECTS = {
    *_names("socket", "create_connection getaddrinfo"),
    *_names("ssl", "do_handshake"),
    *_names("asyncio", "_sock_connect _sock_connect_cb"),
}


def classify(error: BaseException, extra: Sequence[Rule] = ()) -> Kind:
    """What `error` says about the call that raised it. The first of the `extra` rules that matches wins."""
    return _read(error, extra, set(), 0, connecting=False) or Kind.failed


def _read(error: BaseException, extra: Sequence[Rule], seen: set[int], depth: int, *, connecting: bool) -> Kind | None:
    """None means that nothing here says when the error struck."""
    seen.add(id(error))
    if ruled := _by_rule(error, extra):
        return ruled
    lineage = [f"{str(base.__module__).partition('.')[0]}.{base.__name__}" for base in type(error).__mro__]
    is_group = isinstance(error, BaseExceptionGroup)
    if not _CONTROL_FLOW.isdisjoint(lineage) or not (isinstance(error, Exception) or is_group):
        return Kind.control_flow

    own = _own_kind(error, lineage)
    if own in _UNKNOWN and not (connecting and lineage[0].partition(".")[0] in _LOW_LEVEL):
        return own
    # A connect timeout wraps a plain TimeoutError, and a failed TLS handshake a reset: those are the same event.
    connecting = own is not None and _REFUSED.isdisjoint(lineage)

    def read(inner: BaseException | None) -> Kind | None:
        if inner is None or depth >= MAX_DEPTH or id(inner) in seen:
            return None
        return _read(inner, extra, seen, depth + 1, connecting=connecting)

    wrapped = [read(inner) for inner in _wrapped(error)]
    # The context may be an earlier attempt, so it can add doubt and never remove it. It counts even after
    # `from None`: hiding a timeout from the traceback does not undo the request.
    if doubt := next((kind for kind in (*wrapped, read(error.__context__)) if kind in _UNKNOWN), None):
        return doubt
    if not _FOR_THE_MODEL.isdisjoint(lineage) or (is_group and Kind.control_flow in wrapped):
        return Kind.control_flow
    if set(wrapped) == {Kind.never_began}:
        return Kind.never_began
    if own is not None or Kind.failed in wrapped:
        return Kind.failed
    return next((_VAGUE[name] for name in lineage if name in _VAGUE), None)


def _by_rule(error: BaseException, extra: Sequence[Rule]) -> Kind | None:
    for test, kind in extra:
        try:
            if isinstance(error, test) if isinstance(test, type | tuple) else test(error):
                return Kind(kind)
        except Exception:  # A rule written for one type of error often trips on the others.
            continue
    return None


def _own_kind(error: BaseException, lineage: list[str]) -> Kind | None:
    """What this one exception says. `failed` here means that it struck before anything was sent."""
    if not _CONNECTING.isdisjoint(lineage) or not _REFUSED.isdisjoint(lineage) or _raised_while_connecting(error):
        return Kind.failed
    try:
        if coded := _by_code(error, lineage):
            return coded
    except Exception:  # Attributes are other people's properties.
        pass
    for name in lineage:
        if name in _VAGUE:
            return None
        if name in _LOST:
            return Kind.connection_lost
        if name.endswith(("Timeout", "TimeoutError", "TimeoutException", "TimeoutExpired", "TimedOut")):
            return Kind.tool_timeout
    return None


def _raised_while_connecting(error: BaseException) -> bool:
    """The standard library raises the same types for connecting as for reading. Only the place differs."""
    trace = error.__traceback__
    if trace is None or not isinstance(error, OSError):
        return False
    while trace.tb_next:
        trace = trace.tb_next
    package = str(trace.tb_frame.f_globals.get("__name__")).partition(".")[0]
    return f"{package}.{trace.tb_frame.f_code.co_name}" in _CONNECTS


def _by_code(error: BaseException, lineage: list[str]) -> Kind | None:
    if "mcp.McpError" in lineage or "mcp.MCPError" in lineage:
        said = vars(error)["error"]
        doubt = doubt_in(said.message, said.code)
        return Kind(doubt) if doubt else Kind.connection_lost if said.code == -32000 else None
    if "psycopg.Error" in lineage:
        if state := getattr(error, "sqlstate", None):
            return _SQLSTATE.get(state)
        if "psycopg.OperationalError" in lineage:
            connecting = str(error).startswith(
                ("connection failed", "connection is bad", "failed to resolve", "[Errno")
            )
            return Kind.failed if connecting else Kind.connection_lost
    if "urllib3.ResponseError" in lineage and (match := re.match(r"too many (\d+) error", str(error))):
        return _GATEWAY.get(int(match[1]))
    if type(error) is OSError:
        return _ERRNO.get(error.errno or 0)
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        return _GATEWAY.get(response["ResponseMetadata"]["HTTPStatusCode"])
    statuses = (getattr(holder, name, None) for holder in (response, error) for name in ("status_code", "status"))
    return _GATEWAY.get(next((status for status in statuses if isinstance(status, int)), 0))


def _wrapped(error: BaseException) -> list[BaseException]:
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    candidates = (error.__cause__, *members, vars(error).get("reason"), *_ARGS.__get__(error))
    return list({id(inner): inner for inner in candidates if isinstance(inner, BaseException)}.values())
