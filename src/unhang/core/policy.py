"""The settings of one tool, and how each is checked, whether it comes from code or from a file."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import inf
from typing import Any, Literal, TypedDict

from msgspec import Struct

from unhang.core import settings
from unhang.core.durations import Duration, parse_duration
from unhang.core.problems import ConfigError
from unhang.core.status import WRITE, Effect

Isolation = Literal["thread", "task", "pinned", "process"]
OFF_THE_LOOP = ("thread", "pinned")  # Under these, async work gets an event loop of its own.
WRITE_GRACE = 60.0
USUAL_CUT = 30.0
MOST_RETRIES = 100


class Breaker(Struct, frozen=True):
    after: int = 5
    pause: float = 30.0


class Policy(Struct, frozen=True):
    """Lengths are seconds; a budget that is off is infinite."""

    budget: float = 15.0
    max_budget: float = 0.0  # Never below `budget`: see `merge`.
    stream_budget: float = inf  # What `max_budget` is for a stream, which has none unless one was set.
    effect: Effect | Callable[..., str] = Effect.WRITE
    grace: float | None = None  # None: it depends on the effect and the runner.
    background: float | None = None  # A grace that is meant to be used.
    key_arg: str | None = None
    identity: tuple[str, ...] | None = None
    verify: Callable[[dict[str, Any]], Any] | None = None
    hold: float = 3600.0
    retries: int = 0
    isolation: Isolation | None = None  # None: "task" for an async tool, otherwise "thread".
    max_abandoned: int = 64
    breaker: Breaker | None = None
    secret_args: tuple[str, ...] = ()
    scope: str | Callable[..., object] = "default"
    safe_commands: tuple[str, ...] = ()
    polls: bool = False
    cut: float | None = None  # None: it depends on the effect.
    mode: Literal["enforce", "observe"] = "enforce"
    similar: bool = False
    call_id: str | Callable[..., object] | None = None
    on_error: Literal["failed", "unknown"] = "failed"
    judge: Callable[[Any], object] | None = None
    effect_assumed: bool = False  # No layer sets `effect`.
    depends_on_arguments: bool = False  # For its effect, its scope or its call id.

    def grace_for(self, effect: Effect, runners_own: float | None) -> float:
        grace = self.background or (runners_own if self.grace is None else self.grace)
        return grace if grace is not None else WRITE_GRACE if effect is WRITE else 0.0

    def cut_for(self, effect: Effect) -> float:
        """A write is not cut unless that is asked for: its late result would say whether it was done."""
        if self.mode == "observe":
            return float("inf")
        return self.cut if self.cut is not None else float("inf") if effect is WRITE else USUAL_CUT


class PolicyKeywords(TypedDict, total=False):
    """The policy as keyword arguments."""

    budget: Duration
    max_budget: Duration
    effect: str | Callable[..., str]
    grace: Duration
    background: Duration
    key_arg: str | None
    identity: Sequence[str] | None
    verify: Callable[[dict[str, Any]], Any] | None
    hold: Duration
    retries: int
    isolation: Isolation
    max_abandoned: int
    breaker: int | str | Mapping[str, object] | None
    secret_args: Sequence[str]
    scope: str | Callable[..., object]
    safe_commands: Sequence[str]
    polls: bool
    cut: Duration
    mode: Literal["enforce", "observe"]
    similar: bool
    call_id: object
    on_error: Literal["failed", "unknown"]
    judge: Callable[[Any], object] | None


def _effect(value: object) -> object:
    return value if callable(value) else Effect(settings.one_of(*Effect)(value))


def _function(value: object) -> object:
    if not callable(value):
        raise ConfigError("must be a function, so it can be set only in Python, as a keyword of @guard.tool.")
    return value


def read_call_id(value: object) -> str:
    """A number or a UUID counts as its text."""
    has_text = isinstance(value, str | int) or type(value).__name__ == "UUID"
    if not has_text or isinstance(value, bool) or not str(value).strip():
        raise ConfigError("must be text that is not empty, such as the id of a task, or a function that returns it.")
    return str(value)


def _breaker(value: object) -> Breaker | None:
    if value is False or (isinstance(value, str) and value.strip().lower() == "off"):
        return None
    if value is True:
        return Breaker()
    count = settings.whole_number(1, 10_000)
    if isinstance(value, Mapping):
        return Breaker(**settings.read_table(value, {"after": count, "pause": parse_duration}))
    return Breaker(count(value))


READERS: dict[str, settings.Reader] = {
    "budget": partial(parse_duration, off=True),
    "max_budget": partial(parse_duration, off=True),
    "effect": _effect,
    "grace": partial(parse_duration, zero=True),
    "background": lambda value: None if (seconds := parse_duration(value, off=True)) == inf else seconds,
    "key_arg": settings.text,
    "identity": settings.texts,
    "verify": _function,
    "hold": partial(parse_duration, zero=True),
    "retries": settings.whole_number(0, MOST_RETRIES),
    "isolation": settings.one_of("thread", "task", "pinned", "process"),
    "max_abandoned": settings.whole_number(1, 1_000_000),
    "breaker": _breaker,
    "secret_args": settings.texts,
    "scope": lambda value: value if callable(value) else settings.text(value),
    "safe_commands": settings.texts,
    "polls": settings.flag,
    "cut": partial(parse_duration, off=True),
    "mode": settings.one_of("enforce", "observe"),
    "similar": settings.flag,
    "call_id": lambda value: value if callable(value) else read_call_id(value),
    "on_error": settings.one_of("failed", "unknown"),
    "judge": _function,
}


def read_policy(table: object) -> dict[str, Any]:
    """Checks one layer of settings, and returns it with every value in its final form."""
    layer = settings.read_table(table, READERS)
    if layer.get("max_budget", float("inf")) < layer.get("budget", 0):
        raise settings.SettingError("max_budget", "is less than budget. Raise it, or leave it out.")
    return layer


def merge(*layers: Mapping[str, Any]) -> Policy:
    """For each key the first layer that sets it wins. Secrets add up: no layer can reveal another's."""
    merged: dict[str, Any] = {}
    for layer in reversed(layers):
        merged.update(layer)
    merged["secret_args"] = tuple(dict.fromkeys(name for layer in layers for name in layer.get("secret_args", ())))
    budget = merged.get("budget", Policy().budget)
    if merged.setdefault("max_budget", budget) < budget:  # They come from different layers, and the stronger wins.
        strongest = next(layer for layer in layers if "budget" in layer or "max_budget" in layer)
        merged["budget"] = merged["max_budget"] = strongest.get("budget", merged["max_budget"])
    if any("max_budget" in layer for layer in layers):
        merged["stream_budget"] = merged["max_budget"]
    if merged.get("mode") == "observe":  # The tool runs as it would with no guard.
        merged |= {"retries": 0, "isolation": None, "background": None}
    depends = any(callable(merged.get(key)) for key in ("effect", "scope", "call_id")) or merged.get("safe_commands")
    return Policy(**merged, effect_assumed="effect" not in merged, depends_on_arguments=bool(depends))
