"""Pickles a call for a worker.

What the worker can import goes by name, so a module's connections and caches are made there once and stay warm.
The rest goes by value: `__main__`, closures, lambdas, and modules that were loaded from a path.

What goes by value takes along the globals that it names, except those that only the body of a class inside it names.
"""

import io
import marshal
import pickle
import sys
import weakref
from collections.abc import Callable
from functools import lru_cache
from pkgutil import resolve_name
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from unhang.runners.process import channel

MAX_WRAPPERS = 20  # Decorators around one function.

# Classes that went by value, by their id. They come back by that id: see `results.py`.
sent_classes: "weakref.WeakValueDictionary[int, type]" = weakref.WeakValueDictionary()


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self) -> None:
        self._buffer = io.BytesIO()
        super().__init__(self._buffer)

    def dumps(self, value: object) -> bytes:
        self.dump(value)
        if self._buffer.tell() > channel.MAX_PICKLE:
            raise pickle.PicklingError(f"it is larger than {channel.MAX_PICKLE:,} bytes")
        return self._buffer.getvalue()

    def reducer_override(self, value: Any) -> Any:
        if type(value) is CodeType:  # cloudpickle drops the name of the file, which tracebacks and diagnosis need.
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


class CallPickler(Pickler):
    def __init__(self) -> None:
        super().__init__()
        self.modules: set[str] = set()  # What the worker has to import.
        self._classes: dict[int, type] = {}

    def dumps_call(self, *call: object) -> bytes:
        return self.dumps((*call, self._classes))  # Last, so it is full by the time that it is pickled.

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            self._goes_by_name(value)
        if not isinstance(value, (FunctionType, type)):
            return super().reducer_override(value)
        if type(value) is FunctionType and value.__module__ == "cloudpickle.cloudpickle":
            return NotImplemented  # These helpers are most of what a function that goes by value refers to.
        module = sys.modules.get(value.__module__)
        is_local = "<" in value.__qualname__
        if module and not is_local and self._goes_by_name(module):
            depth = _depth_under_decorators(module, value)
            if depth == 0:
                return NotImplemented  # By name, as cloudpickle would also find, at twice the cost.
            if depth:
                return _undecorated, (f"{value.__module__}:{value.__qualname__}", depth)
        reduced = super().reducer_override(value)
        if isinstance(value, type) and reduced is not NotImplemented:
            self._classes[id(value)] = sent_classes[id(value)] = value
        return reduced

    def _goes_by_name(self, module: ModuleType) -> bool:
        name = module.__name__
        if name in self.modules:
            return True
        if name == "__main__" or sys.modules.get(name) is not module:
            return False
        if not _importable(module):
            cloudpickle.register_pickle_by_value(module)
        if any(f"{name}.".startswith(f"{each}.") for each in cloudpickle.list_registry_pickle_by_value()):
            return False
        self.modules.add(name)
        return True


def _importable(module: ModuleType) -> bool:
    spec = getattr(module, "__spec__", None)
    if getattr(spec, "_initializing", False):
        return False  # It calls a tool while it is being imported, and would do so again in the worker.
    if spec is None:  # Made by hand: by a package that the worker imports too, or else out of its reach.
        return "." in module.__name__
    return not spec.has_location or _on_path(module.__name__, tuple(sys.path))


@lru_cache(maxsize=1024)
def _on_path(name: str, _path: tuple[str, ...]) -> bool:
    parent = name.rpartition(".")[0]
    if parent and not _on_path(parent, _path):
        return False
    places = getattr(sys.modules.get(parent), "__path__", None)
    return any(finder.find_spec(name, places) for finder in sys.meta_path if hasattr(finder, "find_spec"))


def _depth_under_decorators(module: ModuleType, function: FunctionType | type) -> int | None:
    """The name of a decorated function leads to its wrapper. This counts the `__wrapped__` from there to it."""
    found: object = module
    for name in function.__qualname__.split("."):
        found = getattr(found, name, None)
    for depth in range(MAX_WRAPPERS):
        if found is function:
            return depth
        found = getattr(found, "__wrapped__", None)
    return None


def _undecorated(name: str, depth: int) -> Callable[..., Any]:
    function: Any = resolve_name(name)
    for _ in range(depth):
        function = function.__wrapped__
    return function  # type: ignore[no-any-return]
