"""The default `judge`: whether a value that a tool returned says that there was no answer.

A value counts only if it is itself an error, and names a timeout or a lost connection. Every result passes through
here, so the usual ones leave at the first test.
"""

import re
from typing import Any

import msgspec

from unhang.core.errors import IN_DOUBT, classify
from unhang.core.outcome import Outcome
from unhang.core.signs import DOUBTS, GATEWAY_STATUSES, doubt_in, http_status, is_response
from unhang.core.status import Reason, Status

LONGEST_TEXT = 1000  # A longer value is a result, whatever it says.
MOST_KEYS = 12

_PLAIN = frozenset({type(None), bool, int, float, list, tuple, bytes})
_ERROR_KEYS = ("error", "errors", "err", "exception", "error_message", "errorMessage")
_SUCCESS_KEYS = ("ok", "success")
_STATUS_KEYS = ("status", "status_code", "statusCode")
_TEXT_KEYS = (*_ERROR_KEYS, "message", "msg", "detail", "details", "reason", "type", "code", "status")
_TELLING_KEYS = frozenset((*_ERROR_KEYS, *_SUCCESS_KEYS, *_STATUS_KEYS))
_BAD_STATUSES = ("error", "failed", "failure", "timeout")

_opens_as_an_error = re.compile(
    r"""(?xi) \W{0,4} (?:
        (?:[a-z]+[ ])? [\w.]{0,60} (?:error|exception) (?:[ ]-?\d+)? [ ]? [:(\]-]    # ReadError: / MCP error -32001:
      | (?:an?[ ](?:\w+[ ])?)? error[ ] (?:\w+ing|while|when|during|in|from|occurred)\b [^:\n]{0,80} :
      | (?:[a-z_]+[ ]){0,4} failed (?:[ ]?:|[ ](?:to|with|after|due)\b)
      | (?:fatal|failure|timeout) : | (?:could[ ]not|couldn't|unable[ ]to)[ ] [^:\n]{0,80} :
      | (?:the[ ])? (?:(?:request|operation|connection|read|call)[ ]){0,2} timed[ ]out (?:\W*$|[.:(]|[ ](?:after|\())
      | (?:http[ ])? (?:5\d\d:?[ ])? (?:bad[ ]gateway|gateway[ ]time-?out|socket[ ]hang[ ]up|fetch[ ]failed) \W*$
      | connection[ ](?:reset|lost|aborted)(?:[ ]by[ ]peer)? \W*$
    )"""
).match


def doubt_about(value: Any) -> Reason | None:
    kind = type(value)
    if kind in _PLAIN:
        return None
    if kind is str:
        return _in_text(value) if len(value) <= LONGEST_TEXT else None
    if kind is dict:
        return None if len(value) > MOST_KEYS or _TELLING_KEYS.isdisjoint(value) else _in_dict(value)
    if kind is Outcome:
        return doubt_from_below(value)
    try:
        if is_response(value):
            return _of_status(http_status(value))
    except Exception:  # Its attributes are other people's properties.
        return None
    return Reason(judged) if issubclass(kind, Exception) and (judged := classify(value)) in IN_DOUBT else None


def doubt_from_below(outcome: Outcome) -> Reason | None:
    """What the outcome of a call that a tool has made means for the tool's own call."""
    if outcome.status is not Status.UNKNOWN:
        return None
    return Reason.TOOL_TIMEOUT if outcome.reason is Reason.DEADLINE else outcome.reason


def _in_text(text: str) -> Reason | None:
    if not text.startswith("{"):
        return doubt_in(text) if _opens_as_an_error(text) else None
    try:
        return doubt_about(msgspec.json.decode(text))
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None


def _in_dict(value: dict[Any, Any]) -> Reason | None:
    is_error = False
    for key in filter(_TELLING_KEYS.__contains__, tuple(value)):
        said = value[key]
        if key in _SUCCESS_KEYS:
            if said is True:
                return None
            is_error |= said is False
        elif key in _ERROR_KEYS:
            is_error |= type(said) in (str, dict, list, bool) and bool(said)
        elif type(said) is str:
            is_error |= said.lower() in _BAD_STATUSES
        elif doubt := _of_status(said):
            return doubt
    return next(filter(None, map(doubt_in, _texts(value, 3))), None) if is_error else None


def _texts(value: object, depth: int) -> list[str]:
    if type(value) is str:
        return [value] if len(value) <= LONGEST_TEXT else []
    parts = value[:MOST_KEYS] if type(value) is list else map(value.get, _TEXT_KEYS) if type(value) is dict else ()
    return [text for part in parts for text in _texts(part, depth - 1)] if depth else []


def _of_status(status: object) -> Reason | None:
    return DOUBTS.get(GATEWAY_STATUSES.get(status)) if isinstance(status, int) else None
