"""Which thread this is, for a diagnosis. Asking the system each time would cost every call a system call."""

import threading

from unhang.core.targets import ThreadTarget
from unhang.system.forks import reset_after_fork
from unhang.system.green import note_this_greenlet


class _ThisThread:
    def __init__(self) -> None:
        self.after_fork()

    def after_fork(self) -> None:
        self._local = threading.local()

    @property
    def target(self) -> ThreadTarget:
        try:
            return self._local.target  # type: ignore[no-any-return]
        except AttributeError:
            native_id = 0 if note_this_greenlet() else threading.get_native_id()  # The system knows no greenlet.
            target = self._local.target = ThreadTarget(threading.get_ident(), native_id)
            return target


this_thread = _ThisThread()
reset_after_fork(this_thread)
