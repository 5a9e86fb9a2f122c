"""Usage: python -m benchmarks.comparison, from the repository's root. It installs the peers into .tools/comparison."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks.comparison.contenders import LIBRARIES
from benchmarks.comparison.trial import ROOT, best

ENVIRONMENT = ROOT / ".tools" / "comparison"
PYTHON = str(ENVIRONMENT / "bin" / "python")
AT_ONCE = 3
CASES = {
    "sleep": "back from a sleep",
    "silent_socket": "back from a silent socket",
    "spin": "back from a spin",
    "spin_is_stopped": "the spin is stopped",
    "regex_holds_the_gil": "back from a regex that holds the GIL",
    "swallowed_cancel": "back from a swallowed cancel",
    "healthy_after_twenty_hangs": "a healthy call after twenty hangs",
    "pool_comes_back": "a pool of three connections is back after three hangs",
    "grandchild_is_stopped": "the tool's grandchild is stopped",
    "exit_while_hanging": "exit with a call still hanging",
    "own_timeout_error": "the tool's own `TimeoutError` is told apart",
    "repeat_after_timeout": "a repeat after a timeout",
    "repeat_after_crash": "a repeat after a crash",
}


def install():
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--allow-existing", "--python", sys.executable, ENVIRONMENT], check=True)
    packages = ["--requirement", ROOT / "requirements" / "comparison.txt", "--editable", ROOT]
    subprocess.run([*uv, "pip", "install", "--python", PYTHON, "--compile-bytecode", *packages], check=True)


def row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def compare_cases():
    row("", *LIBRARIES)
    row(*["---"] * (len(LIBRARIES) + 1))
    with ThreadPoolExecutor(AT_ONCE) as pool:
        verdicts = {title: pool.map(partial(best, PYTHON, case), LIBRARIES) for case, title in CASES.items()}
        for title, cells in verdicts.items():
            row(title, *cells)


install()
compare_cases()
