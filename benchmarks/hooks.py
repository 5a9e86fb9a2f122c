"""What a hook costs, beside starting a Python that imports json and sqlite3; and how much it would block.

    python benchmarks/hooks.py [--rounds 40]
    python benchmarks/hooks.py --replay long-runs.jsonl.gz

The replay takes each shell command of recorded runs as if it had timed out, and prints those whose repeat would be
blocked. loops.py describes the file, and credits the runs.
"""

import argparse
import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path
from statistics import median

from unhang.core.command_line import commands_in
from unhang.hooks.outside import outward_part

BARE = "python -c 'import json, sqlite3'"
OUTPUT = {"stdout": "collected 212 items\n" + "tests/test_orders.py ........ [ 50%]\n" * 40 + "212 passed in 3.41s"}
CALLS = {
    "a test run": ("Bash", lambda n: {"command": f"cd app && pytest -q tests/test_{n}.py 2>&1 | tail -n 50"}),
    "a push": ("Bash", lambda n: {"command": f"git commit -am 'Step {n}' && git push origin step-{n}"}),
    "a file read": ("Read", lambda n: {"file_path": f"/app/orders_{n}.py"}),
    "an MCP write": ("mcp__crm__add_note", lambda n: {"customer": n, "text": "Called about the invoice"}),
}


def measure(rounds):
    times = defaultdict(list)
    with tempfile.TemporaryDirectory() as home:
        # As installed: with bytecode, and with the config and the journal in their usual places.
        env = {"HOME": home, "PATH": os.environ["PATH"], "PYTHONPYCACHEPREFIX": f"{home}/bytecode"}
        config = Path(home, ".config/unhang/unhang.toml")
        config.parent.mkdir(parents=True)
        config.write_text('[hooks]\noutside = ["./ship *"]\n')

        def run(command, event):
            began = time.perf_counter()
            data = json.dumps({"session_id": "benchmark", "cwd": home} | event)
            done = subprocess.run(command, input=data, env=env, cwd=home, capture_output=True, text=True, check=True)
            assert not done.stderr, done.stderr
            return time.perf_counter() - began

        hook = [sys.executable, "-m", "unhang", "hook", "claude-code"]
        for number in range(rounds + 1):
            for name, (tool, arguments) in CALLS.items():
                call = {"tool_name": tool, "tool_input": arguments(number), "tool_use_id": f"{name} {number}"}
                times[BARE].append(run([sys.executable, "-c", "import json, sqlite3"], {}))
                times[f"before {name}"].append(run(hook, call | {"hook_event_name": "PreToolUse"}))
                times[f"after {name}"].append(
                    run(hook, call | {"hook_event_name": "PostToolUse", "tool_response": OUTPUT})
                )
            if number == 0:
                times.clear()
        run(hook, {"hook_event_name": "SessionEnd"})
        time.sleep(2)  # For the session's watcher, which ends now.
    print("| process | median | ratio |\n|---|---|---|")
    for name, each in times.items():
        print(f"| {name} | {median(each) * 1000:.0f} ms | {median(each) / median(times[BARE]):.1f}× |")


def replay(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as runs:
        calls = [call for run in map(json.loads, runs) for call in run["calls"]]
    lines = [call["args"]["command"] for call in calls if "bash" in call["tool"] and "command" in call["args"]]
    blocked = Counter(line for line in lines if any(map(outward_part, commands_in(line))))
    for line, count in blocked.most_common():
        print(f"{count}× {line!r}")
    print(
        f"{blocked.total():,} of {len(lines):,} commands ({blocked.total() / len(lines):.2%}) would block their repeat."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=40)
    parser.add_argument("--replay", type=Path, metavar="RUNS", help="recorded runs as JSON lines, plain or .gz")
    options = parser.parse_args()
    if options.replay and not options.replay.is_file():
        parser.error(f"{options.replay} is not a file")
    replay(options.replay) if options.replay else measure(options.rounds)


if __name__ == "__main__":
    main()
