"""What the checks run, and how they look at it."""

import ctypes
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import psutil

WINDOWS = sys.platform == "win32"
UNDER_WINE = WINDOWS and hasattr(ctypes.WinDLL("ntdll"), "wine_get_version")
UNHANG = str(Path(sysconfig.get_path("scripts"), "unhang.exe" if WINDOWS else "unhang"))
PYTHON = [sys.executable, "-S", "-c"]

PERCENTS = ["%SECRET%", "100%", "a%20b%20c", "%SECRET:h=x%"]
HOSTILE = [
    *("pkg@^1.2", "postgres://h/db?a=1&sslmode=require", "a|b", "<in>", "(a)", "a b", "", "café", "a,b;c=d"),
    *("*", "~/x", "$SECRET", "pa$$word", "${SECRET}", "!SECRET!", "C:\\a b\\", '{"a": "b&c"}', 'x\\"y'),
    'one"&echo>injected&rem',
    # Wine's cmd expands what a batch file's %* gives it a second time. Windows' own does not.
    *([] if UNDER_WINE else PERCENTS),
]

# Leaves an orphan that has dropped the environment, and hangs. Both pids go to the file "pids".
FAMILY = """
import os, subprocess, sys, time
NAP = "import os, time; print(os.getpid(), file=open('pids', 'a'), flush=True); time.sleep(600)"
START = "import os, subprocess, sys; subprocess.Popen(sys.argv[1:], env={'SYSTEMROOT': os.getenv('SYSTEMROOT', '')})"
subprocess.call([sys.executable, "-S", "-c", START, sys.executable, "-S", "-c", NAP])
exec(NAP)
"""


def unhang(*args, **options):
    options = options if "stdin" in options else {"input": "", **options}
    return subprocess.run([UNHANG, *map(str, args)], capture_output=True, encoding="utf-8", errors="replace", **options)


def eventually(check, timeout=120):
    deadline = time.monotonic() + timeout
    while not (value := check()):
        assert time.monotonic() < deadline, f"still {value!r} after {timeout} s"
        time.sleep(0.05)
    return value


def processes_in_file(count):
    eventually(lambda: Path("pids").exists() and len(Path("pids").read_text().split()) >= count)
    return [psutil.Process(int(pid)) for pid in Path("pids").read_text().split()]


def alive(process):
    try:
        return process.is_running() and (WINDOWS or process.status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False


def assert_all_end(processes):
    try:
        eventually(lambda: not any(map(alive, processes)), 30)
    finally:
        for process in filter(alive, processes):
            process.kill()
