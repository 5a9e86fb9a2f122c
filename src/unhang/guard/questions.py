"""Asks the functions in a tool's policy. They may hang, as a tool does."""

import logging
import queue
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from inspect import isawaitable
from typing import Any

from msgspec.structs import replace

from unhang.core.commands import is_safe
from unhang.core.limits import Place
from unhang.core.policy import read_call_id
from unhang.core.record import Record
from unhang.core.redaction import describe_error, printable
from unhang.core.settings import under
from unhang.core.status import WRITE, Effect
from unhang.guard.call import Execution
from unhang.guard.request import Request, shown
from unhang.system.forks import reset_after_fork
from unhang.system.workers import workers

LONGEST_VERIFY = 60.0

log = logging.getLogger("unhang")


class TooManyHang(Exception):
    pass


class Questions:
    def __init__(self) -> None:
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._open: dict[object, tuple[str, Place, Execution]] = {}

    def fill_in(self, execution: Execution) -> Record:
        """Gives the request its scope and call id. Returns the record with those, and with the true effect.

        Raises TooManyHang, and whatever the scope's or the id's function raises.
        """
        request, policy, record = execution.request, execution.policy, execution.record
        if callable(policy.scope):
            with self._asking("scope", execution):
                scope = _ask(policy.scope, request)
            request.place = (request.tool, "default" if scope is None else str(scope), *request.place[2:])
            record = replace(record, scope=shown(request.place)[1])
        if callable(policy.call_id) and request.call_id == request.work.call_id:
            with self._asking("call_id", execution), under("What call_id returns"):
                call_id = _ask(policy.call_id, request)
                request.call_id = request.call_id if call_id is None else read_call_id(call_id)
        if (effect := self._effect(execution)) is not record.effect:
            grace = policy.grace_for(effect, execution.runner.default_grace)
            record = replace(
                record, effect=effect, stops_by=record.stops_by and record.stops_by + grace - execution.grace
            )
        return record

    def _effect(self, execution: Execution) -> Effect:
        policy, effect = execution.policy, execution.policy.effect
        if type(effect) is not Effect:
            with self._asking("effect", execution):
                try:
                    effect = Effect(_ask(effect, execution.request))  # type: ignore[arg-type]
                except Exception as error:
                    _warn("The effect function of %s gave no effect (%s), so this is a write.", execution, error)
                    return WRITE
        if effect is WRITE and policy.safe_commands:
            command: Any = execution.request.work.arguments.get("command")
            is_command = isinstance(command, str) or (
                isinstance(command, list | tuple) and {*map(type, command)} == {str}
            )
            if is_command and is_safe(command, policy.safe_commands):
                return Effect.IDEMPOTENT
        return effect

    def verify(self, execution: Execution, time_left: float) -> bool | None:
        """It gets half of that time, so that the tool can still run after a "no". None means "cannot tell"."""
        patience, request = min(time_left / 2, LONGEST_VERIFY), execution.request
        answers: queue.Queue[object] = queue.Queue()

        def check() -> None:
            assert request.policy.verify is not None
            try:
                with self._asking("verify", execution):
                    answer = _ask(request.policy.verify, request)
                    if isawaitable(answer):
                        answer = request.variables.copy().run(_wait_for, answer, request, patience)
                answers.put(answer)
            except BaseException as error:
                answers.put(None)
                if not isinstance(error, TooManyHang):
                    _warn("The verify function of %s raised %s", execution, error)

        try:
            answer = answers.get(timeout=patience) if workers.submit(check) else None
        except queue.Empty:
            return None
        return answer if isinstance(answer, bool) else None

    @contextmanager
    def _asking(self, name: str, execution: Execution) -> Iterator[None]:
        """One that outlasts the admission it was asked for hangs, and `max_abandoned` limits those."""
        place, most, token = execution.request.place, execution.policy.max_abandoned, object()
        if len(self._open) >= most:
            equal = [asker for *about, asker in list(self._open.values()) if about == [name, place]]
            if (count := sum(asker.state != "admitting" for asker in equal)) >= most:
                raise TooManyHang(f"{count} earlier calls still wait for its {name} function")
        self._open[token] = name, place, execution
        try:
            yield
        finally:
            self._open.pop(token, None)


def _ask(function: Callable[..., object], request: Request) -> object:
    return request.variables.copy().run(function, dict(request.work.arguments))


def _wait_for(answer: Awaitable[object], request: Request, patience: float) -> object:
    import asyncio

    async def wait() -> object:
        return await asyncio.wait_for(answer, patience)

    if request.loop is None:
        return asyncio.run(wait())
    return asyncio.run_coroutine_threadsafe(wait(), request.loop).result(patience + 1)


def _warn(message: str, execution: Execution, error: BaseException) -> None:
    log.warning(message, execution.record.tool, printable(describe_error(error, execution.request.secrets)))
