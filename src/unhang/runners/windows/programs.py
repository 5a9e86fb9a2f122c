"""Finds a program as a Windows shell would, and gets each argument to it unchanged."""

import os
import re
from collections.abc import Sequence

_BATCH = (".bat", ".cmd")
_RUNNABLE = (".com", ".exe", *_BATCH)
_NEEDS_NO_QUOTES = re.compile(r"[A-Za-z0-9#$*+\-./:?@\\_]+")
# cmd.exe has no escape for % on a command line. An empty slice of %cd% after it leaves it no name to expand.
_PERCENT = "%%cd:~,%"


def command_line(command: Sequence[str], path: str, cwd: str) -> str | list[str]:
    """What to give `Popen`, which by itself finds no `npx.cmd`, and lets cmd.exe run whatever follows an `&`.

    Raises ValueError for an argument that no batch file can be given.
    """
    program = find(command[0], path, cwd) or command[0]
    if not program.lower().endswith(_BATCH):
        return [program, *command[1:]]
    shell = os.path.join(os.environ.get("SYSTEMROOT", r"C:\Windows"), "System32", "cmd.exe")
    # No AutoRun, slices on, !NAME! off; /s takes off the outer quotes and no others.
    return f'"{shell}" /d /e:on /v:off /s /c "{" ".join(map(batch_word, [program, *command[1:]]))}"'


def find(name: str, path: str, cwd: str) -> str | None:
    """`cwd` is searched last, so that a `git.bat` in a downloaded project does not stand in for git."""
    folders = [""] if os.path.dirname(name) else [*filter(None, path.replace('"', "").split(os.pathsep)), ""]
    endings = [""] if name.lower().endswith(_RUNNABLE) else _RUNNABLE  # Beside npx.cmd lies npx, a script for sh.
    files = (os.path.abspath(os.path.join(cwd, folder, name + ending)) for folder in folders for ending in endings)
    return next(filter(os.path.isfile, files), None)


def batch_word(word: str) -> str:
    """It is read by cmd.exe, once more where the batch file says `%*`, and then by the program's C runtime.

    Only the last knows `\\"`, so a quote is doubled instead: all three then agree on what is inside quotes.
    """
    if re.search("[\r\n]", word):
        raise ValueError("a .cmd or .bat file cannot be given an argument with a line break")
    if _NEEDS_NO_QUOTES.fullmatch(word):
        return word
    doubled = re.sub(r'(?<!\\)\\++(?="|$)|"', r"\g<0>\g<0>", word)
    return f'"{doubled.replace("%", _PERCENT)}"'
