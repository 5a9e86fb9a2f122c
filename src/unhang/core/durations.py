"""Lengths of time, as people write and read them."""

import math
import re
from datetime import timedelta

from unhang.core.problems import ConfigError

Duration = float | str | timedelta

LONGEST = 365 * 86400.0
_LONGEST_TEXT = 64
_UNITS = {
    name: seconds
    for names, seconds in (
        ("ms msec msecs millisecond milliseconds", 0.001),
        ("s sec secs second seconds", 1.0),
        ("m min mins minute minutes", 60.0),
        ("h hr hrs hour hours", 3600.0),
        ("d day days", 86400.0),
    )
    for name in names.split()
}
_NUMBER = r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)"
_PART = _NUMBER + r"\s*([a-z]+)\s*"


def parse_duration(value: object, *, zero: bool = False, off: bool = False) -> float:
    """Seconds. `zero` allows 0; `off` allows the word "off", which gives infinity."""
    if off and isinstance(value, str) and value.strip().lower() == "off":
        return math.inf
    seconds = _seconds(value)
    if seconds is None or seconds != seconds:
        remedy = 'Write seconds as a number, or text such as "500ms", "2 min" or "1h30m"'
        raise ConfigError(f"is not a duration. {remedy}" + (', or "off".' if off else "."))
    no_limit = ' For no limit, write "off".' if off else ""
    if seconds < 0 or (seconds == 0 and not zero):
        raise ConfigError(f'must be {"zero or more" if zero else "more than zero"}, such as "5s".{no_limit}')
    if seconds > LONGEST:
        raise ConfigError(f"is too long. Use at most 365 days.{no_limit}")
    return float(seconds)


def _seconds(value: object) -> float | None:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    if not isinstance(value, str) or len(value) > _LONGEST_TEXT:
        return None
    text = value.strip().lower()
    sign, text = (-1, text[1:]) if text.startswith("-") else (1, text)
    if re.fullmatch(_NUMBER, text):
        return sign * float(text)
    if not re.fullmatch(f"(?:{_PART})+", text):
        return None
    parts = re.findall(_PART, text)
    if any(unit not in _UNITS for _, unit in parts):
        return None
    return sign * sum(float(number) * _UNITS[unit] for number, unit in parts)


def format_duration(seconds: float) -> str:
    """Short and rounded, such as "250 ms", "1.5 s" or "1 h 30 min"."""
    if seconds == math.inf:
        return "off"
    if 0 < seconds < 0.9995:
        return f"{max(seconds * 1000, 0.001):.3g} ms"
    if seconds < 119.5:
        return f"{max(seconds, 0):.3g} s"
    whole = round(seconds)
    for large, size, small, part in (("d", 86400, "h", 3600), ("h", 3600, "min", 60)):
        if whole >= size:
            return _two_units(whole // size, large, whole % size // part, small)
    return _two_units(whole // 60, "min", whole % 60, "s")


def _two_units(count: int, unit: str, rest: int, rest_unit: str) -> str:
    return f"{count} {unit} {rest} {rest_unit}" if rest else f"{count} {unit}"
