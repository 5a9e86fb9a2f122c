"""A request as the guard has it."""

import threading
from collections.abc import Callable

from unhang.core.policy import Policy
from unhang.guard.engine import Submitted
from unhang.mcp.proxy.attempt import ToolWork
from unhang.mcp.proxy.world import World
from unhang.mcp.wire import Message


class Submission:
    """It is submitted outside the relay, perhaps by another thread, and may be answered or left meanwhile.

    The host's reader must carry out a cancel before it reads on, or a repeat would pass for a second call. So
    it waits for a submission that is under way, which itself never waits, and prevents one that has not begun.
    """

    def __init__(self, world: World, request: Message, work: ToolWork, policy: Policy) -> None:
        self.request, self.work, self.policy = request, work, policy
        self._world = world
        self._lock = threading.Lock()
        self._call: Submitted | None = None
        self._is_left = False

    def with_call(self, action: Callable[[Submitted], object]) -> None:
        self._world.afterwards(self._act, action)

    def make(self, submit: Callable[[], Submitted]) -> None:
        with self._lock:
            if not self._is_left:
                self._call = submit()

    def _act(self, action: Callable[[Submitted], object]) -> None:
        with self._lock:
            self._is_left = self._call is None  # Only a cancel can come this early.
        if self._call is not None:
            action(self._call)
