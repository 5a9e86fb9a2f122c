"""Works out the policy of a call from its layers, once for each combination."""

import warnings
from collections.abc import Mapping
from typing import Any

from unhang.config import Config
from unhang.core.policy import Policy, merge, read_policy
from unhang.core.problems import ConfigError, did_you_mean
from unhang.core.record import LONGEST_NAME
from unhang.core.redaction import printable

MOST_CACHED = 2048
NOTHING: Mapping[str, Any] = {}


class Policies:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._cache: dict[object, Policy] = {}

    def resolve(
        self,
        tool: str,
        keywords: Mapping[str, Any] = NOTHING,
        *,
        declared: Mapping[str, Any] = NOTHING,
        hints: Mapping[str, Any] = NOTHING,
    ) -> Policy:
        """Strongest first: keywords at the call, the config's entries, the decorator, annotations, `[defaults]`."""
        is_bare = not (keywords or declared or hints)
        key = tool if is_bare else (tool, *keywords.items(), None, *declared.items(), None, *hints.items())
        try:
            return self._cache[key]
        except KeyError:
            if len(self._cache) >= MOST_CACHED:
                self._cache.clear()
            policy = self._cache[key] = self._merge(tool, keywords, declared, hints)
            return policy
        except TypeError:  # A list among the keywords.
            return self._merge(tool, keywords, declared, hints)

    def _merge(self, tool: str, *in_code: Mapping[str, Any]) -> Policy:
        keywords, declared, hints = (checked(tool, layer) for layer in in_code)
        entries = [entry for _, entry in self._config.entries_for(tool)]
        return merge(keywords, *entries, declared, hints, self._config.defaults)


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
