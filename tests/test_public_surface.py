"""Pins all that users can come to depend on. A line may be added to the snapshot; none may change or go.

After adding to the surface, write the snapshot again: `.venv/bin/python -m tests.test_public_surface`
"""

import dataclasses
import enum
import importlib
import inspect
import pkgutil
import re
import tempfile
import tomllib
from contextlib import closing
from pathlib import Path

import click
import msgspec
import pytest

import unhang
import unhang.integrations
from tests.fixtures.journals import DUMPS, restore
from tests.support import cli
from tests.support.tools import ROOT
from unhang.agents.run import AgentRun
from unhang.alerts import list_alerts
from unhang.alerts.model import Delivery
from unhang.cli import unhang as command_line
from unhang.config import load_config
from unhang.core.events import EventKind
from unhang.core.policy import PolicyKeywords
from unhang.journal import open_journal
from unhang.mcp import results
from unhang.mcp.health import Check
from unhang.runners.context import CallContext
from unhang.telemetry.budgets import Suggestion
from unhang.testing import plugin
from unhang.ui.app import make_app

SNAPSHOT = Path(__file__).with_name("public_surface.txt")
MODULES = ["unhang", "unhang.mcp", "unhang.telemetry", "unhang.testing"]
ADAPTERS = [
    module.name
    for module in pkgutil.iter_modules(unhang.integrations.__path__, "unhang.integrations.")
    if "._" not in module.name
]
CONTEXT_MANAGERS = ("__enter__", "__aenter__")


def python_names():
    for module in map(importlib.import_module, MODULES + ADAPTERS):
        for name in sorted(module.__all__):
            yield from describe(f"{module.__name__}.{name}", getattr(module, name), module.__name__ not in ADAPTERS)
    yield from members("unhang.current()", CallContext)
    # The rest of a run is for the guard and the adapters.
    yield from members("Guard.agent()", AgentRun, only=("step", "cancel", *CONTEXT_MANAGERS))
    yield from (f"**policy: {name}" for name in PolicyKeywords.__annotations__)
    yield f"Event.kind: {', '.join(EventKind.__args__)}"
    yield from (f"pytest fixture {name}" for name in vars(plugin) if name.startswith("unhang_"))


def describe(name, thing, with_members):
    if not inspect.isclass(thing):
        yield signature(name, thing)
    elif issubclass(thing, enum.Enum):
        yield f"enum {name}: {', '.join(f'{member.name}={member.value}' for member in thing)}"
    elif issubclass(thing, Exception):
        yield f"exception {name}({', '.join(base.__name__ for base in thing.__mro__[1:-2] if base.__name__[0] != '_')})"
        yield from members(name, thing)
    elif with_members:
        yield f"class {name if fields(thing) else signature(name, thing)}"
        yield from members(name, thing)
    else:  # An adapter's methods are its framework's hooks.
        yield f"class {signature(name, thing)}"


def members(name, cls, only=None):
    own = [base for base in cls.__mro__ if base.__module__.startswith("unhang")]
    if unhang.Guard in own[1:]:
        own.remove(unhang.Guard)
        yield f"{name} is a Guard"
    found = {key: getattr(cls, key) for base in own for key in vars(base)}
    found |= dict.fromkeys([*fields(cls), *(key for base in own for key in assigned_in(base))])
    for key, value in sorted(found.items()):
        if key in only if only else (key[0] != "_" and key != "engine") or key in CONTEXT_MANAGERS:
            yield signature(f"{name}.{key}", value) if inspect.isfunction(value) else f"{name}.{key}"


def fields(cls):
    if dataclasses.is_dataclass(cls):
        return [field.name for field in dataclasses.fields(cls)]
    return getattr(cls, "__struct_fields__", ())


def assigned_in(cls):
    return re.findall(r"\bself\.(\w+)(?=(?:[:,][^=\n]+)? = )", inspect.getsource(cls))


def signature(name, function):
    parameters = inspect.signature(function).parameters.values()
    plain = inspect.Signature([each.replace(annotation=each.empty) for each in parameters if each.name != "self"])
    return f"{name}{plain}{' async' if inspect.iscoroutinefunction(function) else ''}"


