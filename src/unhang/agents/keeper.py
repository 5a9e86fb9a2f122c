"""Writes runs to the journal: on a worker thread, in batches, and only a few times a second."""

import logging
import threading
import time
from typing import Protocol

from unhang.agents.record import RunRecord, to_document
from unhang.core.problems import JournalError
from unhang.journal import Journal
from unhang.system.forks import reset_after_fork
from unhang.system.workers import workers

PAUSE = 0.25  # Between two batches.
PAUSE_AFTER_FAULT = 1.0
BATCH = 200  # Runs in one write. Calls wait for the journal meanwhile.
MOST_PENDING = 20_000

log = logging.getLogger("unhang")


class Kept(Protocol):
    stored: bool  # It may be in the journal. The keeper sets this.

    def correct_times(self) -> None: ...

    def record(self) -> RunRecord: ...


class Keeper:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._changed = threading.Condition()
        self._pending: dict[Kept, None] = {}
        self._writing: list[Kept] = []
        self._has_thread = False
        self._hurry = False
        self._failing = False

    def note(self, run: Kept) -> None:
        """Has the run written soon, as it is by then."""
        if run in self._pending and self._has_thread:
            return
        with self._changed:
            # A stored run always gets in: without its end, the watcher would report it as killed.
            if run.stored or len(self._pending) < MOST_PENDING:
                self._pending[run] = None
            start, self._has_thread = not self._has_thread, True
        if start:
            try:
                workers.submit(self._serve)
            except RuntimeError:
                self._has_thread = False  # The next note tries again, and `flush` does without.

    def hurry(self, run: Kept, timeout: float) -> None:
        """Skips the pause for a noted run, and waits that long for it to be written. Not if the journal is down."""
        with self._changed:
            self._hurry = not self._failing
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._failing or not (run in self._pending or run in self._writing), timeout)

    def flush(self, timeout: float) -> None:
        """Writes what is pending on this thread, since Python starts no other once the program is ending."""
        deadline = time.monotonic() + timeout
        with self._changed:
            while self._changed.wait_for(lambda: not self._writing, deadline - time.monotonic()):
                left = deadline - time.monotonic()
                if not self._pending or left <= 0 or not self._write_batch(left):
                    return

    def _serve(self) -> None:
        with self._changed:
            try:
                while self._pending:
                    if not self._writing:
                        self._hurry = False
                        if self._write_batch(PAUSE_AFTER_FAULT) and len(self._pending) >= BATCH:
                            continue
                    pause = PAUSE_AFTER_FAULT if self._failing else PAUSE
                    self._changed.wait_for(lambda: self._hurry and not (self._writing or self._failing), pause)
            finally:
                self._has_thread = False

    def _write_batch(self, timeout: float) -> bool:
        """Called with the lock, which it lets go of to write. One writer at a time, so an older state never wins."""
        self._writing = batch = [run for run, _ in zip(self._pending, range(BATCH), strict=False)]
        for run in batch:
            del self._pending[run]
            run.stored = True
        failing = True
        self._changed.release()
        try:
            self._write(batch, timeout)
            failing = False
        except JournalError as error:
            log.debug("Runs could not be written, and will be tried again: %s", error)
        finally:
            self._changed.acquire()
            self._writing, self._failing = [], failing
            if failing:
                self._pending.update(dict.fromkeys(batch))
            self._changed.notify_all()
        return not failing

    def _write(self, batch: list[Kept], timeout: float) -> None:
        give_up = time.monotonic() + timeout
        self._journal.salt(timeout)  # Until first contact the journal's time is a guess, and a promise must not be.
        for run in batch:
            run.correct_times()
        documents = [to_document(run.record(), self._journal.now()) for run in batch]
        # Not in a transaction: a tool that took the GIL halfway would leave the journal locked for everyone.
        self._journal.put(documents, give_up - time.monotonic())
