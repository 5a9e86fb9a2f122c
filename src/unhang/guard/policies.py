"""Works out the policy of a call from its layers, once for each combination."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import msgpack
from msgspec.structs import asdict, replace

from unhang.config import Config
from unhang.core.policy import Policy, merge, read_policy
from unhang.core.problems import ConfigError, did_you_mean
from unhang.core.record import LONGEST_NAME
from unhang.core.redaction import printable
from unhang.core.settings import plain_key

MOST_CACHED = 2048
NOTHING: Mapping[str, Any] = {}

_Functions = list[tuple[str, int, str]]  # The field, and the layer and the name that it comes from.


class Policies:
    """The cache holds nothing of a caller's. A function among the settings is taken from each call anew."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._cache: dict[object, tuple[Policy, _Functions]] = {}

    def resolve(
        self,
        tool: str,
        keywords: Mapping[str, Any] = NOTHING,
        *,
        declared: Mapping[str, Any] = NOTHING,
        hints: Mapping[str, Any] = NOTHING,
    ) -> Policy:
        """Strongest first: keywords at the call, the config's entries, the decorator, annotations, `[defaults]`."""
        if "call_id" in keywords and not callable(keywords["call_id"]):  # It is new for each call.
            others = {name: value for name, value in keywords.items() if name != "call_id"}
            policy = self.resolve(tool, others, declared=declared, hints=hints)
            return replace(policy, **checked(tool, {"call_id": keywords["call_id"]}))
        layers = keywords, declared, hints
        try:
            key = _encode((tool, layers)) if keywords or declared or hints else tool  # 1 is not True there.
        except Exception:
            return self._merge(tool, *layers)
        if (known := self._cache.get(key)) is None:
            if len(self._cache) >= MOST_CACHED:
                self._cache.clear()
            policy = self._merge(tool, *layers)
            self._cache[key] = _without_functions(policy, layers)
            return policy
        policy, functions = known
        return replace(policy, **{field: layers[i][name] for field, i, name in functions}) if functions else policy

    def _merge(self, tool: str, *in_code: Mapping[str, Any]) -> Policy:
        keywords, declared, hints = (checked(tool, layer) for layer in in_code)
        entries = [entry for _, entry in self._config.entries_for(tool)]
        return merge(keywords, *entries, declared, hints, self._config.defaults)


def _stand_in(value: object) -> object:
    if not callable(value):
        raise TypeError
    return msgpack.Ext(0, b"")


_encode = msgpack.Encoder(enc_hook=_stand_in).encode


def _without_functions(policy: Policy, layers: Sequence[Mapping[str, Any]]) -> tuple[Policy, _Functions]:
    given = [(i, name, value) for i, layer in enumerate(layers) for name, value in layer.items() if callable(value)]
    sources = {
        field: (i, name)
        for i, name, function in reversed(given)
        for field, value in asdict(policy).items()
        if value is function and field == plain_key(name)
    }
    return replace(policy, **dict.fromkeys(sources)), [(field, *source) for field, source in sources.items()]


def checked(tool: str, layer: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(tool, str):
        raise TypeError(f"The name of a tool must be text, not {type(tool).__name__}.")
    try:
        return read_policy(layer)
    except ConfigError as error:
        raise ConfigError(printable(f"{tool[:LONGEST_NAME]}: {error}")) from None


def check_names(
    tool: str, layer: Mapping[str, Any], parameters: frozenset[str] | None, *, only_warn: bool = False
) -> None:
    """A misspelt argument would quietly switch a protection off."""
    if parameters is None:
        return
    for key in ("key_arg", "identity", "secret_args"):
        names = layer.get(key) or ()
        for name in {names} - parameters if isinstance(names, str) else set(names) - parameters:
            remedy = did_you_mean(name, sorted(parameters)) if parameters else "It takes none."
            if key == "secret_args" and not remedy.startswith("Did you mean"):
                continue  # It names a key inside an argument, as it may.
            problem = f'{tool}: {key} names "{name}", which is not one of its arguments. {remedy}'
            if key != "secret_args" and not only_warn:
                raise ConfigError(problem)
            warnings.warn(problem, stacklevel=4)
