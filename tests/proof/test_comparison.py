"""The comparison's cases tell coping from not coping. These need none of the peers that it installs."""

import sys

import pytest

from benchmarks.comparison.trial import attempt


@pytest.mark.parametrize(("library", "verdict"), [("unhang", "yes"), ("thread pool", "pays twice")])
def test_a_repeat_after_a_crash_pays_twice_only_without_the_guard(library, verdict):
    assert attempt(sys.executable, "repeat_after_crash", library, "thread") == verdict
