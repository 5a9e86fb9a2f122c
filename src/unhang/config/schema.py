"""Every key that a config file may hold, and how it is read."""

import os
from functools import partial
from typing import Any

from unhang.config.model import (
    AlertSettings,
    ChannelSettings,
    DatabaseSettings,
    HookSettings,
    JournalSettings,
    LoopSettings,
    ServerSettings,
)
from unhang.core.durations import parse_duration
from unhang.core.policy import read_policy
from unhang.core.problems import ConfigError
from unhang.core.settings import Reader, SettingError, flag, one_of, read_table, table, text, texts, under, whole_number

MOST_CHANNELS = 20


def web_url(value: object) -> str:
    from urllib.parse import urlsplit

    url = text(value)
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not url.isprintable() or " " in url:
        raise ConfigError("is not a web address. Write one that starts with https:// or http://.")
    return url


def token(value: object) -> str:
    word = text(value)
    if not (word.isascii() and word.isprintable()):
        raise ConfigError("holds a character that a token cannot have. Paste it again.")
    return word


def _channel(value: object) -> ChannelSettings:
    kinds = one_of("notifly", "gotify", "ntfy", "slack", "webhook", "apprise")
    read = read_table(value, {"type": kinds, "url": text, "token": token, "token_env": text})
    for key in ("type", "url"):
        if key not in read:
            raise SettingError(key, "is missing. Each channel needs a type and a url.")
    if read["type"] != "apprise":
        with under("url"):
            web_url(read["url"])
    if "token_env" in read:
        if "token" in read:
            raise SettingError("token_env", "is set beside token. Remove one of them.")
        # An unset variable is no error here: `unhang calls` must work in a shell that lacks the secret.
        if secret := os.environ.get(read["token_env"], "").strip():
            with under("token_env"):
                read["token"] = token(secret)
    elif "token" not in read and read["type"] in ("notifly", "gotify"):
        raise SettingError("token", f"is missing. A {read['type']} channel needs token or token_env.")
    return ChannelSettings(**read)


def _channels(value: object) -> tuple[ChannelSettings, ...]:
    items = value if isinstance(value, list) else [value]
    if len(items) > MOST_CHANNELS:
        raise ConfigError(f"has too many entries. Keep at most {MOST_CHANNELS}.")
    return tuple(_named(_channel, {str(number): item for number, item in enumerate(items, 1)}).values())


def _journal(value: object) -> JournalSettings:
    readers = {"location": text, "durable": flag, "when_down": one_of("refuse", "run"), "keep": parse_duration}
    return JournalSettings(**read_table({"location": value} if isinstance(value, str) else value, readers))


def _server(value: object) -> ServerSettings:
    pairs = partial(_named, text)
    read = read_table(value, {"command": texts, "args": texts, "env": pairs, "url": web_url, "headers": pairs})
    if bool(read.get("command")) == ("url" in read):
        raise ConfigError("needs either command or url. Give exactly one.")
    read["command"] = read.get("command", ()) + read.pop("args", ())
    return ServerSettings(**read)


def _database_url(value: object) -> str:
    if not (url := text(value)).lower().startswith("postgres") or "://" not in url:
        raise ConfigError("is not a PostgreSQL URL. Write it as postgresql://USER:PASSWORD@HOST:PORT/DATABASE.")
    return url


def _database(value: object) -> DatabaseSettings:
    read = read_table(value, {"url": _database_url, "url_env": text})
    if len(read) != 1:
        raise ConfigError("needs either url or url_env. Give exactly one.")
    if secret := os.environ.get(read.get("url_env", ""), "").strip():  # Unset is no error, as with `token_env`.
        with under("url_env"):
            read["url"] = _database_url(secret)
    return DatabaseSettings(**read)


def _named(read: Reader, value: object) -> dict[str, Any]:
    entries = {}
    for name, item in table(value).items():
        with under(name[:100]):
            entries[name] = read(item)
    return entries


def _section(settings: type, **readers: Reader) -> Reader:
    return lambda value: settings(**read_table(value, readers))


# The fields of a `Config`.
SECTIONS: dict[str, Reader] = {
    "defaults": read_policy,
    "tools": partial(_named, read_policy),
    "alerts": _section(
        AlertSettings,
        threshold=whole_number(1, 1000),
        window=parse_duration,
        cooldown=partial(parse_duration, zero=True),
        unresolved=partial(parse_duration, off=True),
        channels=_channels,
    ),
    "loops": _section(LoopSettings, action=one_of("warn", "refuse", "off")),
    "hooks": _section(
        HookSettings,
        outside=texts,
        inside=texts,
        hold=partial(parse_duration, zero=True),
        stall=partial(parse_duration, off=True),
    ),
    "journal": _journal,
    "servers": partial(_named, _server),
    "databases": partial(_named, _database),
}
