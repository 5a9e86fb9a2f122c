"""Judges a history. Each property yields its violations, as the operation and a sentence."""

from collections import defaultdict

# How late a caller may be on a busy machine. A silent tool, and the longest lock on the journal, last longer.
ALLOWANCE = 3.0


def no_effect_is_doubled(history):
    for operation, effects in _effects_by_operation(history).items():
        if len(effects) > 1:
            yield operation, f"calls {[effect.call for effect in effects]} each took effect"


def every_ok_happened(history):
    effects = _effects_by_operation(history)
    for attempt in history.attempts:
        call, answer = attempt.call, attempt.answer
        receipts = [effect.receipt for effect in effects[call.operation]]
        if answer.status == "ok" and answer.receipt not in receipts:
            yield call.operation, f"call {call.number} got receipt {answer.receipt}, and the ledger has {receipts}"
        elif answer.reason == "already_done" and not receipts:
            yield call.operation, f"call {call.number} was told already_done, and the ledger has nothing"


def no_refused_call_ran(history):
    arrived = {arrival.call for arrival in history.arrivals}
    for call in _told(history, "refused"):
        if call.number in arrived:
            yield call.operation, f"call {call.number} was refused, and reached the ledger"


def no_failed_call_took_effect(history):
    effective = {effect.call for effect in history.effects}
    for call in _told(history, "failed"):
        if call.number in effective:
            yield call.operation, f"call {call.number} failed, and took effect"


def no_replay_of_an_ok_call_ran(history):
    arrived, first_ok = {arrival.call for arrival in history.arrivals}, {}
    deliveries = [attempt for attempt in history.attempts if attempt.call.has_id]
    for attempt in sorted(deliveries, key=lambda attempt: attempt.answer.ended):
        if attempt.answer.status == "ok":
            first_ok.setdefault(attempt.call.operation, attempt)
    for attempt in deliveries:
        call, first = attempt.call, first_ok.get(attempt.call.operation)
        # With a key, a replay may be sent again if the journal never heard of the `ok`.
        if first and attempt.answer.began > first.answer.ended and call.number in arrived and "keyed" not in call.tool:
            yield call.operation, f"call {call.number} reached the ledger after call {first.call.number} was ok"


def every_effect_has_a_record(history):
    records = history.statuses()
    for effect in history.effects:
        statuses = records[effect.call]
        if not {"ok", "unknown", "running"} & set(statuses):
            yield effect.operation, f"call {effect.call} took effect, and the journal has {statuses or 'nothing'}"


def every_live_caller_came_back(history):
    for attempt in history.attempts:
        call, status = attempt.call, attempt.answer.status
        if status in ("hung", "raised"):
            yield call.operation, f"call {call.number} got no outcome: it {status}"
        elif status != "killed" and attempt.lateness > ALLOWANCE:
            yield call.operation, f"call {call.number} came back {attempt.lateness:.1f} s late"


def every_operation_was_finished(history):
    """Without this, a guard that refused every call would pass."""
    for operation in history.unfinished:
        yield operation, "its client never got it done"


PROPERTIES = (
    no_effect_is_doubled,
    every_ok_happened,
    no_refused_call_ran,
    no_failed_call_took_effect,
    no_replay_of_an_ok_call_ran,
    every_effect_has_a_record,
    every_live_caller_came_back,
    every_operation_was_finished,
)


def check(history):
    """The violations of each property that has any."""
    found = {title(holds): list(holds(history)) for holds in PROPERTIES}
    return {name: violations for name, violations in found.items() if violations}


def title(holds):
    return holds.__name__.replace("_", " ")


def _effects_by_operation(history):
    effects = defaultdict(list)
    for effect in history.effects:
        effects[effect.operation].append(effect)
    return effects


def _told(history, status):
    return (attempt.call for attempt in history.attempts if attempt.answer.status == status)
