"""From a call to its record, and from its record to an outcome."""

import time
from functools import lru_cache
from math import inf
from typing import TYPE_CHECKING

from unhang.core.outcome import Outcome
from unhang.core.record import LONGEST_NAME, Record
from unhang.core.redaction import describe_error, describe_value, redact_text
from unhang.core.status import OK, RUNNING, UNKNOWN, WRITE, Effect, is_safe_to_retry
from unhang.runners.work import Ending
from unhang.system import owner

if TYPE_CHECKING:
    from unhang.guard.call import Call
    from unhang.guard.flight import Flight


def start_record(flight: "Flight", call: "Call") -> Record:
    """Admission adds the identity, and the effect if that depends on the arguments."""
    policy, labels, started = call.policy, call.labels, call.engine.journal.now()
    tool, scope = _shown(flight.gate, labels.scopes)
    effect = policy.effect if type(policy.effect) is Effect else WRITE
    deadline, stops_by = call.deadline() - flight.started, call.cap + flight.grace(effect) - flight.started
    return Record(
        flight.id,
        tool,
        RUNNING,
        started,
        owner.this_process(),
        effect,
        scope,
        call.shown_args,
        agent=labels.agent,
        run=labels.run,
        step=call.step,
        budget=None if policy.budget == inf else policy.budget,
        deadline=None if deadline == inf else started + deadline,
        stops_by=None if stops_by == inf else started + stops_by,
        in_worker=owner.is_worker,
        open=True,
        run_key=labels.key,
        named_run=labels.named,
    )


@lru_cache(maxsize=1024)
def _shown(gate: tuple[str, str, str], run_scopes: tuple[str, ...]) -> tuple[str, str]:
    tool, *scopes = gate
    scope = "/".join(part for part in (*scopes, *run_scopes) if part not in ("", "default")) or "default"
    return redact_text(tool, LONGEST_NAME), redact_text(scope, LONGEST_NAME)


def describe(ending: Ending, secrets: tuple[str, ...]) -> tuple[str | None, str | None]:
    """The result and the error, as the journal keeps them."""
    value = ending.value if ending.text is None else ending.text
    result = None if value is None else describe_value(value, secrets)
    if ending.detail is not None:
        return result, redact_text(ending.detail, secrets=secrets)
    return result, None if ending.error is None else describe_error(ending.error, secrets)


def outcome_of(flight: "Flight", call: "Call") -> Outcome:
    """What `call` would be told now."""
    record, ending, elapsed = flight.record, flight.ending, time.monotonic() - call.started
    status, reason = record.status, record.reason
    value, error = (ending.value, ending.error) if ending else (None, None)
    if status is OK and not record.late:
        return Outcome(flight.id, call.tool, status, None, value, error, None, elapsed, repeat_of=record.repeat_of)
    partial = diagnosis = None
    if status is UNKNOWN:
        partial, diagnosis = flight.work.partial(), record.diagnosis
        partial = flight.partial if partial is None else partial
    return Outcome(
        flight.id,
        call.tool,
        status,
        reason,
        value,
        error,
        partial,
        elapsed,
        safe_to_retry=is_safe_to_retry(status, reason, repeatable=flight.repeatable),
        diagnosis=diagnosis,
        late=record.late,
        age=max(flight.engine.journal.now() - (record.ended or 0), 0.0) if record.late else None,
        repeat_of=record.repeat_of,
        detail=record.error,
    )
