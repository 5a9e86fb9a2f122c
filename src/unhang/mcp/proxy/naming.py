"""What a server is called, and what makes two servers the same one."""

import hashlib
import os
import re
from collections.abc import Mapping, Sequence

from unhang.mcp import wire

# The whole environment will not do: it differs at each launch, and a restarted proxy must know its own server again.
_CREDENTIAL_OR_ADDRESS = (
    r"TOKEN|KEY|SECRET|PASS|AUTH|CRED|COOKIE|UR[IL]|DSN|CONN|HOST|ENDPOINT|DATABASE|ACCOUNT|PROFILE|PROJECT|TENANT"
    r"|REGION|USER|CONFIG|(?:^|_)(?:PAT|PG\w+|DB|ORG|ENV|ENVIRONMENT|STAGE|SITE|DOMAIN|SERVER|ADDR|ADDRESS|TEAM)(?:_|$)"
)
# These belong to the desktop, the terminal, the host or us, and many change at each login.
_NOT_THE_SERVERS = (
    r"(?:UNHANG|NOTIFLY|SSH|XDG|DBUS|GPG|GNOME|VSCODE|CURSOR|CLAUDE_CODE|CODEX|TERM|ITERM|KITTY|STARSHIP|NPM)_"
    r"|(?:XAUTHORITY|HOSTNAME|GIT_ASKPASS)$"
)
_LAUNCHERS = r"(?:npx|bunx?|pnpm|dlx|yarn|node|deno|uvx?|pipx|python[\d.]*|py|docker|podman|run|exec|env|cmd|(?:ba)?sh)"
_LONGEST_NAME = 60


def command_name(command: Sequence[str]) -> str:
    """The first word that says what is run: "server-git" for `npx -y @scope/server-git@1.2`."""
    names = (re.sub(r"(?:\.exe|\.cmd|(?<=.)@.*)$", "", os.path.basename(word)) for word in command)
    telling = (name for name in names if re.fullmatch(r"\w[\w.-]+", name) and not re.fullmatch(_LAUNCHERS, name))
    return next(telling, os.path.basename(command[0]))[:_LONGEST_NAME]


def command_scope(name: str, command: Sequence[str], environment: Mapping[str, str]) -> str:
    # `server --repository .` is another server in another directory.
    words = [os.path.abspath(word) if os.path.exists(word) else word for word in command]
    credentials = {
        variable: value
        for variable, value in environment.items()
        if re.search(_CREDENTIAL_OR_ADDRESS, variable.upper()) and not re.match(_NOT_THE_SERVERS, variable.upper())
    }
    return scope(name, words, credentials)


def scope(name: str, address: object, credentials: Mapping[str, str]) -> str:
    return f"{name}:{hashlib.sha256(wire.encode([address, sorted(credentials.items())])).hexdigest()[:12]}"
