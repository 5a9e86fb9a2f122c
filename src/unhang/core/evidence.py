"""What one exception shows by itself, apart from its causes: its code, its class, its text and where it was raised."""

import re
import sys
from collections.abc import Iterator, Mapping
from traceback import walk_tb
from types import FrameType
from typing import Any

from unhang.core import signs
from unhang.core.redaction import error_message
from unhang.core.signs import Sign
from unhang.core.status import Reason

_ARGS = vars(BaseException)["args"]  # An exception may use that name for something of its own.
_FIRST_LINE = 500
# Their text quotes a value, a command or a test's output, and so says nothing about a connection.
_QUOTING = frozenset(
    {f"builtins.{name}Error" for name in ("Value", "Type", "Lookup", "Assertion", "Attribute", "Name", "Syntax")}
    | {"builtins.FileNotFoundError", "subprocess.CalledProcessError"}
)
_UNREADABLE = ("JSONDecodeError", "ContentTypeError")


def lineage_of(error: BaseException) -> tuple[str, ...]:
    return tuple(f"{str(base.__module__).partition('.')[0]}.{base.__name__}" for base in type(error).__mro__)


def frames_of(error: BaseException) -> list[FrameType]:
    """From where it was caught to where it was raised."""
    return [frame for frame, _ in walk_tb(error.__traceback__)]


def variables_of(frame: FrameType) -> Mapping[str, Any]:
    """Not of our own frames. They still run, and the copy that Python makes would keep the error alive."""
    return {} if package_of(frame) == "unhang" else dict(frame.f_locals)


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def wrapped_by(error: BaseException) -> list[BaseException]:
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    candidates = (error.__cause__, *members, *vars(error).values(), *_ARGS.__get__(error))
    return list({id(inner): inner for inner in candidates if isinstance(inner, BaseException)}.values())


def firm_sign(error: BaseException, lineage: tuple[str, ...]) -> Sign | None:
    """What holds whatever caused the error."""
    named, is_firm = signs.sign_of_class(lineage)
    if _was_connecting(error):
        return Sign.UNSENT
    try:
        if coded := _by_code(error, lineage):
            return coded
        is_bare_doubt = is_firm and named in signs.DOUBTS and not wrapped_by(error)
        if is_bare_doubt and signs.sign_in(error_message(error)) is Sign.UNSENT:
            return Sign.UNSENT  # A pool's `TimeoutError`, say.
    except Exception:  # Attributes are other people's properties.
        pass
    return named if is_firm else None


def weak_sign(error: BaseException, lineage: tuple[str, ...]) -> Sign | None:
    """What is left to go by when no cause of the error says anything."""
    named, _ = signs.sign_of_class(lineage)
    try:
        if named:
            return signs.sign_in(error_message(error)) or named
        return _by_response(error, lineage) or _by_text(error, lineage)
    except Exception:
        return named


def quoted_by(error: BaseException) -> list[BaseException]:
    """The errors that survive in its text, and in a variable beside it, as in `raise Mine(f"gave up: {last}")`."""
    held = [value for frame in frames_of(error)[-1:] for value in variables_of(frame).values()]
    try:
        others = [value for value in held if issubclass(type(value), Exception) and value is not error]
        return [other for other in others if error_message(other) in error_message(error)]
    except Exception:
        return []


def _was_connecting(error: BaseException) -> bool:
    for frame in frames_of(error)[-1:]:
        is_library = package_of(frame) in sys.stdlib_module_names or "-packages" in frame.f_code.co_filename
        return is_library and re.fullmatch(signs.CONNECTING, frame.f_code.co_name) is not None
    return False


def _by_code(error: Any, lineage: tuple[str, ...]) -> Sign | None:
    if "mcp.McpError" in lineage or "mcp.MCPError" in lineage:
        said = vars(error)["error"]
        return signs.sign_of_rpc_error(said.code, said.message) or (Sign.LOST if said.code == -32000 else Sign.ANSWERED)
    if "grpc.RpcError" in lineage:
        worded = signs.sign_in(error.details() or "")
        return worded if worded is Sign.UNSENT else signs.GRPC_CODES.get(error.code().name, worded or Sign.ANSWERED)
    if state := getattr(error, "sqlstate", None) or getattr(error, "pgcode", None):
        return signs.SQLSTATES.get(state, signs.SQLSTATES.get(state[:2], Sign.ANSWERED))
    if "smtplib.SMTPResponseException" in lineage:  # Any other code is what was left of a reply that broke off.
        return Sign.ANSWERED if 400 <= error.smtp_code < 600 else Sign.LOST
    if "subprocess.CalledProcessError" in lineage:
        from unhang.core.exit_codes import judge_exit

        command = error.cmd if isinstance(error.cmd, str) else list(map(str, error.cmd))
        doubt = judge_exit(command, error.returncode)
        return Sign.ANSWERED if doubt is None else Sign.TIMEOUT if doubt.reason is Reason.TOOL_TIMEOUT else Sign.LOST
    if type(error) is OSError:
        return signs.ERRNOS.get(error.errno or 0)
    if "urllib3.ResponseError" in lineage and (match := re.match(r"too many (\d+) error", error_message(error))):
        return signs.sign_of_status(int(match[1]))
    return signs.sign_of_status(next(filter(None, _statuses(error)), None))


def _statuses(error: BaseException) -> Iterator[int | None]:
    yield signs.http_status(error)
    response = getattr(error, "response", None)
    yield signs.http_status(response)
    if isinstance(response, Mapping):
        yield response.get("ResponseMetadata", {}).get("HTTPStatusCode")


def _by_response(error: BaseException, lineage: tuple[str, ...]) -> Sign | None:
    """Code that trips over a reply, or raises an error of its own for it, still has that reply in a variable."""
    is_unreadable = any(name.endswith(_UNREADABLE) for name in lineage)
    for frame in reversed(frames_of(error)):
        for response in filter(signs.is_response, variables_of(frame).values()):
            sign = signs.sign_of_status(signs.http_status(response))
            if is_unreadable and variables_of(frame).get("self") is response:
                return sign or Sign.LOST  # A success that cannot be read is no failure.
            if sign in signs.DOUBTS:
                return sign
    page = vars(error).get("doc") if is_unreadable else None
    return signs.sign_in(page) if isinstance(page, str) and page.lstrip().startswith("<") else None


def _by_text(error: BaseException, lineage: tuple[str, ...]) -> Sign | None:
    raised_in = frames_of(error)[-1:]
    if isinstance(error, EOFError) and any("socket" in frame.f_globals for frame in raised_in):
        return Sign.LOST  # From code that deals in sockets, and not from a file or a terminal.
    is_ours = any(package_of(frame) == "unhang" for frame in raised_in)  # It quotes a call that has been judged.
    if is_ours or not _QUOTING.isdisjoint(lineage):
        return None
    return signs.sign_in(error_message(error).strip()[:_FIRST_LINE].partition("\n")[0])
