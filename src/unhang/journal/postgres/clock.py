"""The database's time, told without asking it."""

import math
import time

from msgspec.structs import replace

from unhang.core.record import Record
from unhang.system.clock import Clock

_MOMENTS = ("started", "deadline", "stops_by", "left", "ended")
_TICK = 2.0**-16


class DatabaseClock:
    """An offset on the monotonic clock, so setting this host's date changes nothing.

    Until the database has first answered, this host's date is the only guess there is. A guess is a whole number of
    ticks and a true time never is, so that a record which began with a guess can be known, and put right, later.
    """

    def __init__(self, local: Clock) -> None:
        self._local = local
        self._offset: float | None = None
        self._first_guess, self._last_guess = math.inf, -math.inf
        self._error_of_guesses = 0.0

    def now(self) -> float:
        if self._offset is not None:
            return _between_ticks(self._offset + self._local.monotonic())
        guess = self._local.now() // _TICK * _TICK
        self._first_guess, self._last_guess = min(self._first_guess, guess), max(self._last_guess, guess)
        return guess

    def observe(self, reading: float, sent: float, received: float) -> None:
        """The database's clock showed `reading` between two monotonic moments.

        The offset moves only as far as that proves it wrong, so a slow answer does no harm.
        """
        if self._offset is None:
            self._error_of_guesses = reading - received + time.monotonic() - time.time()
            self._offset = reading - received
        else:
            self._offset = min(max(self._offset, reading - received), reading - sent)

    def corrected(self, record: Record) -> Record:
        is_guess = self._first_guess <= record.started <= self._last_guess and not record.started % _TICK
        if not is_guess or self._offset is None:
            return record
        moments = {name: moment for name in _MOMENTS if (moment := getattr(record, name)) is not None}
        return replace(record, **{name: _between_ticks(at + self._error_of_guesses) for name, at in moments.items()})


def _between_ticks(moment: float) -> float:
    return moment if moment % _TICK else math.nextafter(moment, math.inf)
