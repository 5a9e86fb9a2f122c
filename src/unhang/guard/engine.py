"""Puts a guard together, and has the three ways to wait for a call: block a thread, await, or be called back.

A call goes down from here: `request` ─▶ `intake` ─▶ `admission` ─▶ `start`. Each of those sends its events to `driver`,
and `core/lifecycle` decides what they lead to.
"""

import sys
import threading
import time
from collections.abc import Callable, Generator
from functools import cached_property, partial
from types import AsyncGeneratorType, coroutine
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from unhang.agents.mcp_clients import notice_servers, run_of_caller
from unhang.agents.run import AgentRun
from unhang.agents.runs import Runs
from unhang.config import Config
from unhang.core.durations import LONGEST
from unhang.core.ending import Ending
from unhang.core.errors import Rule
from unhang.core.outcome import Outcome
from unhang.core.policy import Policy
from unhang.core.problems import JournalError
from unhang.core.record import Record
from unhang.core.status import READ, RUNNING, TIMEOUTS
from unhang.guard.call import Call, Execution, new_call
from unhang.guard.driver import Driver
from unhang.guard.endings import ending_for
from unhang.guard.intake import Intake
from unhang.guard.policies import Policies
from unhang.guard.request import Request
from unhang.guard.start import Starter
from unhang.journal import Journal, Query, review
from unhang.journal.recorder import Recorder
from unhang.runners.context import current
from unhang.runners.function import GENERATORS, FunctionWork
from unhang.runners.work import Work
from unhang.system.background import BackgroundQueue, logging_faults
from unhang.system.clock import Clock
from unhang.system.exits import EXIT_PATIENCE, wind_down_at_exit
from unhang.system.forks import reset_after_fork
from unhang.system.loops import call_on_loop, running_loop

if TYPE_CHECKING:
    import asyncio

    from unhang.alerts import Alert, Alerter

MOST_FOLLOW_UPS = 10_000
LONGEST_WAIT = 3600.0
SIGNAL_CHECK = 0.1  # Ctrl-C wakes no waiting thread if it comes just before the wait, or goes to another thread.
WATCHDOG_FIRST = 0.02  # A waiting thread keeps its own deadline this much later, should the watchdog not.
_TO_STOP, _TO_SAVE, _TO_LOG = 1.5, 0.75, 0.25  # Shares of the patience at exit.
_NOT_ASYNCIO = "unhang awaits calls only under asyncio. Under trio, use trio.to_thread.run_sync with guard.call."

# Told of each call on its caller's thread, before it starts. What it returns is given the outcome.
Observer = Callable[[Call], Callable[[Outcome], object]]


class Submitted:
    """A call whose caller is called back, and may miss that."""

    def __init__(self, driver: Driver, call: Call) -> None:
        self._driver, self._call = driver, call
        self.cancel, self.forgo_retries = call.cancel, call.forgo_retries

    def heard(self) -> None:
        """For work that `may_go_unheard`: the caller has its outcome, so the blocks that this lifts can go."""
        self._driver.send(self._call.execution, self._call.heard)

    def walk_away(self) -> None:
        """The caller wants no answer any more, or has missed the one that was sent."""
        self._driver.walk_away(self._call)

    def time_out(self) -> None:
        """The caller has given up by a clock of its own. That counts as a missed deadline."""
        self._driver.time_out(self._call)

    def detach(self) -> None:
        """As `walk_away`, but the tool gets its grace: the caller has lost its connection, not changed its mind."""
        self._driver.walk_away(self._call, stops_tool=False)


