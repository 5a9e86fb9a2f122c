"""How one browser gets back in after a restart, although each start has a new link.

The first browser to use a link is given a key, which it keeps where no script can read it. Each start has a new
challenge, and the key's signature of that is a token for this start alone. So a link that leaks later, or a token that
is sent to whoever took the port meanwhile, opens no other start.
"""

import hmac
import os
import secrets
from contextlib import suppress
from pathlib import Path

from unhang.system.directories import state_directory

_SECRET_BYTES = 32


class Pairing:
    def __init__(self, journal_name: str, secret: bytes | None = None) -> None:
        """With no lasting `secret`, its keys end with this process."""
        self.challenge = secrets.token_hex(16)
        self._journal_name, self._secret = journal_name, secret or os.urandom(_SECRET_BYTES)
        self._is_taken = False

    def take_key(self, port: int) -> str | None:
        """Only once."""
        was_taken, self._is_taken = self._is_taken, True
        return None if was_taken else self._key(port)

    def token(self, port: int) -> str:
        return _signed(self._key(port).encode(), self.challenge)

    def _key(self, port: int) -> str:
        return _signed(self._secret, ascii((self._journal_name, port)))


def users_secret() -> bytes | None:
    """None if it cannot be kept. The page then works until it is stopped."""
    path = Path(state_directory(), "ui.key")
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with suppress(FileExistsError), open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as new:
            new.write(os.urandom(_SECRET_BYTES))
        secret = path.read_bytes()
    except OSError:
        return None
    return secret if len(secret) == _SECRET_BYTES else None


def _signed(key: bytes, text: str) -> str:
    return hmac.new(key, text.encode(), "sha256").hexdigest()
