"""The secrets in a shell line that have no name in front of them and no known shape: `echo VALUE | gh secret set X`.

They show only by the command that they are handed to.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from typing import Any

from unhang.core.command_line import LONGEST_LINE, WRITE_VERBS, Command, commands_in
from unhang.core.copier import MAX_SECRETS
from unhang.core.redaction import redact_arguments
from unhang.core.secret_text import MIN_FOUND_IN_TEXT, is_secret_name

_WORTH_PARSING = r"(?i)echo|printf|<<|secret|token|pass|credential"
_VALUE_OPTIONS = ("-b", "--body", "--value")
_VARIABLE = r"\$\{?(\w+)\}?"


def redact_command(
    arguments: Mapping[str, Any], secret_args: Collection[str] = (), known: tuple[str, ...] = ()
) -> tuple[dict[str, object], tuple[str, ...]]:
    """As `redact_arguments`, for a `command` and its `input`."""
    command, stdin = arguments["command"], (arguments.get("input") or "")[:LONGEST_LINE]
    stdin = stdin if isinstance(stdin, str) else stdin.decode(errors="replace")
    secrets, written = secrets_in(command, stdin), f"{_as_line(command)} {stdin}"
    if not all(secret in written for secret in secrets):  # Quotes or escapes disguise it: there is no cutting it out.
        secret_args = [*secret_args, "command"]
    return redact_arguments(arguments, secret_args, secrets + known)


def secrets_in(given: str | Sequence[str], stdin: str = "") -> tuple[str, ...]:
    line = _as_line(given)
    commands = commands_in(given) if stdin or re.search(_WORTH_PARSING, line) else []
    commands = [each if each.stdin or each.is_piped else each._replace(stdin=stdin) for each in commands]
    keepers = [command for command in commands if _takes_a_secret(command)]
    if keepers:  # A value may reach them through any number of pipes and substitutions.
        found = [text for command in commands for text in (*_printed_by(command), command.stdin)]
        found += [value for command in keepers for value in _values_given(command)]
    else:  # Nothing says what a lone word on standard input is, and `sudo -S` is one of many that read a password so.
        fed = [text for command, after in pairwise(commands) if after.is_piped for text in _printed_by(command)]
        found = [text for text in (*fed, *(command.stdin for command in commands)) if _is_lone_word(text)]
    texts = [text.strip() for text in found if text.strip() and not text.startswith("<")][:MAX_SECRETS]  # Not `<file`.
    return tuple(dict.fromkeys(secret for text in texts for secret in _spelt_out(text, line) if secret))[:MAX_SECRETS]


def _as_line(command: str | Sequence[str]) -> str:
    return command if isinstance(command, str) else " ".join(command)


def _takes_a_secret(command: Command) -> bool:
    names = {
        name for word in command.words[:12] if re.fullmatch(r"[\w:-]{1,80}", word) for name in re.split("[-:]", word)
    }
    is_handed_something = command.is_piped or command.stdin or names & WRITE_VERBS
    return bool(is_handed_something) and any(map(is_secret_name, names))


def _printed_by(command: Command) -> list[str]:
    words = command.words[1:] if command.program in ("echo", "printf") else ()
    return [word.removesuffix(r"\n") for word in words if not re.fullmatch(r"-[neE]+|%s(?:\\n)?", word)]


def _values_given(command: Command) -> list[str]:
    values = [value for option, value in pairwise(command.words) if option in _VALUE_OPTIONS]
    return values + [word.partition("=")[2] for word in command.words]


def _is_lone_word(text: str) -> bool:
    """JSON is none: it names its own secrets."""
    words = text.split(maxsplit=1)
    return len(words) == 1 and len(words[0]) >= MIN_FOUND_IN_TEXT and not words[0].startswith('{"')


def _spelt_out(text: str, line: str) -> list[str]:
    """For a variable, what the line itself sets it to."""
    if variable := re.fullmatch(_VARIABLE, text):
        return [
            "".join(forms) for forms in re.findall(rf"""\b{variable[1]}=(?:'([^']*)'|"([^"]*)"|([^\s;&|]*))""", line)
        ]
    return [text]
