"""What every adapter does with a tool call: run it under the guard, and read the outcome.

A framework's own timeout for a function tool still shows its own text, and the call is recorded as `unknown`. The clock
runs while an MCP server asks a person through a callback of the client's.

`unhang_result` and a note give only what a late tool said. To apply its `Command` or state, the model repeats the
write.
"""

import asyncio
import functools
import inspect
import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import closing
from typing import Any, NamedTuple

from msgspec.structs import replace

from unhang.core.ending import Ending, FrameworkReply
from unhang.core.identity import identify
from unhang.core.outcome import Outcome, late_notice
from unhang.core.policy import OFF_THE_LOOP, Policy
from unhang.core.record import LONGEST_NAME
from unhang.core.redaction import one_line
from unhang.core.status import Effect, Status
from unhang.core.targets import Target
from unhang.guard import Guard
from unhang.guard.declared import declaration_of
from unhang.guard.policies import NOTHING
from unhang.integrations import _ctrl_c, _endings, _schemas
from unhang.integrations._private_loop import on_worker, run_privately
from unhang.integrations._runs import AdapterRun, Origin, inside, run_of
from unhang.mcp.results import effect_of
from unhang.runners.context import CallContext, current
from unhang.runners.process.work import ProcessWork
from unhang.runners.work import Work

# An agent that is a tool takes many steps, and each of its own tools has a budget. This one is for its model.
DELEGATE_BUDGET = 600.0

Key = dict[str, str]
StandIn = Callable[..., Any] | None

log = logging.getLogger("unhang")


class Server(NamedTuple):
    """The MCP server behind a tool."""

    name: str  # Empty if the framework does not tell.
    client: object
    annotations: Any  # The tool's: a model or a dictionary, in the protocol's spelling or in Python's.

    def hints(self) -> Mapping[str, Any]:
        spellings = {"read_only_hint": "readOnlyHint", "idempotent_hint": "idempotentHint"}
        effect = effect_of({spellings.get(name, name): value for name, value in dict(self.annotations or ()).items()})
        return {"effect": effect} if effect else NOTHING


class Reply:
    """What the framework is to be given for an outcome."""

    def __init__(self, outcome: Outcome, policy: Policy) -> None:
        self.outcome = outcome
        self.error: str | None = None  # Shown as an error, in place of a result.
        self.text: str | None = None  # Shown as a success, in place of a result that another process had.
        self.remarks = ""  # Shown beside the result. A late one always has some, and was made for an earlier call id.
        is_at_hand = isinstance(outcome.value, FrameworkReply) or outcome.error is not None
        if policy.mode == "observe" and is_at_hand:
            return
        if outcome.status in (Status.UNKNOWN, Status.REFUSED):
            self.error = replace(outcome, value=None).for_model()
        elif not is_at_hand and outcome.status is Status.OK:
            self.text = outcome.for_model()
        else:
            self.remarks = " ".join(filter(None, (late_notice(outcome), outcome.note)))

    def result(self) -> Any:
        """What the framework would have got without us: the result, or the tool's own exception."""
        if self.outcome.value is None and self.outcome.error is not None:
            raise self.outcome.error
        return self.outcome.value and self.outcome.value.reply


