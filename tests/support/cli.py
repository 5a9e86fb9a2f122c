"""Runs the command line, and small programs, as a user would."""

import json
import subprocess
import sys
import textwrap

UNHANG = [sys.executable, "-m", "unhang"]


def unhang(*args, timeout=60, **options):
    return subprocess.run([*UNHANG, *map(str, args)], capture_output=True, text=True, timeout=timeout, **options)


def json_lines(*args, **options):
    done = unhang(*args, "--json", **options)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def python(source, *args):
    """The command that runs `source`."""
    return [sys.executable, "-c", textwrap.dedent(source), *map(str, args)]
