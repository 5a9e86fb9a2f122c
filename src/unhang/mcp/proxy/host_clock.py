"""Tells a host's own timeout from a person's cancel. Both come as `notifications/cancelled`.

Codex gives no reason, so its first timeout counts as a cancel.
"""

import math

from unhang.core.durations import format_duration
from unhang.core.signs import Sign, sign_in
from unhang.mcp.wire import Message

# Seconds. A program may cancel at once, time after time, and a person is never this exact.
SHORTEST_TIMEOUT = 1.0
SAME_WAIT = 0.15


class HostClock:
    def __init__(self) -> None:
        self._last = -math.inf, -math.inf

    def has_run_out(self, cancellation: Message, began: float, now: float) -> bool:
        """Some hosts say so. With the others, a call is cancelled after just as long as the one before it."""
        (last_began, last_ended), self._last = self._last, (began, now)
        reason = str(cancellation.params.get("reason"))
        if sign_in(reason) is Sign.TIMEOUT or reason.lower() == "timeout":
            return True
        # Calls that were open together say nothing: one key press cancels them all.
        waited = now - began
        return waited >= SHORTEST_TIMEOUT and began >= last_ended and abs(waited - last_ended + last_began) < SAME_WAIT


def advice(waited: float) -> str:
    limit = f"{max(round(waited * 0.9, 1), 0.1):g}s"
    return (
        f"The host gave up first, after {format_duration(waited)}, so its model was not told what is known. "
        f"Lower the budget: give the proxy --budget {limit} --max-budget {limit}, or raise the host's own limit."
    )
