"""Takes out of a call's identity what pydantic has done to the model's arguments."""

from typing import Any

from pydantic import AnyUrl, BaseModel, SecretBytes, SecretStr


def as_sent(value: Any, seen: set[int]) -> Any:
    """A fresh id or time from a `default_factory` would make a repeat a new call, and all URLs would look alike."""
    if isinstance(value, AnyUrl):
        return str(value)
    if isinstance(value, SecretStr | SecretBytes):
        return value.get_secret_value()
    if not (isinstance(value, BaseModel) or type(value) in (dict, list, tuple)) or id(value) in seen:
        return value
    seen.add(id(value))  # A validator may have made a cycle.
    if isinstance(value, BaseModel):
        fields = vars(value).items()
        return value.model_copy(update={n: None if _is_generated(value, n) else as_sent(v, seen) for n, v in fields})
    if isinstance(value, dict):
        return {name: as_sent(item, seen) for name, item in value.items()}
    return type(value)(as_sent(item, seen) for item in value)


def _is_generated(record: BaseModel, name: str) -> bool:
    field = type(record).model_fields.get(name)
    factory = field.default_factory if field and name not in record.model_fields_set else None
    return factory not in (None, list, dict, set)
