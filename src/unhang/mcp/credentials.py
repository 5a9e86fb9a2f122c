"""The secrets that a server was given. Its errors may quote them with no name beside them: "abc123 has expired".

A successful result is not searched for them, but only for the usual names and shapes.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property

from unhang.core.redaction import REDACTED, redact_arguments

# A shorter value, as in USE_TOKEN=true, would be found in ordinary words.
SHORTEST = 8


class Credentials:
    def __init__(self, **given: object) -> None:
        self._given = given

    @classmethod
    def of_command(cls, command: Sequence[str], env: Mapping[str, str]) -> "Credentials":
        return cls(command=command, env=env)

    @classmethod
    def of_url(cls, url: str, headers: Mapping[str, str]) -> "Credentials":
        """Every header counts: a service may name the one for its key anything."""
        return cls(url=url, credentials=[*headers.values()])

    @cached_property
    def secrets(self) -> list[str]:
        """The longest first, as one may hold another. Worked out late: most sessions never need them."""
        found = redact_arguments(self._given)[1]
        return sorted((secret for secret in found if len(secret) >= SHORTEST), key=len, reverse=True)

    def hide_in(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, REDACTED)
        return text
