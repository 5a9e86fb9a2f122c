"""Takes out of a call's identity what pydantic has done to the model's arguments.

A fresh id or time stays in if a validator or `__post_init__` sets it, or a `default_factory` in a dataclass with
aliases.
"""

import copy
from collections.abc import Iterable
from dataclasses import MISSING, Field, fields, is_dataclass
from datetime import date
from typing import Any
from uuid import UUID

from pydantic import BaseModel, SecretBytes, SecretStr


def as_sent(value: Any, raw: Any, seen: set[int]) -> Any:
    """A fresh id or time from a `default_factory` would make a repeat a new call, and all URLs would look alike.

    `raw` is the JSON that `value` was made from, or None if that is not known.
    """
    if any(base.__module__ == "pydantic.networks" for base in type(value).__mro__):
        return str(value)
    if isinstance(value, SecretStr | SecretBytes):
        return value.get_secret_value()
    is_record = isinstance(value, BaseModel) or is_dataclass(type(value))
    if not (is_record or type(value) in (dict, list, tuple, set, frozenset)) or id(value) in seen:
        return value
    seen.add(id(value))  # A validator may have made a cycle.
    if isinstance(value, BaseModel):
        held = _entries(vars(value), raw, seen)
        return value.model_copy(update={name: None if _is_generated(value, name) else held[name] for name in held})
    if is_record:
        return _dataclass(value, raw, seen)
    if isinstance(value, dict):
        return _entries(value, raw, seen)
    in_order = isinstance(value, list | tuple) and isinstance(raw, list) and len(raw) == len(value)
    return type(value)(as_sent(item, raw[n] if in_order else None, seen) for n, item in enumerate(value))


def _entries(entries: dict[Any, Any], raw: Any, seen: set[int]) -> dict[Any, Any]:
    fits = _fits(raw, entries)
    return {name: as_sent(item, raw.get(name, {}) if fits else None, seen) for name, item in entries.items()}


def _fits(raw: Any, names: Iterable[Any]) -> bool:
    """Whether a name that `raw` lacks was left out. With an alias in it, we cannot tell."""
    return isinstance(raw, dict) and not raw.keys() - names


def _dataclass(record: Any, raw: Any, seen: set[int]) -> Any:
    """Unlike a model, it does not remember which of its fields were given."""
    held = _entries({one.name: getattr(record, one.name, None) for one in fields(record)}, raw, seen)
    twin, given = copy.copy(record), raw if _fits(raw, held) else held
    if twin is record:  # An enum's member, say. The tool must get it unchanged.
        return record
    for one in fields(record):
        is_fresh = one.name not in given and _may_be_fresh(one, held[one.name])
        object.__setattr__(twin, one.name, None if is_fresh else held[one.name])  # It may be frozen.
    return twin


def _may_be_fresh(field: Field[Any], value: object) -> bool:
    factory = getattr(field.default, "default_factory", field.default_factory)  # The default may be pydantic's Field.
    return factory not in (None, MISSING) and isinstance(value, str | int | float | UUID | date) and bool(value)


def _is_generated(record: BaseModel, name: str) -> bool:
    field = type(record).model_fields.get(name)
    factory = field.default_factory if field and name not in record.model_fields_set else None
    return factory not in (None, list, dict, set)
