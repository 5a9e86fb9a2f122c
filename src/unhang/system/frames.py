"""Makes it safe to look at the frames of other threads."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from unhang.system.forks import ForkGate

_one_reader = ForkGate()  # A child forked meanwhile would never collect garbage.


@contextmanager
def reading_other_threads() -> Iterator[None]:
    """Wraps every look at other threads' frames.

    Python 3.11 may collect garbage in the middle of one. If a finalizer then lets another thread run, that thread can
    free the frame, or deadlock the interpreter on its list of threads. Later versions collect only between steps.
    """
    with _one_reader:
        pauses = sys.version_info < (3, 12) and gc.isenabled()
        try:
            if pauses:
                gc.disable()
            yield
        finally:
            if pauses:
                gc.enable()
