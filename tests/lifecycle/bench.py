"""The lifecycle, its driver and the repeat rule on one thread, with a clock that moves only when it is told to."""

from math import inf

from unhang import Reason, Status
from unhang.config import Config
from unhang.core.ending import Ending
from unhang.guard.admission import Admission
from unhang.guard.call import new_call
from unhang.guard.context import ToolContext
from unhang.guard.driver import Driver
from unhang.guard.near import NearRepeats
from unhang.guard.policies import Policies
from unhang.guard.questions import Questions
from unhang.guard.repeats import PossibleRepeat
from unhang.guard.request import Request
from unhang.journal import open_journal
from unhang.journal.recorder import Recorder
from unhang.runners.context import current_context
from unhang.runners.work import Work

PAID = Ending(Status.OK, "paid")
DECLINED = Ending(Status.FAILED, error=ValueError("declined"))
LOST = Ending(Status.UNKNOWN, reason=Reason.CONNECTION_LOST)

_policies, _questions = Policies(Config()), Questions()


class Tool(Work):
    """It never runs: a test says when it ends, and how."""

    is_sampled = False

    def __init__(self, arguments):
        self.arguments = arguments


class Bench:
    """It is the driver's clock, its watchdog, its listeners and its background threads."""

    def __init__(self):
        self.time = 1000.0
        self.timers, self.events, self.to_admit, self.to_start, self.started = {}, [], [], [], []
        self.timeouts = []
        self.woken = []  # Each call, and when.
        self.journal = open_journal("memory", clock=self)
        self.driver = Driver(Recorder(self.journal, inf), self, self.to_admit.append, self._follow_up, self, self.now)
        self.near = NearRepeats(self.journal)
        self.driver.recorder._prune_at = inf
        self.driver.listeners.publish = lambda kind, record: self.events.append(kind)
        self.driver.jobs.run = lambda job, secrets=(): job()

    def now(self):
        return self.time

    monotonic = now

    def _follow_up(self, record):
        if record.reason == "deadline":
            self.timeouts.append(record.id)

    def watch(self, timer):
        self.timers[timer] = None

    def forget(self, timer):
        self.timers.pop(timer, None)

    def ask(self, tool="pay", *, inside=None, awaited=False, work=None, args=None, **policy):
        """Makes a call, which is yet to be admitted."""
        token = current_context.set(self.context(inside) if inside else current_context.get())
        work, loop = work or Tool(args or {}), object() if awaited else None
        request = Request(tool, work, _policies.resolve(tool, policy), None, loop)
        current_context.reset(token)
        call = new_call(self.driver, request, lambda: self.woken.append((call, self.time)), None, self.driver.now())
        self.driver.begin(call)
        self.to_admit.append(call.execution)
        return call

    def admit(self, execution):
        self.to_admit.remove(execution)
        admission = Admission(self.driver, execution, True)
        admission.identify()
        if admission.record() or PossibleRepeat(self.driver, _questions, self.near, admission).decide():
            admission.pass_key()
            self.to_start.append(execution)

    def start(self, execution):
        self.to_start.remove(execution)
        if self.driver.start(execution, None):
            self.started.append(execution)

    def call(self, *args, **policy):
        """Makes a call, and starts its tool if it may."""
        call = self.ask(*args, **policy)
        self._start_all()
        return call

    def _start_all(self):
        while self.to_admit:
            self.admit(self.to_admit[0])
        while self.to_start:
            self.start(self.to_start[0])

    def context(self, call):
        """What `unhang.current()` is in its tool."""
        return ToolContext(self.driver, call.execution)

    def end(self, call, ending=PAID):
        self.driver.end(call.execution, ending)

    def next_timer(self):
        return min((timer.due for timer in self.timers), default=inf)

    def tick(self):
        """Moves the clock to the next timer."""
        self.time = max(self.time, self.next_timer())
        for timer in list(self.timers):
            if timer.due <= self.time:
                timer.on_due()

    def wait(self, seconds, *, admits=True):
        until = self.time + seconds
        while self.next_timer() <= until:
            self.tick()
            if admits:
                self._start_all()
        self.time = until

    def outcome(self, call):
        """Waits for it, as its caller does."""
        while call.state not in ("answered", "taken"):
            assert self.next_timer() < inf, "it would wait for ever"
            self.wait(self.next_timer() - self.time)
        return self.driver.take(call) or call.outcome

    def stored(self, call):
        with self.journal.reading() as store:
            return store.call(call.id)
