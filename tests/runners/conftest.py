import pytest

import unhang


@pytest.fixture
def guard(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    guard = unhang.Guard(journal="memory")
    yield guard
    guard.close(wait=0)
