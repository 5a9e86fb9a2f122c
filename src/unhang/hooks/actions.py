"""What a call does outside, in one form however it is spelt: under `timeout`, with a redirect or `| tail`."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from hashlib import blake2b
from itertools import dropwhile
from typing import Any

from msgspec import Struct

from unhang.core.command_line import Command
from unhang.hooks.outside import DATABASE_CLIENTS, HTTP_CLIENTS, INTERPRETERS, SENDERS, outward_part, subcommand

MOST_ACTIONS = 20  # Of one line.

# Options that change only how long it waits or what it prints.
_NOISY_FLAG = (
    r"--(?:verbose|quiet|silent|debug|(?:no-)?progress[\w-]*|no-color|show-error|fail[\w-]*|include|wait|yes)|-[vq]+"
    r"|-[y46]|--http[123][\w.-]*|--?auto-approve|-no-color|-input=false|-lock-timeout=\w+"
)
_NOISY_OPTION = r"--(?:[\w-]*timeout|max-time|retry(?:-delay|-max-time)?|tries|output|write-out|dump-header|log-level)"
_CURL_NOISY_OPTIONS = ("-m", "-o", "-w", "-D", "-H", "--header")
_CURL_BODIES = ("-d", "--data", "--data-raw", "--data-binary", "--json")
_SSH_WAITS = r"(?i)-o|(?:-o)?(?:Connect\w+|ServerAlive\w+|BatchMode|StrictHostKeyChecking)=\S+"
_PLAIN_HEADER = r"(?i)(?:content-type|accept|user-agent|connection|expect|(?:x-)?(?:idempotency-key|request-id)):"
_NOISY_VARIABLE = r"GIT_|SSH_|CI=|\w*(?:TIMEOUT|DEBUG|VERBOSE|TRACE|COLOR|PAGER|UNBUFFERED)\w*="
# The directory does not matter to these, unless a file is named.
_ANYWHERE = HTTP_CLIENTS | DATABASE_CLIENTS | SENDERS | {"ssh"}
_TAKES_PROSE = HTTP_CLIENTS | SENDERS | {"gh", "glab"}


class Action(Struct, frozen=True, omit_defaults=True):
    target: str  # A digest of all but its texts.
    content: str  # A digest of its texts,
    texts: dict[str, Any] = {}  # and those, redacted, if a repeat may reword them.
    refs: tuple[str, ...] = ()  # Digests. `git push` may well be `git push origin main`.

    def repeats(self, earlier: "Action") -> bool:
        if self.target != earlier.target or any(a != b for a, b in zip(self.refs, earlier.refs, strict=False)):
            return False
        if self.content == earlier.content or not (self.texts and earlier.texts):
            return self.content == earlier.content
        from unhang.core.similar import is_near

        return is_near(self.texts, earlier.texts, reworded=True)


def digest(salt: bytes, *parts: object) -> str:
    return blake2b(json.dumps(parts, sort_keys=True).encode(), key=salt[:64], digest_size=12).hexdigest()


def action_of_tool(salt: bytes, tool: str, arguments: Mapping[str, Any], redacted: dict[str, Any]) -> Action:
    return Action(digest(salt, re.sub("_+", "_", tool)), digest(salt, arguments), redacted)


def actions_in(
    salt: bytes, line: str, commands: Sequence[Command], directory: str, outside: Sequence[str], inside: Sequence[str]
) -> list[tuple[Command, Action]]:
    """`commands` are those of `line`. The texts of the actions are yet to be redacted."""
    found: list[tuple[Command, Action]] = []
    piped: list[str] = []
    for command in commands:
        piped = piped if command.is_piped else []
        if command.program in ("cd", "pushd"):
            directory = os.path.join(directory, os.path.expanduser(command.words[-1] if command.words[1:] else "~"))
        if len(found) < MOST_ACTIONS and (outward := outward_part(command, outside, inside)):
            found.append((outward, _action(salt, outward, " ".join(piped), directory, line)))
        piped += [] if command.program == "yes" else [*command.words, command.stdin]
    return found


def _action(salt: bytes, command: Command, piped: str, directory: str, line: str) -> Action:
    command = _script_of(command)
    program, named = command.program, " ".join(command.words)
    variables = [each for each in command.variables if not re.match(_NOISY_VARIABLE, each)]
    for name in sorted(set(re.findall(r"\$\{?(\w+)", named)))[:MOST_ACTIONS]:  # What the line itself sets them to.
        variables += re.findall(rf"\b{name}(?:=| in )[^;&\n]*", line)
    if program == "git":
        name, *words = subcommand(command)
        if "-C" in command.words[:-1]:
            directory = os.path.join(directory, command.words[command.words.index("-C") + 1])
        kinds = sorted({"--tags", "--delete", "-d", "--all", "--mirror"} & set(words))
        refs = [re.sub(r"^(?:.*:|\+)?(?:refs/heads/)?", "", word) for word in words if not word.startswith("-")]
        digests = tuple(digest(salt, ref) for ref in refs if ref != "HEAD")
        return Action(digest(salt, program, name, kinds, variables, _repository(directory)), "", refs=digests)
    words = _curl_words(command.words[1:]) if program == "curl" else _telling_words(command.words[1:])
    if program in ("ssh", "scp"):
        words = _without_ssh_waits(words)
    words += [text.strip() for text in (command.stdin, piped) if text not in ("", "</dev/null")]
    texts = [_as_value(word) for word in words if _is_text(word)]
    names_file = any(re.match(r"<|-f$|-T$|\w*=?@[^-]", word) for word in words)
    place = "" if program in _ANYWHERE and not names_file else os.path.normpath(directory)
    rest = [word for word in words if not _is_text(word)]
    target = digest(salt, program, sorted(rest) if program in HTTP_CLIENTS else rest, variables, place)
    prose = {f"text{number}": text for number, text in enumerate(texts)} if program in _TAKES_PROSE else {}
    return Action(target, digest(salt, texts), prose)


def _script_of(command: Command) -> Command:
    """`deploy.sh prod` for `bash -x deploy.sh prod`."""
    script = tuple(dropwhile(lambda word: word.startswith("-"), command.words[1:]))
    return command._replace(words=script) if script and command.program in INTERPRETERS else command


def _without_ssh_waits(words: Sequence[str]) -> list[str]:
    return [word for word in words if not re.fullmatch(_SSH_WAITS, word)]


def _telling_words(words: Sequence[str]) -> list[str]:
    telling, rest = [], iter(words)
    for word in rest:
        name, equals, value = word.partition("=") if word.startswith("--") else (word, "", "")
        if re.fullmatch(_NOISY_OPTION, name):
            if not equals:
                next(rest, None)
        elif not re.fullmatch(_NOISY_FLAG, name):
            telling += [name, value] if equals else [word]
    return telling


def _curl_words(words: Sequence[str]) -> list[str]:
    spelt_out: list[str] = []
    for word in words:  # -sSXPOST is -X POST
        short = re.fullmatch(r"(?s)-[sSfvikL#]*+(?:([a-zA-Z])(.*))?", word)
        spelt_out += [word] if not short else [f"-{short[1]}", *filter(None, [short[2]])] if short[1] else []
    telling: list[str] = []
    rest = iter(_telling_words(spelt_out))
    for word in rest:
        if word in ("-X", "--request"):
            telling += {next(rest, "").upper()} - {"POST"}  # It is the default with a body.
        elif word in _CURL_NOISY_OPTIONS:
            value = next(rest, "")
            if word in ("-H", "--header") and not re.match(_PLAIN_HEADER, value):
                telling.append(value.replace(" ", ""))
        elif word not in (*_CURL_BODIES, "--url", "--location", "--insecure"):
            telling.append(word)
    return telling


def _is_text(word: str) -> bool:
    return word.startswith(("{", "[")) or len(word.split(maxsplit=1)) > 1


def _as_value(text: str) -> object:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return " ".join(text.split()).removesuffix(";")


def _repository(directory: str) -> str:
    here = start = os.path.abspath(directory)
    while not os.path.exists(os.path.join(here, ".git")):
        here, below = os.path.dirname(here), here
        if here == below:
            return start
    return here
