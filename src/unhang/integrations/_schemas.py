"""What a tool's JSON schema says about its arguments."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

MOST_PARTS = 10_000


def defaults(properties: Mapping[str, Any]) -> dict[str, Any]:
    schemas = properties.items()
    return {name: schema["default"] for name, schema in schemas if isinstance(schema, dict) and "default" in schema}


def secret_names(schema: object) -> list[str]:
    """The properties, at any depth, that are marked as passwords, as a `SecretStr` is. We get their values bare."""
    found, pending = [], [("", schema)]
    for name, part in islice(pending, MOST_PARTS):
        if isinstance(part, list):
            pending += ((name, inner) for inner in part)
        elif isinstance(part, dict):
            if name and part.get("format") == "password":
                found.append(name)
            for key, inner in part.items():
                pending += inner.items() if key == "properties" and isinstance(inner, dict) else [(name, inner)]
    return found
