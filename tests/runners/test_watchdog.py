import time

from tests.support.waiting import eventually
from unhang.runners.watchdog import RESOLUTION, Watchdog


def test_a_timer_that_is_always_due_does_not_keep_the_watchdog_from_resting():
    """Without its rests, it would take the GIL from the callers that it wakes."""
    watchdog, passes = Watchdog(), []

    class Eager:
        due = 0.0

        def on_due(self):
            passes.append(time.monotonic())
            (watchdog.watch if len(passes) < 20 else watchdog.forget)(self)

    watchdog.watch(Eager())
    eventually(lambda: len(passes) == 20)
    assert passes[-1] - passes[0] > 10 * RESOLUTION
