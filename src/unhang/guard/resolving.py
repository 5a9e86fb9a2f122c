"""Listing, fetching and resolving calls from inside a program."""

from copy import deepcopy

from msgspec.structs import replace

from unhang.agents.run import AgentRun, Labels
from unhang.core.durations import Duration, parse_duration
from unhang.core.problems import JournalError, ResolveError, UnhangError
from unhang.core.record import CallRecord
from unhang.core.settings import under
from unhang.guard.engine import Engine
from unhang.guard.results import SHORTEST_ID, ResultWait
from unhang.journal import Query, review
from unhang.journal.base import TIMEOUT
from unhang.runners.context import current


def calls(engine: Engine, query: Query) -> list[CallRecord]:
    engine.recorder.flush(TIMEOUT)
    now = engine.journal.now()
    summaries = (deepcopy(record.summary(now)) for record in review.read_calls(engine.journal, query))
    return [CallRecord(**{name: summary[name] for name in CallRecord.__struct_fields__}) for summary in summaries]


def result_wait(engine: Engine, call_id: object, budget: Duration, asker: Labels | None) -> ResultWait:
    with under("budget"):
        return ResultWait(engine.driver, call_id, parse_duration(budget, zero=True, off=True), asker)


def result_for_model(engine: Engine, call_id: object, budget: float, asker: Labels) -> str:
    wait = result_wait(engine, call_id, budget, asker)
    current().on_cancel(wait.detach)
    try:
        outcome = wait.wait()
    except UnhangError as error:
        return str(error) if isinstance(error, ResolveError) else "The journal is down. Try again later."
    ending = engine.driver.aftermath.results.get(outcome.id)
    # An adapter's value is its framework's wrapping, and the text is what the tool said.
    said = replace(outcome, value=ending.text) if ending and ending.text is not None else outcome
    if not current().cancelled:
        wait.heard(outcome)
    return said.for_model()


def resolve(engine: Engine, call_id: str, *, done: bool, force: bool = False) -> None:
    if not isinstance(call_id, str):
        raise TypeError(f"The id of a call must be text, such as outcome.id, not {type(call_id).__name__}.")
    if not isinstance(done, bool):
        raise TypeError(f"done must be True or False, not {type(done).__name__}.")
    engine.recorder.flush(TIMEOUT)
    engine.listeners.publish("resolved", review.resolve(engine.journal, call_id, done=done, force=force))


def resolve_for_model(engine: Engine, run: AgentRun | None, call_id: object, done: object) -> str:
    """A model may settle only the calls of its own run, and may not force. Whatever happens, it gets text."""
    if not isinstance(done, bool):
        return "Nothing was changed: done must be true or false."
    labels = run.labels if run else Labels()
    try:
        engine.recorder.flush(TIMEOUT)
        record = review.blocking_call(engine.journal, str(call_id))
    except ResolveError:
        record = None
    except JournalError:
        return "Nothing was changed: the journal is down. Try again later."
    if record is None or len(str(call_id)) < SHORTEST_ID or record.run_key != labels.key:
        return "Nothing was changed: this run made no call with that id. Give the whole id, as you were told it."
    try:
        resolve(engine, record.id, done=done)
    except (ResolveError, JournalError) as error:
        return f"Nothing was changed. {str(error).partition('. ')[0].rstrip('.')}. Do not send that call again for now."
    if done:
        return f"Call {record.id} is noted as done. Do not send it again."
    return f"Call {record.id} is noted as not done. You may now send it again."
