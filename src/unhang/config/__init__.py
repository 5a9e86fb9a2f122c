"""Files and the environment, turned into settings."""

import os
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

from msgspec.structs import replace

from unhang.config import schema
from unhang.config.files import find_file, read_file
from unhang.config.model import AlertSettings, ChannelSettings, Config, JournalSettings, LoopSettings, ServerSettings
from unhang.core.problems import ConfigError
from unhang.core.redaction import printable
from unhang.core.settings import SettingError, plain_key, read_table, under
from unhang.system.directories import is_path

__all__ = [
    "AlertSettings",
    "ChannelSettings",
    "Config",
    "ConfigSource",
    "JournalSettings",
    "LoopSettings",
    "ServerSettings",
    "load_config",
]

ConfigSource = str | os.PathLike[str] | Mapping[str, Any] | Config | None


def load_config(source: ConfigSource = None, *, search_cwd: bool = True) -> Config:
    """Reads a file, or a mapping shaped like one, and then the environment. A ready `Config` is left as it is."""
    if isinstance(source, Config):
        return source
    if isinstance(source, Mapping):
        return _with_environment(_from_table(source, "config"))
    path = source or os.environ.get("UNHANG_CONFIG") or find_file(search_cwd=search_cwd)
    return _with_environment(_from_file(os.path.expanduser(path)) if path else Config())


def _from_file(path: str) -> Config:
    try:
        table, heading = read_file(path)
    except ConfigError as error:
        raise ConfigError(printable(f"{path} {error}")) from None
    config = _from_table(table, path, heading)
    location = config.journal.location
    if location and is_path(location):  # Beside the file, so that programs in different directories share it.
        location = os.path.join(os.path.dirname(os.path.abspath(path)), os.path.expanduser(location))
    return replace(config, file=path, journal=replace(config.journal, location=location))


def _from_table(table: Any, origin: str, heading: str | None = None) -> Config:
    try:
        with under(heading) if heading else nullcontext():
            sections = read_table(table, schema.SECTIONS)
    except ConfigError as error:
        raise ConfigError(printable(f"{origin}: {error}")) from None
    origins = {
        f"{plain_key(section)}.{plain_key(key)}": origin
        for section, keys in table.items()
        for key in (keys if isinstance(keys, Mapping) else ["location"])
    }
    return Config(**sections, origins=origins)


def _with_environment(config: Config) -> Config:
    if location := os.environ.get("UNHANG_JOURNAL", "").strip():
        origins = config.origins | {"journal.location": "UNHANG_JOURNAL"}
        config = replace(config, journal=replace(config.journal, location=location), origins=origins)
    if channel := _notifly_from_environment():
        others = [other for other in config.alerts.channels if (other.url, other.token) != (channel.url, channel.token)]
        origins = config.origins | {f"alerts.channels.{len(others) + 1}": "NOTIFLY_URL"}
        config = replace(config, alerts=replace(config.alerts, channels=(*others, channel)), origins=origins)
    return config


def _notifly_from_environment() -> ChannelSettings | None:
    url, token = (os.environ.get(name, "").strip() for name in ("NOTIFLY_URL", "NOTIFLY_TOKEN"))
    if not url:
        return None  # A token alone may be there for a channel's `token_env`.
    if not token:
        raise SettingError("NOTIFLY_TOKEN", "is not set, but NOTIFLY_URL is. Set both, or neither.")
    with under("NOTIFLY_URL"):
        schema.web_url(url)
    with under("NOTIFLY_TOKEN"):
        return ChannelSettings("notifly", url, schema.token(token))
