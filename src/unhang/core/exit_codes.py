"""What a command's exit code proves. Its output proves nothing: a test run may well print "timed out"."""

import re
import signal
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from unhang.core.command_line import Command, commands_in
from unhang.core.status import Reason

# How a shell reports that a signal killed its child: 128 + ILL, ABRT, BUS, FPE, KILL, SEGV, TERM.
# The other numbers are everyday exit codes too: git ends a usage error with 129.
_CHILD_WAS_KILLED = {132, 134, 135, 136, 137, 139, 143}

_TIMED_OUT = Reason.TOOL_TIMEOUT, "its own time limit ran out"
_BROKE = Reason.CONNECTION_LOST, "the connection ended before the whole answer had come"
_FAILED = Reason.CONNECTION_LOST, "the connection failed, and its code does not say whether anything had been sent"
# The codes with which a program says that it got no answer, from each one's manual.
_GIVES_UP = {
    "curl": {28: _TIMED_OUT, **dict.fromkeys((16, 18, 52, 55, 56, 92, 95), _BROKE)},
    "wget": {4: _FAILED},
    "ssh": {255: _FAILED},
    "psql": {2: _FAILED},
    "rsync": {30: _TIMED_OUT, 10: _FAILED, 12: _FAILED, 255: _FAILED},
    "timeout": {124: _TIMED_OUT},
    "gtimeout": {124: _TIMED_OUT},
}
_CURL_SENT_NOTHING = (6, 7)  # No such host; refused. But that is only the last of its tries.
# After one of these, the line's exit code may be that of any command in it.
_PASSES_CODE_ON = r"set .*(?:-[a-z]*e|-[a-z]*o (?:pipefail|errexit))|exit(?:$| \$)"


class Doubt(NamedTuple):
    """Why a command that did not exit with 0 may have had its effect all the same."""

    reason: Reason
    detail: str


def judge_exit(command: str | Sequence[str], code: int) -> Doubt | None:
    """None if `code` says that the command succeeded, or that it plainly failed. A signal is a negative code."""
    if code < 0 or _is_windows_crash(code):
        return Doubt(Reason.CRASHED, f"The command {describe_exit(code)}.")
    if code in _CHILD_WAS_KILLED:
        return Doubt(
            Reason.CRASHED, f"The command exited with code {code}: a program in it {describe_exit(128 - code)}."
        )
    text = (command if isinstance(command, str) else " ".join(command)).lower()
    # Most failures are decided here, without loading the parser.
    suspects = [program for program, ends in _GIVES_UP.items() if code in ends]
    if not any(program in text for program in suspects) and not (code in _CURL_SENT_NOTHING and "--retry" in text):
        return None
    commands = commands_in(command)
    any_may_end = any(re.match(_PASSES_CODE_ON, " ".join(each.words[:5])) for each in commands)
    ending = [each for each in commands if each.ends_line or (any_may_end and not each.in_background)]
    return next((doubt for each in ending if (doubt := _gave_up(each, code))), None)


def describe_exit(code: int) -> str:
    if _is_windows_crash(code):
        return f"was ended by Windows with status 0x{code:08X}"
    if code >= 0:
        return f"exited with code {code}"
    try:
        return f"was killed by {signal.Signals(-code).name}"
    except ValueError:
        return f"was killed by signal {-code}"


def _gave_up(command: Command, code: int) -> Doubt | None:
    for program in (*command.wrappers, command.program.lower()):
        if code in (ends := _GIVES_UP.get(program, {})):
            return Doubt(ends[code][0], f"{program} exited with code {code}: {ends[code][1]}.")
    retries = any(word == "--retry" and count != "0" for word, count in pairwise(command.words))
    if command.program == "curl" and code in _CURL_SENT_NOTHING and retries:
        return Doubt(Reason.CONNECTION_LOST, f"curl exited with code {code}, perhaps after a try that got through.")
    return None


def _is_windows_crash(code: int) -> bool:
    """An error status, an uncaught C++ or .NET exception, or a breakpoint. Not exit(-1), which is 0xFFFFFFFF there."""
    return code >> 28 in (0xC, 0xE) or code == 0x8000_0003
