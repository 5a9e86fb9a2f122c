"""A server's URL and the headers that it is sent, as a user gives them."""

import ipaddress
import os
import re
from collections.abc import Iterable, Mapping
from typing import Protocol
from urllib.parse import urlsplit

import msgspec

from unhang.config.schema import web_url
from unhang.core.problems import ConfigError, UnhangError

HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
# The second form is for hosts' config files, where the host itself would expand the first onto the command line.
_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)\}|(?<!\S)env:(\w+)$")
# `wrap` moves each header's value into a variable that is named so. A host may leave one empty on purpose.
MOVED_HEADER = "UNHANG_HEADER_"


class Headers(Protocol):
    """Those of a request, by a name in any case."""

    def get(self, name: str, /) -> str | None: ...


class Endpoint(msgspec.Struct, frozen=True):
    url: str
    headers: dict[str, str] = {}

    @classmethod
    def parse(cls, url: str, headers: Iterable[str] = (), env: Mapping[str, str] | None = os.environ) -> "Endpoint":
        """Takes the values of `--url` and `--header`. No error quotes them, as either may hold a secret.

        With no `env`, they name no variables, whatever they look like.
        """
        if env is not None and (given := _VARIABLE.fullmatch(url)):
            url = _look_up(given, env, "The server's URL")
        try:
            checked = web_url(url)
        except ConfigError as error:
            raise UnhangError(f"The server's URL {error}") from None
        return cls(checked, dict(_parse_header(header, env) for header in headers))

    @property
    def host(self) -> str:
        return host_in(self.url)

    @property
    def shown(self) -> str:
        """Only the origin: some services put the key in the path."""
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"

    def __repr__(self) -> str:
        return f"Endpoint({self.shown})"


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def host_in(url: str) -> str:
    """Empty if there is none to be made out."""
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


def _parse_header(header: str, env: Mapping[str, str] | None) -> tuple[str, str]:
    name, colon, value = (part.strip() for part in header.partition(":"))
    if not colon or not HEADER_NAME.fullmatch(name):
        raise UnhangError("A header is not of the form NAME: VALUE. Write it as 'Authorization: Bearer env:MY_TOKEN'.")
    if env is not None:
        value = _VARIABLE.sub(lambda given: _look_up(given, env, f"The header {name}"), value)
    if not (value.isascii() and value.isprintable()):
        raise UnhangError(f"The header {name} holds a character that a header cannot have. Paste its value again.")
    return name, value


def _look_up(given: re.Match[str], env: Mapping[str, str], subject: str) -> str:
    variable = given[1] or given[2]
    may_be_empty = variable.startswith(MOVED_HEADER) and variable in env
    if not (value := env.get(variable, "").strip()) and not may_be_empty:
        raise UnhangError(f"{subject} needs the environment variable {variable}, which is not set. Set it.")
    return value