def commands(command=command_line, name="unhang"):
    yield name
    for parameter in command.params:
        if isinstance(parameter, click.Argument):
            yield f"{name} {parameter.make_metavar(click.Context(command))}"
        else:
            choices = "|".join(getattr(parameter.type, "choices", ()))
            value = "" if parameter.is_flag else f" {choices or 'VALUE'}{'...' if parameter.multiple else ''}"
            yield f"{name} {', '.join(parameter.opts)}{value}"
    if isinstance(command, click.Group):
        for each in sorted(command.list_commands(None)):
            yield from commands(command.get_command(None, each), f"{name} {each}")


def config_keys():
    """Taken from the error for an unknown key or value, which lists those that are known."""
    unknown = "9" * 30
    tables = ["", "defaults", "defaults.breaker", "tools.NAME", "alerts", "alerts.channels", "loops", "journal"]
    choices = ["defaults.effect", "defaults.isolation", "alerts.channels.type", "loops.action", "journal.when_down"]
    for path in [*tables, "servers.NAME", *choices]:
        table = unknown if path in choices else {unknown: 1}
        for key in reversed(path.split(".") if path else []):
            table = {key: table}
        with pytest.raises(unhang.ConfigError) as raised:
            load_config(table)
        for known in re.search(r"Use one of: (.*)\.", str(raised.value))[1].split(", "):
            yield f'{path} = "{known}"' if path in choices else f"{path}.{known}".lstrip(".")


def json_keys():
    with tempfile.TemporaryDirectory() as directory:
        path = restore(DUMPS[-1], directory)
        call = cli.json_lines("calls", "--journal", path)[0]
        printed = {
            "calls": call,
            "show": cli.json_lines("show", call["id"], "--journal", path)[0],
            "alerts": cli.json_lines("alerts", "--journal", path)[0],
        }
        with closing(open_journal(path)) as journal:
            printed["webhook"] = list_alerts(journal)[0].content()
    yield from (f"{name}: {key}" for name, keys in printed.items() for key in sorted(keys))
    shapes = {
        "alerts: deliveries.": Delivery,
        "budgets: ": Suggestion,
        "diagnose: ": unhang.Diagnosis,
        "health: ": Check,
    }
    for prefix, shape in shapes.items():
        yield from keys_of(msgspec.inspect.type_info(shape), prefix)


def keys_of(shape, prefix):
    for field in getattr(shape, "fields", ()):
        yield prefix + field.encode_name
        yield from keys_of(field.type, f"{prefix}{field.encode_name}.")
    for inner in filter(None, [*getattr(shape, "types", ()), getattr(shape, "item_type", None)]):
        yield from keys_of(inner, prefix)


def routes():
    for route in make_app(open_journal("memory"), bytes).routes:
        yield f"{','.join(sorted(route.methods - {'HEAD'}))} {route.path}"


def mcp_meta():
    outcome = unhang.Outcome("id", "tool", unhang.Status.OK, late=True, age=1.0, running=True)
    for name, keys in results.with_outcome({}, outcome)["_meta"].items():
        yield from (f"{name}: {key}" for key in keys)


def in_source(pattern, directory=""):
    files = (ROOT / "src" / "unhang" / directory).rglob("*.py")
    return sorted({name for file in files for name in re.findall(pattern, file.read_text(encoding="utf-8"))})


def surface():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    sections = {
        "Python": python_names(),
        "Extras": sorted(project["optional-dependencies"]),
        "Commands": commands(),
        "Config": config_keys(),
        "Environment": in_source(r'"((?:UNHANG|NOTIFLY)_[A-Z_]*[A-Z])"'),
        "JSON": json_keys(),
        "Routes of unhang ui": routes(),
        "Metrics and span attributes": in_source(r'"((?:unhang[_.]|gen_ai\.)[a-z_.]+)"', "telemetry"),
        "MCP _meta": mcp_meta(),
    }
    return "\n".join(f"# {name}\n" + "".join(f"{line}\n" for line in lines) for name, lines in sections.items())


def test_the_public_surface_is_as_pinned():
    assert surface().splitlines() == SNAPSHOT.read_text().splitlines(), __doc__


def test_the_page_on_the_command_line_names_every_command_and_key():
    page = (ROOT / "docs" / "cli.md").read_text()
    keys = re.findall(r"^(?:calls|alerts|budgets|diagnose|health): (\w+)$", SNAPSHOT.read_text(), re.MULTILINE)
    assert keys and [name for name in [*command_line.list_commands(None), *keys] if f"`{name}" not in page] == []


if __name__ == "__main__":
    SNAPSHOT.write_text(surface())
