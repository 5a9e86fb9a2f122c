"""The one path that every call takes, and what all calls of a guard share.

    policy ─▶ admit (repeat rule + start record) ─▶ run and wait ─▶ settle ─▶ event ─▶ log, alerts, loops, telemetry

Only the waiting differs: `run` blocks a thread, `arun` awaits, and `submit` calls back.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from unhang.agents.run import AgentRun
from unhang.agents.runs import Runs
from unhang.config import Config
from unhang.core.errors import Rule
from unhang.core.outcome import Outcome
from unhang.core.policy import Policy
from unhang.core.problems import JournalError
from unhang.core.record import Record
from unhang.core.redaction import describe_error, printable
from unhang.guard import shutdown
from unhang.guard.bus import Bus
from unhang.guard.call import Call
from unhang.guard.endings import ending_for
from unhang.guard.flight import Flight
from unhang.guard.gates import Gates
from unhang.guard.policies import Policies
from unhang.journal import Journal
from unhang.journal.recorder import Recorder
from unhang.runners.watchdog import watchdog
from unhang.runners.work import Ending, Work
from unhang.system.clock import Clock
from unhang.system.courier import Courier
from unhang.system.forks import reset_after_fork
from unhang.system.loops import call_on_loop
from unhang.system.workers import workers

if TYPE_CHECKING:
    import asyncio

    from unhang.alerts import Alert, Alerter

MOST_UNCLAIMED = 1000
MOST_TIMEOUTS_WAITING = 10_000
LONGEST_WAIT = 3600.0
SIGNAL_CHECK = 0.1  # Ctrl-C wakes no waiting thread if it comes just before the wait, or goes to another thread.
WATCHDOG_FIRST = 0.02  # A waiting thread keeps its own deadline this much later, should the watchdog not.

# Told of each call on its caller's thread, before it starts. What it returns is given the outcome.
Observer = Callable[[Call], Callable[[Outcome], object]]

log = logging.getLogger("unhang")


class Engine:
    """Internal: the adapters, the proxy and `Guard` itself are built on it."""

    def __init__(self, config: Config, journal: Journal, clock: Clock) -> None:
        self.config, self.journal, self.clock = config, journal, clock
        self.refuses_when_down = config.journal.when_down == "refuse"
        self.policies = Policies(config)
        self.recorder = Recorder(journal, config.journal.keep)
        self.bus = Bus()
        self.runs = Runs(self)
        self.rules: tuple[Rule, ...] = ()
        self.observers: tuple[Observer, ...] = ()
        self.on_alert: Callable[[Alert], None] | None = None
        self.timeouts: Courier[Record] = Courier(self._alert_on_timeout, MOST_TIMEOUTS_WAITING)
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self.lock = threading.RLock()
        self.gates = Gates(self.clock)
        self.flying: dict[str, Flight] = {}
        self.unclaimed: dict[str, Flight] = {}  # Ended, and holding what a repeat will need, such as a late result.
        self.errands: set[object] = set()
        self.exit_is_arranged = False

    # The three ways to wait

    def run(self, tool: str, work: Work, policy: Policy, run: AgentRun | None = None) -> Outcome:
        """`run` is the enclosing `guard.agent` block unless it is given."""
        call = Call(self, tool, work, policy, run, None)
        answered = threading.Lock()
        answered.acquire()
        wait = SIGNAL_CHECK
        try:
            call.begin(answered.release)
            while not answered.acquire(True, wait):
                if (left := call.deadline() + WATCHDOG_FIRST - time.monotonic()) <= 0:
                    call.on_due()
                longest = SIGNAL_CHECK if threading.current_thread() is threading.main_thread() else LONGEST_WAIT
                wait = min(max(left, WATCHDOG_FIRST), longest)
        except BaseException:
            call.walk_away()
            raise
        return self._hand_over(call)

    async def arun(
        self, tool: str, work: Work, policy: Policy, run: AgentRun | None = None, *, started: float | None = None
    ) -> Outcome:
        """`started`, by time.monotonic(), charges the budget with time that was spent before the policy was known."""
        import asyncio

        call = Call(self, tool, work, policy, run, started)
        call.loop = loop = asyncio.get_running_loop()
        answered = loop.create_future()
        try:
            call.begin(partial(_wake_task, answered, threading.get_ident()))
            await answered
        except BaseException:
            call.walk_away()
            raise
        return self._hand_over(call)

    def submit(
        self,
        tool: str,
        work: Work,
        policy: Policy,
        answer: Callable[[Outcome], object],
        run: AgentRun | None = None,
        *,
        started: float | None = None,
    ) -> Call:
        """Returns at once. `answer` is called once, on any thread, and must not wait: it may be the watchdog's.

        After `call.walk_away()`, for a caller who wants no answer any more, it is not called.
        """
        call = Call(self, tool, work, policy, run, started)
        call.begin(lambda: call.has_walked_away or answer(call.take()))
        return call

    def _hand_over(self, call: Call) -> Outcome:
        outcome = call.take()
        self.bus.let_log_catch_up()
        if call.ending is not None and call.ending.control_flow and call.ending.error is not None:
            raise call.ending.error
        return outcome

    # For calls and flights

    def ending_for(self, error: BaseException) -> Ending:
        return ending_for(error, self.rules)

    def observe(self, call: Call) -> tuple[Callable[[Outcome], object], ...]:
        finishers = (_logging_faults(observer, call) for observer in self.observers)
        return tuple(partial(_logging_faults, finish) for finish in finishers if finish)

    def in_background(self, errand: Callable[[], object], secrets: tuple[str, ...] = ()) -> None:
        """Runs it on a thread of its own. `close` and the exit wait a moment for it."""
        token = object()

        def run() -> None:
            _logging_faults(errand, secrets=secrets)
            self.errands.discard(token)

        self.errands.add(token)
        try:
            workers.submit(run)
        except RuntimeError:
            self.errands.discard(token)

    def flights_at_hand(self) -> list[Flight]:
        with self.lock:
            return [*self.flying.values(), *self.unclaimed.values()]

    def keep_unclaimed(self, flight: Flight) -> None:
        self.unclaimed[flight.id] = flight
        watchdog.watch(flight)
        if len(self.unclaimed) > MOST_UNCLAIMED:
            watchdog.forget(self.unclaimed.pop(next(iter(self.unclaimed))))

    def lift(self, call_ids: Iterable[str]) -> None:
        for call_id in call_ids:
            self.recorder.lift_later(call_id)
            if (flight := self.unclaimed.pop(call_id, None)) is not None:
                watchdog.forget(flight)

    # Alerts

    @cached_property
    def alerter(self) -> "Alerter":
        from unhang.alerts import Alerter

        alerter = Alerter(self.journal, self.config.alerts, self.clock, self._tell_of_alert)
        return self.__dict__.setdefault("alerter", alerter)  # type: ignore[no-any-return]

    def _tell_of_alert(self, alert: "Alert") -> None:
        if self.on_alert is not None:
            self.on_alert(alert)

    def count_timeout(self, record: Record) -> None:
        self.timeouts.send(record)  # The first one imports the alerts, and a caller is waiting.

    def _alert_on_timeout(self, record: Record) -> None:
        _logging_faults(lambda: self.alerter.timeout(record))

    def warm_up(self, wait: float) -> None:
        """Opens the journal, so that the first call need not, and takes up alerts that an earlier process left."""
        opened = threading.Event()

        def open_journal() -> None:
            try:
                with self.journal.reading(1.0) as store:
                    has_alerts = store.any_due(self.journal.now())
            except JournalError:
                return  # The first call will say so.
            finally:
                opened.set()
            if has_alerts:
                shutdown.arrange_exit(self)
                self.alerter.resume()

        self.in_background(open_journal)
        opened.wait(wait)


def _wake_task(answered: "asyncio.Future[None]", loop_thread: int) -> None:
    if threading.get_ident() == loop_thread:
        _set_done(answered)
    else:
        call_on_loop(answered.get_loop(), partial(_set_done, answered))


def _set_done(answered: "asyncio.Future[None]") -> None:
    if not answered.done():
        answered.set_result(None)


def _logging_faults(fn: Callable[..., Any], *args: object, secrets: tuple[str, ...] = ()) -> Any:
    """Runs a hook, whose fault is no reason for a call to fail."""
    try:
        return fn(*args)
    except BaseException as error:
        log.error("A callback raised %s", printable(describe_error(error, secrets)))
        return None
