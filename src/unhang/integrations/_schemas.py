"""What a tool's JSON schema says about its arguments."""

from collections.abc import Mapping
from itertools import islice
from typing import Any, NamedTuple

MOST_PARTS = 10_000
MOST_KNOWN = 1024


class Parameters(NamedTuple):
    names: frozenset[str] | None = None  # None if the schema lists none.
    defaults: Mapping[str, Any] = {}
    secrets: tuple[str, ...] = ()  # Marked as passwords at any depth, as a `SecretStr` is. We get their values bare.


UNKNOWN = Parameters()

# By the schema's id, which stays unique because the entry holds the schema.
_known: dict[int, tuple[object, Parameters]] = {}


def parameters_of(schema: Mapping[str, Any]) -> Parameters:
    """A framework keeps one schema object for each tool, so it is searched once."""
    if (entry := _known.get(id(schema))) is None:
        if len(_known) >= MOST_KNOWN:
            _known.clear()
        properties = schema.get("properties")
        described = (properties or {}).items()
        defaults = {name: one["default"] for name, one in described if isinstance(one, dict) and "default" in one}
        names = None if properties is None else frozenset(properties)
        entry = _known[id(schema)] = schema, Parameters(names, defaults, _secret_names(schema))
    return entry[1]


def _secret_names(schema: object) -> tuple[str, ...]:
    found, pending = [], [("", schema)]
    for name, part in islice(pending, MOST_PARTS):
        if isinstance(part, list):
            pending += ((name, inner) for inner in part)
        elif isinstance(part, dict):
            if name and part.get("format") == "password":
                found.append(name)
            for key, inner in part.items():
                pending += inner.items() if key == "properties" and isinstance(inner, dict) else [(name, inner)]
    return tuple(found)
