"""Fuzzes one target under coverage guidance. It needs `pip install atheris`, and takes libFuzzer's options:

python -m tests.fuzz.longer host_toml -max_total_time=60
"""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["unhang", "tomllib", "shlex"]):
    from tests.fuzz.targets import TARGETS

check, samples = TARGETS[sys.argv.pop(1)]
with tempfile.TemporaryDirectory() as corpus:
    for number, sample in enumerate(samples):
        Path(corpus, str(number)).write_bytes(sample)
    atheris.Setup([*sys.argv, corpus], check)
    atheris.Fuzz()
