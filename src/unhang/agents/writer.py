"""Writes runs to the journal: on a worker thread, in batches, and only a few times a second."""

import logging
import threading
import time

from unhang.agents.record import to_document
from unhang.agents.state import RunState
from unhang.core.problems import JournalError
from unhang.journal import Journal
from unhang.system.background import BackgroundQueue
from unhang.system.forks import reset_after_fork

PAUSE = 0.25  # Between two rounds of writing.
PAUSE_AFTER_FAULT = 1.0
BATCH = 200  # Runs in one write. Calls wait for the journal meanwhile.
MOST_PENDING = 20_000  # Runs that wait for the journal. Further new ones are not recorded.

log = logging.getLogger("unhang")


class RunWriter:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._rounds: BackgroundQueue[None] = BackgroundQueue(self._write_then_pause, capacity=1)
        self._urgent: BackgroundQueue[None] = BackgroundQueue(lambda _: self.flush(PAUSE_AFTER_FAULT), capacity=1)
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._pending: dict[RunState, None] = {}
        self._writing = threading.Lock()  # Or the worker's older state of a run could overwrite that of a flush.
        self.failing = False

    def note(self, run: RunState) -> None:
        """Has the run written soon, as it is by then."""
        # A stored run always gets in: without its end, the watcher would report it as killed.
        if run.stored or len(self._pending) < MOST_PENDING:
            self._pending[run] = None
        self._rounds.send(None)

    def hurry(self) -> None:
        """Skips the pause. Never waits."""
        self._urgent.send(None)

    def flush(self, timeout: float) -> None:
        """Writes what is pending on this thread, since Python starts no other once the program is ending."""
        give_up = time.monotonic() + timeout
        if not self._writing.acquire(timeout=max(timeout, 0)):
            return
        try:
            runs = list(self._pending)
            while runs and time.monotonic() < give_up:
                self._write(runs[:BATCH], give_up)
                del runs[:BATCH]
        except JournalError as error:
            log.debug("Runs could not be written, and will be tried again: %s", error)
        finally:
            self._writing.release()
        if runs:
            self._rounds.send(None)

    def _write_then_pause(self, _: None) -> None:
        self.flush(PAUSE_AFTER_FAULT)
        time.sleep(PAUSE_AFTER_FAULT if self.failing else PAUSE)

    def _write(self, batch: list[RunState], give_up: float) -> None:
        for run in batch:
            run.stored = True
            del self._pending[run]  # Before we read it, so that a step that its agent takes meanwhile notes it anew.
        try:
            self._journal.salt(give_up - time.monotonic())  # Until first contact the journal's time is a guess.
            for run in batch:
                run.correct_times()
            documents = [to_document(run.record(), self._journal.now()) for run in batch]
            # Not in a transaction: a tool that took the GIL halfway would leave the journal locked for everyone.
            self._journal.put(documents, give_up - time.monotonic())
        except JournalError:
            self._pending.update(dict.fromkeys(batch))
            self.failing = True
            raise
        self.failing = False