class Engine:
    """Internal: the adapters, the proxy and `Guard` itself are built on it."""

    def __init__(self, config: Config, journal: Journal, clock: Clock) -> None:
        self.config, self.journal, self.clock = config, journal, clock
        self.policies = Policies(config)
        self.recorder = Recorder(journal, config.journal.keep)
        # The first timeout imports the alerts, and its caller must not wait for that.
        self._follow_ups: BackgroundQueue[Record] = BackgroundQueue(
            lambda record: logging_faults(self._follow_up, record), MOST_FOLLOW_UPS
        )
        self.driver = Driver(self.recorder, clock, self._retry, self._follow_ups.send)
        self.driver.tools.databases = config.databases
        self.listeners, self.in_background = self.driver.listeners, self.driver.jobs.run
        self._starter = Starter(self.driver)
        self._intake = Intake(self.driver, self._starter, config.journal.when_down == "refuse")
        self.runs = Runs(self)
        self.observers: tuple[Observer, ...] = ()
        self.on_alert: Callable[[Alert], None] | None = None
        self.after_fork()
        reset_after_fork(self)
        notice_servers()

    def after_fork(self) -> None:
        self._exit_is_arranged = False

    # The three ways to wait. For each, `run` is the enclosing `guard.agent` block unless it is given.

    def run(self, tool: str, work: Work, policy: Policy, run: AgentRun | None = None) -> Outcome:
        driver, answered, wait = self.driver, threading.Lock(), SIGNAL_CHECK
        answered.acquire()
        request = Request(tool, work, policy, run or run_of_caller(self), None)
        call = new_call(driver, request, answered.release, None, driver.now())
        try:
            self._begin(call)
            while not answered.acquire(True, wait):
                if (left := call.deadline() + WATCHDOG_FIRST - time.monotonic()) <= 0:
                    driver.timer(call)
                longest = SIGNAL_CHECK if threading.current_thread() is threading.main_thread() else LONGEST_WAIT
                wait = min(max(left, WATCHDOG_FIRST), longest)
            outcome = driver.take(call)
        except BaseException:
            driver.walk_away(call)
            raise
        return self._hand_over(call, outcome)

    async def arun(
        self, tool: str, work: Work, policy: Policy, run: AgentRun | None = None, *, started: float | None = None
    ) -> Outcome:
        """`started`, by time.monotonic(), charges the budget with time that was spent before the policy was known."""
        if (loop := running_loop()) is None:
            raise RuntimeError(_NOT_ASYNCIO)
        driver, answered = self.driver, loop.create_future()
        wake = partial(_wake_task, answered, threading.get_ident())
        request = Request(tool, work, policy, run or run_of_caller(self), loop)
        call = new_call(driver, request, wake, started, driver.now())
        try:
            if policy.mode == "observe":
                await self._observe(call, answered)
            else:
                self._begin(call)
            await _next_turn()  # Just behind the tool's task. If that waits for nothing, one pass of the loop does all.
            await answered
            outcome = driver.take(call)
        except BaseException:
            driver.walk_away(call)
            raise
        return self._hand_over(call, outcome)

    def submit(
        self,
        tool: str,
        work: Work,
        policy: Policy,
        answer: Callable[[Outcome], object],
        run: AgentRun | None = None,
        *,
        started: float | None = None,
        loop: "asyncio.AbstractEventLoop | None" = None,
    ) -> Submitted:
        """Returns at once. `answer` is called once at most, on any thread, even the watchdog's. It must not wait."""

        def wake() -> None:
            call.request.tools_variables = None
            if outcome := self.driver.take(call):
                answer(outcome)

        request = Request(tool, work, policy, run or run_of_caller(self), loop)
        call = new_call(self.driver, request, wake, started, self.driver.now())
        self._begin(call)
        return Submitted(self.driver, call)

    async def _observe(self, call: Call, answered: "asyncio.Future[None]") -> None:
        """Runs an async tool on its caller's own task, once it has been admitted."""
        import asyncio

        work = call.request.callers_task = answered.get_loop().create_future()
        self._begin(call)
        await asyncio.wait([work, answered], return_when=asyncio.FIRST_COMPLETED)
        if work.done():
            await work.result()()

    def stream(self, tool: str, work: FunctionWork, policy: Policy, source: Any = None, *, is_async: bool) -> Any:
        """A generator of the items of `source`, or of what `work` returns."""
        from unhang.guard.streams import open_stream

        return open_stream(self, tool, work, policy, source, is_async=is_async)

    def _hand_over(self, call: Call, outcome: Outcome | None) -> Outcome:
        assert outcome is not None
        call.request.adopt_tools_variables()
        if call.ending is not None and call.ending.control_flow and call.ending.error is not None:
            raise call.ending.error
        if (kind := type(outcome.value)) in GENERATORS and isinstance(call.work, FunctionWork):
            items = self.stream(call.tool, call.work, call.policy, outcome.value, is_async=kind is AsyncGeneratorType)
            return replace(outcome, value=items)
        return outcome

    def _begin(self, call: Call) -> None:
        if not self._exit_is_arranged:
            self.arrange_exit()
        if self.observers:
            call.finishers = tuple(filter(None, (logging_faults(observer, call) for observer in self.observers)))
        self.driver.begin(call)
        execution, run = call.execution, call.request.run
        if run and (refusal := run.before_call(call)):
            self.driver.object_to(execution, refusal)
        if execution.state == "admitting":
            self._intake.admit(execution)

    def _retry(self, execution: Execution) -> None:
        self._intake.admit_on_worker(execution)

    # What errors prove

    def recognise(self, rule: Rule) -> None:
        self._starter.rules = (rule, *self._starter.rules)

    def ending_for(self, error: BaseException) -> Ending:
        return ending_for(error, self._starter.rules, current())

    # Alerts

    @cached_property
    def alerter(self) -> "Alerter":
        from unhang.alerts import Alerter

        alerter = Alerter(self.journal, self.config.alerts, self.clock, self._tell_of_alert)
        return self.__dict__.setdefault("alerter", alerter)  # type: ignore[no-any-return]

    def _tell_of_alert(self, alert: "Alert") -> None:
        if self.on_alert is not None:
            self.on_alert(alert)

    def _follow_up(self, record: Record) -> None:
        """For a timeout, a write that is left unknown, or the late ending of a write."""
        if record.unresolved:
            self.alerter.unknown_write(record)
        if record.reason in TIMEOUTS:
            self.alerter.timeout(record)
        elif record.late and (problem := review.contradiction(self.journal, record)):
            from unhang.alerts import Alert

            title = f"A call of {record.tool} has ended against what was said of it"
            self.alerter.send(Alert("contradiction", title, problem, tool=record.tool))

    # Starting and winding down

    def warm_up(self, wait: float) -> None:
        """Opens the journal, so that the first call need not, and takes up alerts that an earlier process left."""
        opened = threading.Event()

        def open_journal() -> None:
            try:
                with self.journal.reading(1.0) as store:
                    soon = self.journal.now() + min(self.config.alerts.unresolved, LONGEST)
                    # A call that is still running may be a write whose process was killed.
                    has_alerts = store.any_due(soon) or bool(store.calls(Query(status=RUNNING, limit=1)))
            except JournalError:
                return  # The first call will say so.
            finally:
                opened.set()
            if has_alerts:
                self.arrange_exit()
                self.alerter.resume()

        self.in_background(open_journal)
        opened.wait(wait)

    def arrange_exit(self) -> None:
        self._exit_is_arranged = True
        wind_down_at_exit(self)

    def give_up(self) -> None:
        """The program is exiting."""
        for execution in self.driver.at_hand():
            for call in execution.calls:
                call.cancel()
        self._stop_overdue()
        self.runs.end_all()

    def close(self, wait: float) -> None:
        self._wait_for_all(lambda each: each.is_late and each.record.effect is not READ, wait)
        self._stop_overdue()
        self.flush(EXIT_PATIENCE)
        if "alerter" in vars(self):
            self.alerter.close()
        self.recorder.close()
        if (processes := sys.modules.get("unhang.runners.process.pool")) is not None:
            processes.pool.close()  # Only idle workers go, so other guards lose no call.

    def flush(self, timeout: float) -> None:
        """Waits for what is on its way to the journal, to alert channels, to the log and to subscribers."""
        give_up = time.monotonic() + timeout

        def left(at_most: float = timeout) -> float:
            return max(min(give_up - time.monotonic(), at_most), 0.0)

        self.recorder.flush(left(_TO_SAVE / 2))
        self._wait_for_all(lambda each: each.was_stopped and each.runner.killable, left(_TO_STOP), and_jobs=True)
        self.recorder.flush(left(_TO_SAVE / 2))
        self.runs.flush(left(_TO_STOP))
        self._follow_ups.wait_until_idle(left())
        if "alerter" in vars(self):
            self.alerter.flush(max(left() - _TO_LOG, 0.0))
        self.listeners.flush(left(max(timeout / 3, _TO_LOG)))

    def _stop_overdue(self) -> None:
        for execution in self.driver.at_hand():
            self.driver.send(execution, execution.stop)

    def _wait_for_all(self, matches: Callable[[Execution], bool], timeout: float, *, and_jobs: bool = False) -> None:
        def are_any_left() -> bool:
            running = (each for each in self.driver.at_hand() if each.is_running)
            return any(map(matches, running)) or (and_jobs and bool(self.driver.jobs.unfinished))

        give_up = time.monotonic() + timeout
        while are_any_left() and time.monotonic() < give_up:
            time.sleep(0.005)


@coroutine
def _next_turn() -> Generator[None, None, None]:
    yield


def _wake_task(answered: "asyncio.Future[None]", loop_thread: int | None) -> None:
    if loop_thread is not None and threading.get_ident() != loop_thread:
        call_on_loop(answered.get_loop(), partial(_wake_task, answered, None))
    elif not answered.done():
        answered.set_result(None)
