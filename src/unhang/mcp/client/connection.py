"""What we keep for one session, however many times it is wrapped."""

import asyncio
import contextlib
import itertools
import math
import os
import time
import weakref
from collections.abc import Iterator
from typing import Any

from unhang.core.outcome import OutcomeUnknown
from unhang.core.signs import doubt_in
from unhang.core.status import Reason
from unhang.mcp.client.sdk import lost_in_transit, rpc_error, sdk_for
from unhang.mcp.results import Health, effect_of
from unhang.runners.context import CallContext

PROBE_SECONDS = 10
FRESH_SECONDS = 60  # After this long the tool list is read again.
LISTING_SECONDS = 30
MAX_PAGES = 100

_places: "weakref.WeakValueDictionary[int, Connection]" = weakref.WeakValueDictionary()


class Connection:
    def __init__(self, session: Any) -> None:
        self.id = os.urandom(8).hex()
        self.sdk = sdk_for(session)
        self._effects: dict[str, str | None] = {}
        self._asked_at = -math.inf
        self._listing: asyncio.Task[None] | None = None
        self.open_calls: set[CallContext] = set()
        self._probe: asyncio.Task[Health] | None = None
        self._place: int | None = None
        self.sdk.around_elicitation(self._clocks_stopped)

    @classmethod
    def of(cls, session: Any) -> "Connection":
        # Kept on the session, so that it lives exactly as long.
        if "_unhang" not in vars(session):
            session._unhang = cls(session)
        connection: Connection = session._unhang
        return connection

    def place(self) -> int:
        """Tells servers apart when nothing else does: a session does not know its command or URL.

        Sessions that are open together get different numbers, so they share nothing. One that follows a closed
        session, or a restart of the program, gets the same number, so reconnecting lets no repeat through.
        """
        if self._place is None:
            self._place = next(number for number in itertools.count(1) if self._takes(number))
        return self._place

    def probe(self) -> asyncio.Task[Health]:
        """Calls that hang together share one probe."""
        if self._probe is None or self._probe.done():
            self._probe = asyncio.create_task(self._ask())
        return self._probe

    async def effect(self, tool: str, patience: float) -> str | None:
        """None if the tool's annotations claim nothing, or did not come in time. The SDK keeps none."""
        idle = self._listing is None or self._listing.done()
        if idle and (tool not in self._effects or time.monotonic() - self._asked_at > FRESH_SECONDS):
            self._asked_at = time.monotonic()
            self._listing = asyncio.create_task(self._list())
        if self._listing and tool not in self._effects:
            # Counted from the request, so that a listing that hangs is paid for once and not by every call.
            await asyncio.wait([self._listing], timeout=self._asked_at + patience - time.monotonic())
        return self._effects.get(tool)

    async def _list(self) -> None:
        effects: dict[str, str | None] = {}
        cursor = None
        # With no listing a tool counts as a write, which is safe. The call itself will show what is wrong.
        with contextlib.suppress(Exception):
            async with asyncio.timeout(LISTING_SECONDS):
                for _ in range(MAX_PAGES):
                    page = await self.sdk.list_tools(cursor)
                    effects |= {tool["name"]: effect_of(tool.get("annotations")) for tool in page["tools"]}
                    if not (cursor := page.get("nextCursor")):
                        break
            self._effects = effects

    def _takes(self, number: int) -> bool:
        holder = _places.get(number)
        if holder and holder.sdk.closed:
            _places.pop(number, None)
        return _places.setdefault(number, self) is self

    async def _ask(self) -> Health:
        try:
            await asyncio.wait_for(self.sdk.probe(), PROBE_SECONDS)
        except TimeoutError:
            return Health.SILENT
        except Exception as error:
            answer = rpc_error(error)
            if answer is None or lost_in_transit(*answer):
                return Health.GONE
            # Even "method not found" is an answer.
            code, message = answer
            return Health.SILENT if doubt_in(message, code) is Reason.TOOL_TIMEOUT else Health.ANSWERS
        return Health.ANSWERS

    @contextlib.contextmanager
    def _clocks_stopped(self) -> Iterator[None]:
        """Nothing links a question for a person to the call that raised it, so all open calls wait."""
        with contextlib.ExitStack() as pauses:
            for call in self.open_calls.copy():
                # A call that was given up has been cancelled. That must not break the session's reader.
                pauses.enter_context(contextlib.suppress(OutcomeUnknown))
                pauses.enter_context(call.paused())
            yield
