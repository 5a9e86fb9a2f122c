"""The `unhang` command."""

import gc
import os
import sys
from contextlib import suppress
from types import SimpleNamespace
from typing import Any


def main() -> None:
    if sys.argv[1:2] == ["hook"]:
        _run_hook(sys.argv[2:])
    from unhang import cli

    cli.main()


def _run_hook(words: list[str]) -> None:
    """A hook runs twice for each tool call, and importing click would double its time. Returns if click is needed."""
    options = dict(zip(words[1::2], words[2::2], strict=False))
    if len(words) % 2 and not words[0].startswith("-") and options.keys() <= {"--config", "--journal"}:
        gc.disable()  # Collecting would take a tenth of its short life.
        _import_libraries_lean()
        from unhang.hooks.main import run_hook

        os._exit(run_hook(words[0], options.get("--config"), options.get("--journal")))  # All is written and closed.


def _import_libraries_lean() -> None:
    """For features that we do not use, these two would load modules that take a quarter of a hook's time."""
    unused: dict[str, Any] = {"typing_extensions": None, "importlib.resources": SimpleNamespace(files=None)}
    hidden = unused.keys() - sys.modules.keys()
    sys.modules.update({name: unused[name] for name in hidden})
    with suppress(ImportError):  # A version that needs them is imported later, in the usual way.
        import msgspec  # noqa: F401
        import tree_sitter_bash  # noqa: F401
    for name in hidden:
        del sys.modules[name]


if __name__ == "__main__":
    main()
