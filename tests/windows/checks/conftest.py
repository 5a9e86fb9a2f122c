import os
import sys

import pytest

import unhang

if sys.platform != "win32":
    collect_ignore = ["test_windows_only.py"]


@pytest.fixture(autouse=True)
def private_home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("HOME", "USERPROFILE", "XDG_STATE_HOME", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    for name in ("APPDATA", "LOCAL_APPDATA"):
        monkeypatch.setenv(f"WIN_PD_OVERRIDE_{name}", str(tmp_path / name))
    for name in ("UNHANG_CONFIG", "UNHANG_JOURNAL", "NOTIFLY_URL", "NOTIFLY_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("SECRET", "hunter2")


@pytest.fixture
def guard():
    guard = unhang.Guard({"defaults": {"budget": 120}})
    guard.call("open the journal", int)
    yield guard
    guard.close(wait=0)


@pytest.fixture
def npx(tmp_path, monkeypatch):
    """Puts an `npx` on PATH that runs Python. On Windows it is npx.cmd, beside a script for sh, as Node's is."""
    folder = tmp_path / "Program Files (x86)"
    folder.mkdir()
    (folder / "npx.cmd").write_text(f'@"{sys.executable}" %*\n')
    (folder / "npx").write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    (folder / "npx").chmod(0o700)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    return folder / "npx"
