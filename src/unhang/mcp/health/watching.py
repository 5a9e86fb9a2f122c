"""Repeated checks. The count of failures is in the journal, so watchers share it and a restart keeps it."""

import hashlib
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress

import msgspec

from unhang.alerts import Alert
from unhang.core.durations import format_duration
from unhang.core.problems import JournalError
from unhang.core.redaction import printable
from unhang.journal import Document, Journal, open_journal
from unhang.journal.health import KIND, Check, ServerHealth
from unhang.mcp.health.checking import Target, check_all

INTERVAL = 60.0
FAILURES_TO_ALERT = 3
# A server that nobody checks any more is forgotten after this long.
KEEP_SECONDS = 7 * 86400.0

log = logging.getLogger("unhang")


class HealthWatch:
    def __init__(self, journal: Journal, send: Callable[[Alert], object], interval: float = INTERVAL) -> None:
        """`interval` is how often the caller will check. More watchers do not make failures count faster."""
        self._journal = journal
        self._send = send
        self._interval = interval
        # A server often fails for the same reason as the journal does, such as a full disk.
        self._spare = open_journal("memory")

    def check(self, targets: Sequence[Target], timeout: float | None = None) -> list[Check]:
        """Blocks while it checks each server once, then records what it found and sends the alerts."""
        with suppress(JournalError):  # Before its first contact, a distant journal can only guess the time.
            self._journal.salt()
        began = self._journal.now()
        checks = check_all(targets, timeout)
        for target, check in zip(targets, checks, strict=True):
            if not check.skipped:
                self._record(_key_of(target), check, began)
        return checks

    def _record(self, key: str, check: Check, began: float) -> None:
        try:
            before, after = self._update(self._journal, key, check, began)
        except JournalError as error:
            log.warning("The health of %s is kept in memory only: %s", printable(check.server), error)
            before, after = self._update(self._spare, key, check, began)
        # Raised on every failure, as its sender may have died: the alerter lets through only the first.
        if not after.up:
            self._send(_down_alert(key, after))
        elif before and not before.up:
            self._send(_back_alert(key, before, after.checked))

    def _update(
        self, journal: Journal, key: str, check: Check, began: float
    ) -> tuple[ServerHealth | None, ServerHealth]:
        with journal.transaction(f"{KIND}:{key}") as store:
            document = store.get(KIND, key)
            before = document.read(ServerHealth) if document else None
            after = _next(before, check, began, self._interval)
            now = journal.now()
            store.put(Document(KIND, key, msgspec.json.encode(after).decode(), now, now + KEEP_SECONDS))
        return before, after


def _next(before: ServerHealth | None, check: Check, began: float, interval: float) -> ServerHealth:
    if before and before.checked - interval < began < before.checked:
        return before  # Another watcher's check began later and ended sooner.
    if check.ok:
        return ServerHealth(check.server, check, began)
    if not before or before.counted is None:
        return ServerHealth(check.server, check, began, 1, failing_since=began, counted=began)
    # Three quarters lies clear of both one watcher's rhythm and that of two who take turns.
    if abs(began - before.counted) < 0.75 * interval:
        return msgspec.structs.replace(before, check=check, checked=began)
    failures = before.failures + 1
    return ServerHealth(check.server, check, began, failures, before.failing_since, began, failures < FAILURES_TO_ALERT)


def _down_alert(key: str, health: ServerHealth) -> Alert:
    name = printable(health.name)
    message = (
        f"The MCP server {name} failed {health.failures} health checks in a row.\n{health.check.problem}\n"
        "Its tools will not work until it is back. Check it with: unhang health"
    )
    return Alert("server_down", f"Server down: {name}", message, once=f"health:{key}:{health.failing_since}:down")


def _back_alert(key: str, down: ServerHealth, now: float) -> Alert:
    name, span = printable(down.name), format_duration(max(now - (down.failing_since or now), 0))
    message = f"The MCP server {name} answers again, after failing for {span}."
    return Alert("server_up", f"Server back: {name}", message, 4, once=f"health:{key}:{down.failing_since}:back")


def _key_of(target: Target) -> str:
    """Staging and production may share a name."""
    identity = repr((target.name, target.settings.command, target.settings.url))
    return hashlib.sha256(identity.encode()).hexdigest()[:16]
