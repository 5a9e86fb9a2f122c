"""Runs a tool on a thread and cuts it as the guard would, with no guard and so no budget to wait for."""

import os
import threading
import time

from tests.support.waiting import eventually
from unhang.core.targets import ThreadTarget
from unhang.cutting import cut_when_blocked
from unhang.diagnosis.procfs import Proc
from unhang.diagnosis.sockets import SocketTable
from unhang.diagnosis.waits import Waiter, thread_wait
from unhang.runners.sends import watch_sends

QUIET = 0.05

watch_sends()  # As any guard does.


class Running:
    """`ending` is what the tool returned or raised. `then` runs on the same thread, as a worker's next call would."""

    def __init__(self, tool, then=lambda: None):
        self.cuts, self.reasons, self.runs, self.began = [], [], True, time.monotonic()

        def serve():
            try:
                self.ending = tool()
            except BaseException as error:
                self.ending = error
            self.runs = False
            self.next_result = then()

        self.thread = threading.Thread(target=serve, daemon=True)
        self.thread.start()
        self.target = ThreadTarget(self.thread.ident, self.thread.native_id)

    def stop(self, quiet=QUIET, **options):
        def report(text, was_cut):
            (self.cuts if was_cut else self.reasons).append(text)

        cut_when_blocked(
            self.target, still_runs=lambda: self.runs, report=report, began=self.began, quiet=quiet, **options
        )
        return self

    def await_lock(self):
        waiter = Waiter(Proc(os.getpid()), self.target.native_id, SocketTable())
        eventually(lambda: (wait := thread_wait(waiter)) and wait.kind == "lock")

    def ended(self):
        self.thread.join(30)
        assert not self.thread.is_alive(), (self.cuts, self.reasons)
        return self

    def is_spared(self, reason):
        """Waits until it is said why, and then for several more looks."""
        eventually(lambda: self.cuts or any(reason in each for each in self.reasons) or not self.runs)
        time.sleep(4 * QUIET)
        assert (self.cuts, self.runs) == ([], True)
        return True
