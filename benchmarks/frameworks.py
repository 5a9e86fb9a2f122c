"""What each agent framework does about a tool that hangs, alone and with unhang. Prints a table for the docs.

Each cell is a process of its own. In it a scripted model calls a write that never answers, and then calls it again.
"""

import asyncio
import contextlib
import json
import logging
import os
import shutil
import signal
import sys
import tempfile
import time
import warnings
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import tests.conftest  # noqa: F401  Switches the frameworks' telemetry off.
import unhang
from tests.integrations.harness import harness_for
from tests.integrations.harness.base import MAY_HAVE_HAPPENED, Script, ask
from tests.integrations.harness.mailer import Mailer
from unhang.mcp.stub.ledger import Ledger

BUDGET = 2
PATIENCE = 25
FRAMEWORKS = {
    "strands": ("Strands", "strands-agents"),
    "openai_agents": ("OpenAI Agents", "openai-agents"),
    "langchain": ("LangChain", "langchain"),
    "pydantic_ai": ("Pydantic AI", "pydantic-ai-slim"),
    "adk": ("Google ADK", "google-adk"),
}
TOOLS = {"def": "`def`", "async def": "`async def`", "mcp": "MCP, stdio", "mcp timeout": "MCP, own timeout set"}


async def play(framework, kind, guarded, path):
    harness, mailer, ledger = harness_for(framework), Mailer(), Ledger(f"{path}.ledger")
    # With the framework's own timeout set, that is the one to fire.
    settings = {"defaults": {"budget": 60 if kind == "mcp timeout" else BUDGET}}
    guard = unhang.Guard(settings, "memory") if guarded else None
    if kind.startswith("mcp"):
        stub = SimpleNamespace(command=sys.executable, args=["-m", "unhang", "stub", "--ledger", ledger.path])
        tools = harness.mcp(stub, timeout=2 * BUDGET if kind == "mcp timeout" else None)
        calls = [ask("silent", text="pay") for _ in range(2)]
    else:
        tools = contextlib.nullcontext([mailer.tool(kind)])
        calls = [ask("send", to="ann") for _ in range(2)]
    async with tools as opened:
        try:
            ending = await harness(Script(*calls), opened, guard).run()
        except Exception as error:
            ending = type(error).__name__
        report = {"shown": calls[0].shown, "effects": len(mailer.sent + ledger.effects), "ending": ending}
        path.write_text(json.dumps(report))


def start(*cell):
    """Forked, because the imports take seconds. The child still exits as any program does."""
    if pid := os.fork():
        return pid
    os.setsid()
    asyncio.run(play(*cell))
    sys.exit()


def wait_for(pids):
    """Those that have not exited in time, which are then killed."""
    deadline, running = time.monotonic() + PATIENCE, set(pids)
    while running and time.monotonic() < deadline:
        time.sleep(0.1)
        running = {pid for pid in running if os.waitpid(pid, os.WNOHANG)[0] == 0}
    for pid in running:
        os.killpg(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
    return running


def describe(path, stuck):
    if not path.exists():
        return "**hangs**" if stuck else "crashed"
    report = json.loads(path.read_text())
    shown, effects = report["shown"] or "", report["effects"]
    parts = ["told it may have happened" if MAY_HAVE_HAPPENED in shown else f'told "{shown}"']
    parts.append("1 effect" if effects == 1 else f"**{effects} effects**")
    if report["ending"] != "finished":
        parts.append(f"run ends with `{report['ending']}`")
    return "; ".join([*parts, "**cannot exit**"] if stuck else parts)


def main():
    logging.disable()
    warnings.simplefilter("ignore")
    for framework in FRAMEWORKS:
        harness_for(framework)
    folder, cells = Path(tempfile.mkdtemp()), {}
    # A server must start within some frameworks' timeouts, so only a few start at once.
    for kind in TOOLS:
        batch = [(framework, kind, guarded) for framework in FRAMEWORKS for guarded in (False, True)]
        cells |= {cell: start(*cell, folder / str(cell)) for cell in batch}
        time.sleep(2 * BUDGET)
    stuck = wait_for(cells.values())

    print("| framework | tool that hangs | alone | with unhang |\n|---|---|---|---|")
    for framework, (title, package) in FRAMEWORKS.items():
        for number, (kind, label) in enumerate(TOOLS.items()):
            pair = [(framework, kind, guarded) for guarded in (False, True)]
            found = [describe(folder / str(cell), cells[cell] in stuck) for cell in pair]
            print("|", "" if number else f"{title} {version(package)}", "|", " | ".join([label, *found]), "|")
    print(f'\nWith mcp {version("mcp")}. "Hangs" means still waiting after {PATIENCE} s.')
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
