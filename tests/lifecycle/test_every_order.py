"""Two equal writes, and every order in which things can happen to them. The promise is checked at each step."""

import pytest

from tests.lifecycle.bench import DECLINED, LOST, PAID, Bench
from unhang.journal import Query

BUDGET = 4.0
ENDINGS = {"paid": PAID, "declined": DECLINED, "lost": LOST}


class World:
    def __init__(self, awaited, policy):
        self.bench, self.awaited, self.policy = Bench(), awaited, {"budget": BUDGET, **policy}
        self.calls, self.executions = [], []
        self.told = {}  # The outcome that each caller took.
        self.ended = {}  # What really became of each tool that started.
        self.cancelled = set()
        self.in_doubt = {}  # For each call: the executions whose callers had left with no result, when it was made.

    def moves(self):
        bench, moves = self.bench, []
        if len(self.calls) < 2:
            moves.append(("ask",))
        for number, call in enumerate(self.calls):
            if call.state == "answered":
                moves.append(("take", number))
            if call.state in ("waiting", "backing off", "answered"):
                moves += [("cancel", number), ("walk_away", number)]
        for number, execution in enumerate(self.executions):
            if execution in bench.to_admit:
                moves.append(("admit", number))
            if execution in bench.to_start:
                moves.append(("start", number))
            if execution in bench.started and execution not in self.ended:
                moves += [("end", number, how) for how in ENDINGS]
        # A stopped tool's timer changes no state. Nor do we wait as long as `hold`, after which a repeat may run.
        if any(timer.state not in ("stopping", "kept") for timer in bench.timers):
            moves.append(("tick",))
        return moves

    def make(self, move):
        getattr(self, move[0])(*move[1:])
        self.executions += [execution for execution in self.bench.to_admit if execution not in self.executions]

    def ask(self):
        unheard = [each for each in self.bench.started if self.has_no_caller(each) and not self.was_heard(each)]
        self.calls.append(call := self.bench.ask(awaited=self.awaited, **self.policy))
        self.in_doubt[call.request] = unheard

    def has_no_caller(self, execution):
        call = self.caller_of(execution)
        return call.state == "gone" or (call.outcome is not None and call.outcome.status == "unknown")

    def caller_of(self, execution):
        return next(call for call in self.calls if call.request is execution.request)

    def was_heard(self, execution):
        return any(outcome.id == execution.id and outcome.status != "unknown" for outcome in self.told.values())

    def take(self, number):
        self.told[self.calls[number]] = self.bench.driver.take(self.calls[number])

    def cancel(self, number):
        self.cancelled.add(self.calls[number])
        self.calls[number].cancel()

    def walk_away(self, number):
        self.bench.driver.walk_away(self.calls[number])

    def admit(self, number):
        self.bench.admit(self.executions[number])

    def start(self, number):
        execution = self.executions[number]
        call = self.caller_of(execution)
        was_answered = call.outcome is not None
        self.bench.start(execution)
        if execution in self.bench.started:
            assert not was_answered, "a call that was reported as not started has started"
            for earlier in self.in_doubt[call.request]:
                is_safe = self.ended.get(earlier) is DECLINED or self.was_heard(earlier)
                assert is_safe or (earlier.key and earlier.key == execution.key), "a write ran twice"

    def end(self, number, how):
        self.ended[self.executions[number]] = ENDINGS[how]
        self.bench.driver.end(self.executions[number], ENDINGS[how])

    def tick(self):
        self.bench.wait(
            min(each.due for each in self.bench.timers if each.state != "stopping") - self.bench.time, admits=False
        )

    def check(self):
        bench = self.bench
        for call in self.calls:
            times, last_moment = [at for woken, at in bench.woken if woken is call], call.budget.cap
            assert len(times) <= 1, "a caller was woken twice"
            assert last_moment == call.started + self.policy.get("max_budget", BUDGET)
            if call.state in ("waiting", "backing off"):
                assert bench.time < last_moment, "a caller is still waiting at its deadline"
                assert call in bench.timers and call.due <= last_moment, "nothing will wake a caller in time"
            elif call.state != "gone":
                self.check_outcome(call, *times)
        for execution, ending in self.ended.items():
            if ending is PAID and self.has_no_caller(execution) and not self.is_claimed(execution):
                assert execution.id in bench.driver.kept, "a result was lost"

    def is_claimed(self, execution):
        """A repeat has its result, is about to take it, or has done the work again under its key."""
        outcomes = [call.outcome for call in self.calls if call.state in ("answered", "taken")]
        is_keyed = execution.key is not None
        return any(each.status == "ok" and (each.id == execution.id or is_keyed) for each in outcomes)

    def check_outcome(self, call, woken_at):
        outcome, ran = call.outcome, [each for each in self.bench.started if each.request is call.request]
        ending = next((how for each, how in self.ended.items() if each.id == outcome.id), None)
        if outcome.status == "refused":
            assert not ran
        elif outcome.status == "ok":
            assert (ending, outcome.value) == (PAID, "paid")
        elif outcome.status == "failed":
            assert ending is DECLINED
        if outcome.reason in ("deadline", "no_time_left") and call not in self.cancelled and not call.policy.retries:
            assert woken_at == call.started + BUDGET, "a caller came back before its deadline"

    def check_at_rest(self):
        driver = self.bench.driver
        assert all(call.state in ("taken", "gone") for call in self.calls)
        assert (driver.running, driver.limits.abandoned) == ({}, {})
        assert {timer.id for timer in self.bench.timers} == driver.kept.keys()
        assert "running" not in {record.status for record in self.records()}

    def records(self):
        with self.bench.journal.reading() as store:
            return store.calls(Query())

    def fingerprint(self):
        """Two histories with one fingerprint have the same future."""
        bench, number = self.bench, {execution.id: n for n, execution in enumerate(self.executions)}
        calls = [
            (call.state, call.outcome.status, number[call.outcome.id])
            if call.state == "taken"
            else (
                call.state,
                call.outcome and (call.outcome.reason or call.outcome.status),
                number[call.id],
                len(call.unblocks),
            )
            for call in self.calls
        ]
        times = [call.budget.cap - bench.time for call in self.calls if call.outcome is None]
        times += [each.grace_ends - bench.time for each in self.executions if each.state in ("running", "overdue")]
        steps = [(each.state, each in bench.to_admit, each in bench.to_start) for each in self.executions]
        doubts = [len(self.in_doubt[each.request]) for each in self.executions if each.state == "admitting"]
        truth = sorted((number[e.id], str(self.ended[e].status) if e in self.ended else "") for e in bench.started)
        provoked = [each.record.reason for each in self.executions if each.state == "stopping"]
        records = sorted((number[r.id], r.status, r.open) for r in self.records())
        return repr((calls, times, steps, doubts, truth, provoked, records))


