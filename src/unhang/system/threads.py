"""Which thread this is, for a diagnosis. Asking the system each time would cost every call a system call."""

import threading

from unhang.core.targets import ThreadTarget
from unhang.system.forks import reset_after_fork


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.after_fork()

    def after_fork(self) -> None:
        self.target = ThreadTarget(threading.get_ident(), threading.get_native_id())


this_thread = _ThisThread()
reset_after_fork(this_thread)
