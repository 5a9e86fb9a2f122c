"""Writes to the journal for callers who cannot wait for it, and keeps their records while it is down."""

import logging
import threading
import time
from collections import Counter
from contextlib import suppress
from itertools import islice

from unhang.core.problems import JournalError
from unhang.core.record import Record
from unhang.core.redaction import printable
from unhang.journal.base import Journal
from unhang.system.background import let_burst_pass
from unhang.system.forks import reset_after_fork
from unhang.system.workers import workers

MOST_UNSAVED = 10_000  # And as many again for writes, whose records matter more.
BRIEFLY = 0.25
LONGEST_DELAY = 0.5  # For a burst. Other processes wait `NEWS_TRAVELS_WITHIN` to hear that a caller has left.
BATCH = 200
FIRST_PAUSE, LONGEST_PAUSE = 0.05, 0.5
WARN_EVERY = 60.0
PRUNE_EVERY, PRUNE_PATIENCE = 3600.0, 1.0

log = logging.getLogger("unhang")


class Recorder:
    def __init__(self, journal: Journal, keep: float) -> None:
        self.journal = journal
        self.keep = keep
        self._warned_at = -WARN_EVERY
        self._prune_at = 0.0
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self.down = False  # Until all that is unsaved has been written.
        self._held_up = False  # Since a `save` gave up, nothing has been written.
        self._lock = threading.RLock()
        self._records: dict[str, Record] = {}
        self._open_writes: Counter[str] = Counter()  # How many of those each tool has.
        self._lifts: dict[str, None] = {}
        self._follows_deadline = False  # The latest record is of a caller who left, as many may be doing just now.
        self._writing = False
        self._closed = False

    def save(self, record: Record) -> None:
        """Commits it now if that is quick, and otherwise later."""
        if not (self.down or self._held_up):
            try:
                self.journal.save((record,), BRIEFLY)
            except JournalError:
                self._held_up = True  # One thread may have many results to save, and their waits would add up.
            else:
                if record.started >= self._prune_at:
                    self._prune_soon(record.started)
                return
        self.save_later(record)

    def save_later(self, record: Record) -> None:
        """Never waits."""
        if self.journal.instant:
            self.journal.save((record,))
            return
        with self._lock:
            self._follows_deadline = record.left is not None
            known = self._records.get(record.id)
            has_room = len(self._records) < MOST_UNSAVED * (2 if record.identity else 1)
            if known.revision <= record.revision if known else has_room:
                self._records[record.id] = record
                self._count(record, +1)
                if known:
                    self._count(known, -1)
        self._write_soon()

    def lift_later(self, call_id: str) -> None:
        if self.journal.instant:
            self._write([], [call_id], 0)
            return
        with self._lock:
            if len(self._lifts) < MOST_UNSAVED:
                self._lifts[call_id] = None
        self._write_soon()

    def may_lack(self, record: Record) -> bool:
        """Whether the journal alone cannot say if this call is a repeat."""
        return self.down or (record.tool in self._open_writes and record.identity != "")

    def unsaved(self) -> tuple[dict[str, Record], set[str]]:
        """Records and lifts that the journal lacks. Ask before reading it, or one may slip between the two."""
        with self._lock:
            return dict(self._records), set(self._lifts)

    def went_down(self, error: JournalError) -> None:
        was_down, self.down = self.down, True
        if not was_down and time.monotonic() - self._warned_at >= WARN_EVERY:
            self._warned_at = time.monotonic()
            message = f"{printable(str(error))} Until it is back, only calls that can do without it will run."
            workers.submit(lambda: log.warning("%s", message))  # A handler may be slow, and a call waits for us.
        self._write_soon()

    def flush(self, timeout: float) -> None:
        """Writes what is unsaved, on this thread: an exiting program may not get another."""
        give_up = time.monotonic() + timeout
        with suppress(JournalError):
            while (self._records or self._lifts) and time.monotonic() < give_up:
                self._write_batch(give_up - time.monotonic())

    def close(self) -> None:
        self._closed = True
        self.journal.close()

    def _count(self, record: Record, change: int) -> None:
        if record.open and record.identity:
            self._open_writes[record.tool] += change
            if not self._open_writes[record.tool]:
                del self._open_writes[record.tool]

    def _write_soon(self) -> None:
        with self._lock:
            self._closed = False
            if self._writing:
                return
            self._writing = True
        if not workers.submit(self._write_all):
            self._writing = False  # The next record, or the flush at exit, tries again.

    def _write_all(self) -> None:
        pause = FIRST_PAUSE
        while True:
            if self._follows_deadline and len(self._records) < BATCH:
                let_burst_pass(self._records, MOST_UNSAVED, LONGEST_DELAY)
            try:
                if not self._closed:
                    self._write_batch(max(BRIEFLY, 2 * pause))  # A distant database may need longer.
            except JournalError as error:
                if not self._closed and pause >= LONGEST_PAUSE:
                    self.went_down(error)
                time.sleep(min(pause, BRIEFLY))  # Others wait only so long to hear that a caller has left.
                pause = min(pause * 2, LONGEST_PAUSE)
                if not self._closed:
                    continue
            with self._lock:
                is_saved = not (self._records or self._lifts)
                if is_saved or self._closed:
                    self._writing, self.down = False, self.down and not is_saved
                    return

    def _write_batch(self, timeout: float) -> None:
        with self._lock:
            records = list(islice(self._records.values(), BATCH))
            # A lift waits for the records, since it does nothing to a call that the journal has not heard of.
            lifts = list(islice(self._lifts, BATCH)) if len(records) == len(self._records) else []
        self._write(records, lifts, timeout)
        with self._lock:
            self._held_up = False
            for record in records:
                if self._records.get(record.id) is record:
                    del self._records[record.id]
                    self._count(record, -1)
            for call_id in lifts:
                self._lifts.pop(call_id, None)

    def _write(self, records: list[Record], lifts: list[str], timeout: float) -> None:
        if records or (self.down and not lifts):  # With nothing to write, this asks whether it is back.
            self.journal.save(records, timeout)
            if records and records[0].started >= self._prune_at:
                self._prune_soon(records[0].started)
        if lifts:
            with self.journal.writing(timeout) as store:
                for call_id in lifts:
                    store.lift(call_id)

    def _prune_soon(self, now: float) -> None:
        self._prune_at = now + PRUNE_EVERY
        workers.submit(self._prune)

    def _prune(self) -> None:
        now, deleted = self.journal.now(), BATCH
        with suppress(JournalError):
            while deleted >= BATCH and not self._closed:
                with self.journal.writing(PRUNE_PATIENCE) as store:
                    deleted = store.prune(now=now, started_before=now - self.keep, limit=BATCH)
                time.sleep(0.01)  # Calls go first.
