"""One look at a tool's thread, and the form of what it may find there."""

import os
import sys
from typing import Protocol

from unhang.core.targets import ThreadTarget
from unhang.cutting.sharing import Survey
from unhang.diagnosis import procfs, stacks, waits

SHARED = "another thread uses the same connection"


class NotCut(Exception):
    """Says why not."""


class Blockage(Protocol):
    """What a tool waits for."""

    mark: object  # equal in two looks only if it is the same thing, and has made no progress
    is_query: bool  # Those who wait behind a query have sent nothing yet.
    is_quick: bool  # to cut: that waits for no server and no process

    def users(self, survey: Survey) -> set[int]:
        """The idents of the threads that wait for their turn on it. Raises NotCut if it is shared in a worse way."""

    def cut(self, again: bool) -> str:
        """Returns what was done. `again` says that this has been cut before, and the tool is no freer for it."""


class Look:
    def __init__(self, thread: ThreadTarget, began: float) -> None:
        self.tid, self.began = thread.native_id, began
        self.proc = procfs.own(os.getpid())
        self.frames = stacks.unwind(sys._current_frames().get(thread.ident))
        if not self.frames:
            raise NotCut("its thread cannot be seen")
        self.place = self.frames[-1], self.frames[-1].f_lasti
        self.syscall = waits.syscall(self.proc, self.tid)
        self.descriptors, _ = waits.descriptors(self.proc, self.syscall)