@pytest.mark.parametrize(
    ("awaited", "policy"),
    [(False, {"grace": 6}), (True, {"grace": 2}), (False, {"grace": 2, "key_arg": "key"})],
    ids=["blocked callers", "awaiting callers", "with a key"],
)
def test_the_promise_holds_in_every_order(monkeypatch, awaited, policy):
    monkeypatch.setattr(
        "unhang.core.lifecycle.call.SAMPLE_AT", ()
    )  # Samples change no state, and would multiply the orders.
    monkeypatch.setattr("unhang.core.lifecycle.call.FIRST_STEP", 1.0)
    seen, histories, outcomes = set(), [()], set()
    while histories:
        history, world = histories.pop(), World(awaited, policy)
        try:
            for move in history:
                world.make(move)
            world.check()
            if not (moves := world.moves()):
                world.check_at_rest()
        except AssertionError as error:
            error.add_note(f"After: {history}")
            raise
        if (fingerprint := world.fingerprint()) not in seen:
            seen.add(fingerprint)
            histories += [(*history, move) for move in moves]
        outcomes |= {(outcome.reason or outcome.status, outcome.late) for outcome in world.told.values()}
    expected = {(ending, False) for ending in ("ok", "failed", "deadline", "cancelled", "no_time_left")}
    assert outcomes >= (expected if "key_arg" in policy else expected | {("ok", True), ("unsafe_repeat", False)})
