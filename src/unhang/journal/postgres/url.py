"""Reads a database URL. No message quotes it: in a mistyped URL, any part may be the password."""

import re

from psycopg import ProgrammingError
from psycopg.conninfo import conninfo_to_dict

from unhang.core.problems import ConfigError

# libpq ends the password at its first "@" or "/", and would show the rest of it as the host or the database.
_UNAMBIGUOUS = re.compile(r"(?:[^:@/?]*(?::(?![^@]*\?\w+=)[^@/]*)?@)?[^@\0]*")
_PORTS = re.compile(r"[0-9]{0,5}(?:,[0-9]{0,5})*")
_MALFORMED = (
    "{} URL cannot be read. Write it as postgresql://USER:PASSWORD@HOST:PORT/DATABASE?OPTION=VALUE, with "
    "only libpq's options, and percent-encode any @ / ? & % or space in a password or value (@ is %40)."
)


def parse_url(url: str, whose: str = "The journal's") -> dict[str, str]:
    """The connection's parameters, under libpq's names."""
    rest = url.strip().partition("://")[2]
    try:
        parameters = {name: str(value) for name, value in conninfo_to_dict(f"postgresql://{rest}").items()}
    except (ProgrammingError, UnicodeError):
        raise ConfigError(_MALFORMED.format(whose)) from None
    if not (_UNAMBIGUOUS.fullmatch(rest) and _PORTS.fullmatch(parameters.get("port", ""))):
        raise ConfigError(_MALFORMED.format(whose))
    return parameters


def public_name(parameters: dict[str, str]) -> str:
    """A URL of only the parts that are never secret."""
    user, host, port, database = (parameters.get(name, "") for name in ("user", "host", "port", "dbname"))
    host = f"[{host}]" if ":" in host else host
    return f"postgresql://{user and user + '@'}{host}{port and ':' + port}/{database}"
