"""Each property fails on the smallest history that breaks it, and on nothing else."""

import pytest

from benchmarks.crash.checker import ALLOWANCE, check
from benchmarks.crash.history import BUDGET, Answer, Arrival, Attempt, Call, History

OK, UNKNOWN = Answer("ok", receipt=7), Answer("unknown", "deadline")
EFFECT = Arrival(operation=1, call=1, receipt=7)
TOO_LONG = BUDGET + ALLOWANCE + 1


def broken(*answers, arrivals=(EFFECT,), records=None, paused=0.0, unfinished=()):
    """The properties that fail when calls 1, 2… of one operation get these answers."""
    attempts = [Attempt(Call(number, 1), answer, paused=paused) for number, answer in enumerate(answers, 1)]
    records = {1: ["ok"], 2: ["ok"]} if records is None else records
    records = [(call, status) for call, statuses in records.items() for status in statuses]
    return list(check(History(attempts, list(arrivals), records, list(unfinished))))


@pytest.mark.parametrize("last", [OK, Answer("refused", "already_done")])
def test_a_write_that_is_lost_refused_and_then_known_breaks_nothing(last):
    assert broken(UNKNOWN, Answer("refused", "unsafe_repeat"), last) == []


def test_two_effects_of_one_operation_are_a_double():
    assert broken(UNKNOWN, OK, arrivals=[EFFECT, Arrival(1, 2, 8)]) == ["no effect is doubled"]


def test_a_repeat_that_the_ledger_knew_by_its_key_is_no_double():
    assert broken(UNKNOWN, OK, arrivals=[EFFECT, Arrival(1, 2, None)]) == []


@pytest.mark.parametrize("answer", [OK, Answer("refused", "already_done")])
def test_done_with_no_effect_is_a_lie(answer):
    assert broken(answer, arrivals=[]) == ["every ok happened"]


def test_ok_with_the_receipt_of_another_operation_is_a_lie():
    assert broken(Answer("ok", receipt=8), arrivals=[EFFECT, Arrival(2, 2, 8)]) == ["every ok happened"]


@pytest.mark.parametrize("receipt", [7, None])
def test_a_refused_call_may_not_even_reach_the_ledger(receipt):
    assert broken(Answer("refused", "journal_down"), arrivals=[Arrival(1, 1, receipt)]) == ["no refused call ran"]


def test_a_failed_call_may_reach_the_ledger_but_not_take_effect():
    assert broken(Answer("failed"), arrivals=[Arrival(1, 1, None)]) == []
    assert broken(Answer("failed")) == ["no failed call took effect"]


@pytest.mark.parametrize("records", [{}, {1: ["refused"]}, {1: ["failed"]}, {2: ["ok"]}])
def test_an_effect_needs_a_record_of_its_own_that_admits_it(records):
    assert broken(Answer("killed"), records=records) == ["every effect has a record"]


@pytest.mark.parametrize("answer", [Answer("hung"), Answer("raised"), Answer("unknown", "deadline", ended=TOO_LONG)])
def test_a_caller_that_is_late_or_never_back_is_caught(answer):
    assert broken(answer) == ["every live caller came back"]


def test_a_caller_is_excused_only_for_the_time_that_it_was_paused():
    late = Answer("unknown", "deadline", ended=TOO_LONG)
    assert broken(late, paused=1.5) == []
    assert broken(late, paused=0.5) == ["every live caller came back"]


@pytest.mark.parametrize(("began", "found"), [(0.15, ["no replay of an ok call ran"]), (0.05, [])])
def test_a_replay_that_begins_after_an_ok_may_not_reach_the_ledger(began, found):
    answers = [Answer("ok", receipt=7, ended=0.1), Answer("failed", began=began, ended=0.2)]
    attempts = [Attempt(Call(number, 1, has_id=True), answer) for number, answer in enumerate(answers, 1)]
    assert list(check(History(attempts, [EFFECT, Arrival(1, 2, None)], [(1, "ok")]))) == found


def test_a_guard_that_refuses_everything_does_not_pass():
    assert broken(Answer("refused", "unsafe_repeat"), arrivals=[], unfinished=[1]) == ["every operation was finished"]
