"""What a server is called, and what makes two servers the same one.

Nothing can tell for sure which of a command's surroundings matter, and either mistake does harm. So there are two
measures. The scope says which calls hold each other back: it must stay the same when the proxy is restarted, so it
takes in little. The run key says who may be told a result: it takes in all that might make this another server.

A credential that a server reads from a file is in neither.
"""

import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from itertools import pairwise

from unhang.mcp import wire
from unhang.runners.tree import working_directory
from unhang.system.owner import this_machine

_CREDENTIAL_OR_ADDRESS = (
    r"TOKEN|KEY|SECRET|PASS|AUTH|CRED|COOKIE|UR[IL]|DSN|CONN|HOST|ENDPOINT|DATABASE|ACCOUNT|PROFILE|PROJECT|TENANT"
    r"|REGION|USER|CONFIG|CLUSTER|NAMESPACE|BUCKET|WORKSPACE"
    r"|(?:^|_)(?:API|PAT|PG\w+|DB|ORG|ENV|ENVIRONMENT|STAGE|MODE|TARGET|SITE|DOMAIN|SERVER|ADDR|ADDRESS|TEAM)(?:_|$)"
)
_NAMES_A_DEPLOYMENT = r"(?i)^(?:\w+://|(?:prod|production|staging|sandbox|live)$)"
# These belong to the desktop, the terminal, the host or us, and many change at each login.
_NOT_THE_SERVERS = (
    r"(?:UNHANG|NOTIFLY|XDG|DBUS|GPG|GNOME|VSCODE|CURSOR|CLAUDE_CODE|CODEX|TERM|ITERM|KITTY|STARSHIP|TMUX|XPC|WT)_"
    r"|(?:XAUTHORITY|HOSTNAME|GIT_ASKPASS|SSH_(?:AUTH_SOCK|AGENT_PID|ASKPASS|CLIENT|CONNECTION|TTY)|NPM_CONFIG_\w+"
    r"|_|PWD|OLDPWD|SHLVL|TMUX|WINDOWID|DISPLAY|SESSION_MANAGER|SECURITYSESSIONID|INVOCATION_ID|JOURNAL_STREAM)$"
)
# By its form alone: a file that the server creates is not there at its first start, and is at the next.
_RELATIVE_PATH = r"\.\.?(?:[/\\].*)?|\w[\w./\\-]*\.[A-Za-z]\w*"
_TAKES_A_VALUE = ("-e", "--env", "--env-file", "-v", "--volume", "--network", "--directory", "--python", "--with")
_LAUNCHERS = r"(?:npx|bunx?|pnpm|dlx|yarn|node|deno|uvx?|pipx|python[\d.]*|py|docker|podman|run|exec|env|cmd|(?:ba)?sh)"
_LONGEST_NAME = 60


def command_name(command: Sequence[str]) -> str:
    """The first word that says what is run: "server-git" for `npx -y @scope/server-git@1.2`."""
    plain = (word for before, word in pairwise(["", *command]) if before not in _TAKES_A_VALUE)
    words = (word for word in plain if "://" not in word and "=" not in word)  # Either may end in a secret.
    names = (re.sub(r"(?:\.exe|\.cmd|(?<=.)[@:].*)$", "", os.path.basename(word)) for word in words)
    telling = (name for name in names if re.fullmatch(r"\w[\w.-]+", name) and not re.fullmatch(_LAUNCHERS, name))
    return next(telling, os.path.basename(command[0]))[:_LONGEST_NAME]


def command_scope(name: str, command: Sequence[str], environment: Mapping[str, str]) -> str:
    # `server --repository .` is another server in another directory.
    is_placed = any(re.fullmatch(_RELATIVE_PATH, word.rpartition("=")[2]) for word in command)
    credentials = {
        variable: value
        for variable, value in _the_servers(environment).items()
        if re.search(_CREDENTIAL_OR_ADDRESS, variable.upper()) or re.search(_NAMES_A_DEPLOYMENT, value)
    }
    return scope(name, [command, working_directory() if is_placed else None], credentials)


def scope(name: str, address: object, credentials: Mapping[str, str]) -> str:
    return f"{name}:{_digest(address, sorted(credentials.items()))}"


def run_key(scope: str, environment: Mapping[str, str] | None) -> str:
    """`environment` is that of a command. A URL has none, and is the same server from any directory."""
    surroundings = None if environment is None else [sorted(_the_servers(environment).items()), working_directory()]
    # A journal may be shared with other people.
    return f"proxy:{_digest(scope, this_machine(), os.path.expanduser('~'), surroundings)}"


def _the_servers(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if not re.match(_NOT_THE_SERVERS, name.upper())}


def _digest(*parts: object) -> str:
    return hashlib.sha256(wire.encode(parts)).hexdigest()[:12]
