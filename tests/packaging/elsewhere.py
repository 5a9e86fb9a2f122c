"""Makes this Linux look like Windows or macOS to unhang's own modules, as far as missing names and /proc go.

Typeshed, which mypy carries, says which names each platform lacks. Other modules see the real ones, and what is left
behaves as on Linux, so this finds a missing fallback and not a wrong one.
"""

import ast
import builtins
import os
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType, SimpleNamespace

STUBS = Path(find_spec("mypy").origin).parent / "typeshed" / "stdlib"


def pretend(platform):
    real_import = builtins.__import__
    changed = {
        "sys": {"platform": platform},
        "os": {"name": "nt" if platform == "win32" else "posix", "path": View(os.path, (), {"exists": _exists})},
    }

    def import_(name, globals=None, locals=None, fromlist=(), level=0):
        module = real_import(name, globals, locals, fromlist, level)
        if not _is_ours(globals or {}) or name not in sys.stdlib_module_names:
            return module
        here, there = declared(name, "linux"), declared(name, platform)
        if here and not there:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        view = View(module, here - there, changed.get(name, {}))
        if lacking := [each for each in fromlist or () if not hasattr(view, each)]:
            raise ImportError(f"cannot import {lacking} from {name!r}")
        return view

    builtins.__import__ = import_
    sys.addaudithook(_hide_proc)


class View(ModuleType):
    def __init__(self, module, missing, changed):
        vars(self).update(changed, _module=module, _missing=missing)

    def __getattr__(self, name):
        if name in self._missing:
            raise AttributeError(f"module {self._module.__name__!r} has no attribute {name!r}")
        return getattr(self._module, name)


@cache
def declared(module, platform):
    stub = next((path for path in (STUBS / f"{module}.pyi", STUBS / module / "__init__.pyi") if path.exists()), None)
    system = SimpleNamespace(platform=platform, version_info=sys.version_info)
    names = _names(ast.parse(stub.read_text()).body, system) if stub else ()
    return {name for name in names if not name.startswith("__")}


def _names(statements, system):
    for node in statements:
        match node:
            case ast.If():
                yield from _names(node.body if eval(ast.unparse(node.test), {"sys": system}) else node.orelse, system)
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.AnnAssign(target=ast.Name(id=name)):
                yield name
            case ast.Assign(targets=[ast.Name(id=name)]):
                yield name
            case ast.ImportFrom():
                yield from (alias.asname for alias in node.names if alias.asname == alias.name)


def _is_ours(namespace):
    return namespace.get("__name__", "").partition(".")[0] == "unhang"


def _exists(path):
    return not str(path).startswith("/proc") and os.path.exists(path)


def _hide_proc(event, arguments):
    reads = event in ("open", "os.listdir", "os.scandir")
    if reads and str(arguments[0]).startswith("/proc") and _is_ours(sys._getframe(1).f_globals):
        raise FileNotFoundError(arguments[0])