class ToolCall(Work):
    """One call that a framework is about to make.

    `invoke(key, stand_in)` makes it. It adds `key`, which may hold an idempotency key, to the arguments, and has the
    framework call `stand_in`, if there is one, in place of `function`. `blocking` says that it runs a plain function,
    which then needs the guard's thread. `delegates` says that the tool is an agent whose own tools are guarded.
    """

    guard: Guard
    agent_run: AdapterRun
    home: asyncio.AbstractEventLoop | None = None
    aliases: Mapping[str, str] = NOTHING  # From the name that the model knows to the one in `arguments`.
    is_parsed = True
    is_observed = False  # The framework then runs the function where it would with no guard.
    is_judged = False
    _in_process: Work | None = None
    _returned: object = None

    def __init__(
        self,
        name: str,
        given: Mapping[str, Any],
        invoke: Callable[[Key, StandIn], Ending | Awaitable[Ending]],
        origin: Origin,
        *,
        function: Callable[..., Any] | None = None,
        blocking: bool = False,
        parameters: _schemas.Parameters = _schemas.UNKNOWN,
        server: Server | None = None,
        delegates: bool = False,
    ) -> None:
        self.declaration = self.covers = declaration_of(function)
        # Two partials of one function, or two objects of one class, are two tools.
        itself = self.declaration if inspect.isroutine(function) else None
        self.name = itself.name if itself else name
        # Two agents of one run may each have a tool of this name. Neither is to get the other's result.
        self.function = itself.fn if itself else function
        owner = function.__self__ if inspect.ismethod(function) else server and server.client
        self.bound_to = () if owner is None else (owner,)
        self.origin, self._invoke, self.server, self.delegates = origin, invoke, server, delegates
        self._key: Key = {}
        self.arguments = {**parameters.defaults, **given}
        # A key counts only if the tool is known to take it: dropped on the way, it would license a blind repeat.
        self.parameters = frozenset(given) if parameters.names is None else parameters.names
        self.style = "blocking" if blocking else "async"
        self.movable = server is None and not delegates
        self.scope = server.name if server else ""
        self._marked_secret = parameters.secrets

    def more_secrets(self, named: tuple[str, ...]) -> tuple[str, ...]:
        """The arguments to hide besides those `named` in the policy."""
        found = (*self._marked_secret, *(self.aliases[name] for name in named if name in self.aliases))
        # What could not be parsed has no names, so if any argument is secret it all is.
        return tuple(self.arguments) if (named or found) and not self.is_parsed else found

    def run(self, context: CallContext) -> Ending:
        with inside(self.guard, self.agent_run):
            ending = self._start()
            return self._marked(ending if isinstance(ending, Ending) else run_privately(ending, context, self.home))

    async def arun(self, context: CallContext) -> Ending:
        with inside(self.guard, self.agent_run):
            try:
                ending = self._start()
                return self._marked(ending if isinstance(ending, Ending) else await ending)
            except Exception as error:
                if self.server and (doubt := _endings.unanswered(error)):
                    return replace(doubt, error=error)
                raise

    def _start(self) -> Ending | Awaitable[Ending]:
        # A decorated function asks for its stand-in by itself.
        needs_one = (self.killable or self.is_judged) and self.declaration is None
        return self._invoke(self._key, self.covered(self.function) if needs_one and self.function else None)

    def _marked(self, ending: Ending) -> Ending:
        if self._returned is not None and ending.status is Status.OK and not ending.interim:
            ending = replace(ending, text=self._returned)
        return (
            ending
            if ending.value is None and ending.text is None
            else replace(ending, value=FrameworkReply(ending.value))
        )

    def set_argument(self, name: str, value: str) -> None:
        super().set_argument(name, value)
        self._key = {name: value}

    def covered(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        """With process isolation only the function leaves: the framework's part of the call cannot be pickled.

        A `judge` is to see the function's own value, of which some frameworks keep only a text.
        """
        if not (self.killable or self.is_judged):
            return fn

        def plain(*args: Any, **kwargs: Any) -> Any:
            value = self._run_in_process(fn, args, kwargs) if self.killable else fn(*args, **kwargs)
            self._returned = None if inspect.isawaitable(value) else value
            return value

        async def awaited(*args: Any, **kwargs: Any) -> Any:
            if self.killable:
                return await on_worker(lambda: plain(*args, **kwargs))
            self._returned = value = await fn(*args, **kwargs)
            return value

        return functools.wraps(fn)(plain if is_plain(fn) else awaited)

    def _run_in_process(self, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        context = current()
        self._in_process = ProcessWork(fn, args, kwargs)
        end = self._in_process.run(context)
        return Outcome(context.id or "", self.name, end.status, end.reason, end.value, end.error).unwrap()

    def overdue_detail(self) -> str | None:
        return "It was waiting for its MCP server." if self.server else None

    def target(self) -> Target | None:
        return self._in_process.target() if self._in_process else None

    def withdraw(self) -> Ending | None:
        return self._in_process.withdraw() if self._in_process else None


def run(guard: Guard, call: ToolCall) -> Reply:
    policy = _prepare(guard, call)
    with closing(_ctrl_c.Watch(call.agent_run.interrupt)):
        return Reply(guard.engine.run(call.name, call, policy, call.agent_run), policy)


async def arun(guard: Guard, call: ToolCall) -> Reply:
    policy = _prepare(guard, call)
    call.home = None if policy.isolation in OFF_THE_LOOP else asyncio.get_running_loop()
    if policy.mode == "observe":
        call.is_observed, call.style = True, "async"
    return Reply(await guard.engine.arun(call.name, call, policy, call.agent_run), policy)


def is_plain(function: Callable[..., Any] | None) -> bool:
    """Whether calling it does the work there and then."""
    if function is None:
        return False
    forms = (function, type(function).__call__)
    return not any(inspect.iscoroutinefunction(form) or inspect.isasyncgenfunction(form) for form in forms)


def _prepare(guard: Guard, call: ToolCall) -> Policy:
    call.guard, call.agent_run = guard, run_of(guard, call.origin)
    declared = call.declaration.settings if call.declaration else NOTHING
    is_short = call.delegates and guard.engine.config.defaults.get("budget", 0) < DELEGATE_BUDGET
    hints = {"budget": DELEGATE_BUDGET} if is_short else call.server.hints() if call.server else NOTHING
    policy = guard.engine.policies.resolve(call.name, declared=declared, hints=hints)
    if more := call.more_secrets(policy.secret_args):
        policy = replace(policy, secret_args=policy.secret_args + more)
    if call.origin.delivery and policy.effect not in (Effect.READ, Effect.IDEMPOTENT):  # Those may simply run again.
        found = identify(b"", call.origin.delivery, call.as_sent or call.arguments)
        call.call_id = found.exact or found.digest
    streams = inspect.isgeneratorfunction(call.function) or inspect.isasyncgenfunction(call.function)
    takes_a_stand_in = call.movable and call.function is not None and not streams
    call.is_judged = takes_a_stand_in and policy.judge is not None
    if policy.isolation == "process":
        call.killable = takes_a_stand_in
        if not call.killable:
            _warn_of_isolation(call.name)
    return policy


@functools.lru_cache(maxsize=1000)
def _warn_of_isolation(name: str) -> None:
    log.warning(
        '%s runs in this process despite isolation = "process": only a function that returns a value can be moved.',
        one_line(name, LONGEST_NAME),
    )
