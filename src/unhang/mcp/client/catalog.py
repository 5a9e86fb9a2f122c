"""What a server says about its tools. The SDK keeps no annotations, and its user need not have listed the tools."""

import asyncio
import contextlib
import math
import time

from unhang.mcp.client.sdk import Sdk2
from unhang.mcp.results import effect_of

FRESH_SECONDS = 60
LISTING_SECONDS = 30
MAX_PAGES = 100


class Catalog:
    def __init__(self, sdk: Sdk2) -> None:
        self._sdk = sdk
        self._effects: dict[str, str | None] = {}
        self._asked_at = -math.inf
        self._listing: asyncio.Task[None] | None = None

    async def effect(self, tool: str, patience: float) -> str | None:
        """None if the tool's annotations claim nothing, or did not come in time."""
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
                    page = await self._sdk.list_tools(cursor)
                    effects |= {tool["name"]: effect_of(tool.get("annotations")) for tool in page["tools"]}
                    if not (cursor := page.get("nextCursor")):
                        break
            self._effects = effects
