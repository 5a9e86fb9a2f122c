"""The values of well-known libraries as plain data: numpy, pandas, URLs and mappings. None of them is imported."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

_HAVE_URLS = frozenset({"furl", "httpx", "httpx2", "hyperlink", "pydantic", "pydantic_core", "starlette", "yarl"})
_URL_ENDINGS = ("url", "furl", "dsn")
_HAVE_MAPPINGS = frozenset({"builtins", "httpx", "httpx2", "immutables", "multidict", "starlette", "urllib3"})
_PANDAS_SCALARS = frozenset({"Interval", "NAType", "NaTType", "Period", "Timedelta", "Timestamp"})
_PRINT_EXACTLY = frozenset({"datetime", "decimal", "pathlib", "uuid"})


def as_plain(value: Any, most: int | None = None) -> object:
    """Simpler data that stands for `value`, or None. With `most` it is for a person to read, and cut to that length."""
    kind, package = type(value), package_of(type(value))
    if package == "numpy":
        return _of_numpy(value, most)
    if package == "pandas":
        return str(value) if kind.__name__ in _PANDAS_SCALARS else _of_pandas(value, most)
    if issubclass(kind, Mapping):
        return _of_mapping(value, most) if package in _HAVE_MAPPINGS or _holds_only_data(value) else None
    for base in kind.__mro__:
        is_url = package_of(base) in _HAVE_URLS and base.__name__.lower().endswith(_URL_ENDINGS)
        if (is_url or package_of(base) in _PRINT_EXACTLY) and "__str__" in vars(base):
            return vars(base)["__str__"](value)
    return None


def package_of(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


def _of_numpy(value: Any, most: int | None) -> object:
    if not hasattr(value, "tobytes"):
        return None
    if not value.shape:
        item = value.item()
        return str(value) if value.dtype.kind in "mMc" or type(item) is type(value) else item
    if most is not None:
        return list(value[:most])
    if value.dtype.kind in "biufcmM" and not hasattr(value, "mask"):
        return str(value.dtype), value.shape, value.tobytes()
    return value.tolist()


def _of_pandas(value: Any, most: int | None) -> object:
    if not hasattr(value, "to_numpy"):
        return None
    if not hasattr(value, "iloc"):  # An index, or a column's array.
        return value[:most].to_numpy()
    if value.ndim == 2:
        columns = list(islice(value.items(), most))
        return columns if most is None else dict(columns)
    if most is None:
        return value.index, value.array
    # A row has labels, which may name secrets.
    return dict(value.iloc[:most].items()) if value.index.inferred_type == "string" else value.array


def _of_mapping(value: Any, most: int | None) -> object:
    pairs = list(islice(value.multi_items() if hasattr(value, "multi_items") else value.items(), most))
    return entries if len(entries := dict(pairs)) == len(pairs) or most is not None else pairs


def _holds_only_data(mapping: object) -> bool:
    """One with a connection, a path or an address in it may be a view of a database, and reading that may hang."""
    held = vars(mapping).values() if hasattr(mapping, "__dict__") else ()
    return bool(held) and all(issubclass(type(one), dict | list | tuple) for one in held)
