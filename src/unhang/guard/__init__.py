"""The guard, as its users see it. The path that a call takes is in `engine`."""

import os
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Generator, Iterable, Mapping, Sequence
from inspect import iscoroutinefunction
from typing import Any, Literal, ParamSpec, Self, TypeVar, Unpack, cast, overload
from weakref import WeakValueDictionary

from unhang.agents.heartbeat import Heartbeat
from unhang.agents.mcp_clients import labels_of_caller, run_of_caller
from unhang.agents.run import AgentRun, Labels
from unhang.config import Config, ConfigSource, load_config
from unhang.core.durations import Duration, parse_duration
from unhang.core.errors import Kind
from unhang.core.events import Event
from unhang.core.outcome import RESULT_TOOL, Outcome
from unhang.core.policy import Policy, PolicyKeywords
from unhang.core.record import CallRecord
from unhang.core.settings import one_of, under, whole_number
from unhang.guard import resolving
from unhang.guard.declared import declaration_of, decorate, function_work
from unhang.guard.endings import value_of
from unhang.guard.engine import Engine
from unhang.guard.policies import NOTHING, check_names
from unhang.guard.tool_calls import Mistake, read_tool_call
from unhang.journal import Document, Query, open_journal
from unhang.runners.function import FunctionWork
from unhang.runners.work import Work
from unhang.system import green
from unhang.system.clock import Clock
from unhang.system.directories import is_path

P = ParamSpec("P")
T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
Path = str | os.PathLike[str]
Tools = Mapping[str, Callable[..., Any]]
Source = Iterable[T] | Callable[[], Iterable[T]]
AsyncItems = AsyncIterable[T] | Awaitable[AsyncIterable[T]]
AsyncSource = Source[T] | AsyncItems[T] | Callable[[], AsyncItems[T]]
Prepared = tuple[str, Work, Policy]

OPENING_WAIT = 1.0
MOST_REBUILT = 64


class Guard:
    """Runs tools so that each call comes back, says what is known about it, and is never repeated blind.

    `config` is a TOML file, or a mapping shaped like one. `journal` is a file, a PostgreSQL URL or "memory".
    """

    def __init__(self, config: ConfigSource = None, journal: Path | None = None, *, clock: Clock | None = None) -> None:
        green.adapt()
        settings, clock = load_config(config), clock or Clock()
        location = os.fspath(journal) if journal else settings.journal.location
        opened = open_journal(location, durable=settings.journal.durable, clock=clock)
        self.engine = Engine(settings, opened, clock)
        self._recipe = os.urandom(8), settings, opened.name if is_path(location or "") else location
        if not opened.instant:
            self.engine.warm_up(OPENING_WAIT if is_path(location or "") else 0.0)

    # Calls that return an Outcome

    def call(
        self, name: str, fn: Callable[..., Any], args: Mapping[str, Any] | None = None, **policy: Unpack[PolicyKeywords]
    ) -> Outcome:
        """Runs `fn(**args)` as the tool `name`."""
        return self.engine.run(*self._function(name, fn, (), args or NOTHING, policy))

    async def acall(
        self, name: str, fn: Callable[..., Any], args: Mapping[str, Any] | None = None, **policy: Unpack[PolicyKeywords]
    ) -> Outcome:
        """As `call`. A plain function runs on a thread, so the event loop stays free."""
        return await self.engine.arun(*self._function(name, fn, (), args or NOTHING, policy))

    def shell(
        self,
        command: str | Sequence[Path],
        *,
        tool: str = "run_shell",
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        input: str | bytes | None = None,
        **policy: Unpack[PolicyKeywords],
    ) -> Outcome:
        """Runs a command. The value, or `partial` on a deadline, is a `ShellResult`."""
        return self.engine.run(*self._command(tool, policy, command, cwd=cwd, env=env, input=input))

    async def ashell(
        self,
        command: str | Sequence[Path],
        *,
        tool: str = "run_shell",
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        input: str | bytes | None = None,
        **policy: Unpack[PolicyKeywords],
    ) -> Outcome:
        return await self.engine.arun(*self._command(tool, policy, command, cwd=cwd, env=env, input=input))

    def dispatch(self, tool_call: object, tools: Tools, **policy: Unpack[PolicyKeywords]) -> Outcome:
        """Runs a model's tool call: the OpenAI or Anthropic SDK's, or any object or dict with `name` and `args`."""
        return self.engine.run(*self._requested(tool_call, tools, policy))

    async def adispatch(self, tool_call: object, tools: Tools, **policy: Unpack[PolicyKeywords]) -> Outcome:
        return await self.engine.arun(*self._requested(tool_call, tools, policy))

    # Calls that return the value or raise

    def run_tool(self, name: str, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Raises the tool's own exception, `OutcomeUnknown` or `CallRefused`."""
        _, work, policy = self._function(name, fn, args, kwargs, NOTHING, may_yield=True)
        if work.yields:
            return cast(T, self.engine.stream(name, work, policy, is_async=work.yields == "async"))
        return cast(T, value_of(self.engine.run(name, work, policy)))

    @overload
    async def arun_tool(self, name: str, fn: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs) -> T: ...
    @overload
    async def arun_tool(self, name: str, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T: ...
    async def arun_tool(self, name: str, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        _, work, policy = self._function(name, fn, args, kwargs, NOTHING, may_yield=True)
        if work.yields:
            return self.engine.stream(name, work, policy, is_async=work.yields == "async")
        return value_of(await self.engine.arun(name, work, policy))

    @overload
    def tool(self, fn: F, /, *, name: str | None = None, **policy: Unpack[PolicyKeywords]) -> F: ...
    @overload
    def tool(self, /, *, name: str | None = None, **policy: Unpack[PolicyKeywords]) -> Callable[[F], F]: ...
    def tool(self, fn: Any = None, /, *, name: str | None = None, **policy: Unpack[PolicyKeywords]) -> Any:
        """Decorates a function, plain or async. It then behaves as under `run_tool`."""
        if fn is None:
            return lambda fn: decorate(self, fn, name, policy)
        return decorate(self, fn, name, policy)

    # Work that goes on in the background

    def result(self, call_id: str, budget: Duration = 15) -> Outcome:
        """Waits for an earlier call's result. If there is none within `budget`, the outcome is still `running`."""
        wait = resolving.result_wait(self.engine, call_id, budget, labels_of_caller(self.engine))
        return wait.heard(wait.wait())

    async def aresult(self, call_id: str, budget: Duration = 15) -> Outcome:
        return await resolving.result_wait(self.engine, call_id, budget, labels_of_caller(self.engine)).await_result()

    def result_tool(self, budget: Duration = 15) -> Callable[[str], str]:
        """A tool with which a model can wait that long for the result of a call of its own run."""
        with under("budget"):
            seconds = parse_duration(budget)

        @self.tool(name=RESULT_TOOL, effect="read", polls=True, judge=lambda _: None, budget=seconds + 10)
        def unhang_result(call_id: str) -> str:
            """Waits for the result of an earlier tool call that is still running in the background.

            Args:
                call_id: The id of that call.
            """
            return resolving.result_for_model(self.engine, call_id, seconds, labels_of_caller(self.engine) or Labels())

        return unhang_result

    # Streams

    def stream(self, name: str, source: Source[T], **policy: Unpack[PolicyKeywords]) -> Generator[T, None, None]:
        """The items of `source`, or of what it returns if it is a function. `budget` is the longest wait for one.

        A stall closes the source and raises `OutcomeUnknown`.
        """
        return cast(Generator[T, None, None], self._stream(name, source, policy, is_async=False))

    def astream(self, name: str, source: AsyncSource[T], **policy: Unpack[PolicyKeywords]) -> AsyncGenerator[T, None]:
        """As `stream`. A plain iterator is read on a thread, so the event loop stays free."""
        return cast(AsyncGenerator[T, None], self._stream(name, source, policy, is_async=True))

    # Everything else

    def agent(
        self,
        name: str,
        run: str | None = None,
        scope: str | None = None,
        *,
        stall: Duration | None = "5m",
        limit: Duration | None = "30m",
        ping_url: str | None = None,
        on_limit: Literal["alert", "cancel"] = "alert",
    ) -> AgentRun:
        """A block whose calls belong to one run. It alerts after `stall` with no step or call, and at `limit`.

        With `on_limit="cancel"` the limit also ends the run: its open calls come back, and new ones are refused.
        """
        green.adapt()
        self.engine.arrange_exit()
        return AgentRun(self.engine, name, run, scope, Heartbeat.read(stall, limit, ping_url, on_limit))

    def calls(
        self,
        *,
        unresolved: bool = False,
        tool: str | None = None,
        run: str | None = None,
        scope: str | None = None,
        limit: int = 1000,
    ) -> list[CallRecord]:
        """The latest calls in the journal, newest first. `unresolved` keeps the writes that are in doubt."""
        with under("limit"):
            query = Query(
                tool=tool, run=run, scope=scope, only_unresolved=unresolved, limit=whole_number(1, 100_000)(limit)
            )
        return resolving.calls(self.engine, query)

    def resolve(self, call_id: str, done: bool, *, force: bool = False) -> None:
        """Says whether the work of an `unknown` call was done. "Not done" needs `force` while it may still run."""
        resolving.resolve(self.engine, call_id, done=done, force=force)

    def resolve_tool(self) -> Callable[[str, bool], str]:
        """A tool with which a model can resolve a call of its own run, after it has checked."""

        def resolve_call(call_id: str, done: bool) -> str:
            """Settles an earlier tool call that gave no result. Use it only after checking whether it took effect.

            Args:
                call_id: The id of that call.
                done: True if you saw that its work was done, false if you saw that it was not.
            """
            return resolving.resolve_for_model(self.engine, run_of_caller(self.engine), call_id, done)

        return resolve_call

    def subscribe(self, fn: Callable[[Event], object]) -> Callable[[], None]:
        """Has `fn` called with each event, in order, on another thread. Returns a function that ends that."""
        if not callable(fn) or iscoroutinefunction(fn):
            raise TypeError("A subscriber must be a plain function. To reach a loop, use loop.call_soon_threadsafe.")
        return self.engine.listeners.subscribe(fn)

    def recognise(
        self,
        error: type[BaseException] | Callable[[BaseException], bool],
        kind: Literal["tool_timeout", "connection_lost", "failed", "never_began", "control_flow"],
    ) -> None:
        """Says what an exception type, or one that passes a test, proves. A later rule wins over an earlier one."""
        if not (callable(error) or isinstance(error, tuple)):
            raise TypeError(f"Give an exception type, or a function that tests one, not {type(error).__name__}.")
        with under("kind"):
            self.engine.recognise((error, Kind(one_of(*Kind)(kind))))

    def check(self, timeout: Duration = 5) -> None:
        """Raises an `UnhangError`, with the cause and the remedy, unless the journal can be written."""
        with under("timeout"):
            seconds = parse_duration(timeout)
        journal = self.engine.journal
        journal.put([Document("check", "last", "true", journal.now(), journal.now())], seconds)

    def close(self, wait: Duration = 10) -> None:
        """Gives overdue writes up to `wait` to finish, stops the rest, and sends on what is waiting to be sent."""
        with under("wait"):
            seconds = parse_duration(wait, zero=True)
        self.engine.close(seconds)

    async def aclose(self, wait: Duration = 10) -> None:
        import asyncio

        await asyncio.to_thread(self.close, wait)

    def __reduce__(self) -> tuple[Any, ...]:
        """A tool that is sent to a process worker may mention its guard. There it gets one with the same settings.

        A copy in this process, as frameworks make of their tools, is the guard itself: no other knows its calls.
        """
        _originals[self._recipe[0]] = self
        return _rebuild, self._recipe

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    # From what a user passes to what the engine runs

    def _function(
        self,
        name: str,
        fn: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
        keywords: Mapping[str, Any],
        may_yield: bool = False,
    ) -> tuple[str, FunctionWork, Policy]:
        if not isinstance(name, str):
            raise TypeError(f"The name of the tool comes first, and must be text, not {type(name).__name__}.")
        declaration = declaration_of(fn)
        if declaration is None or declaration.stays_guarded_in(fn, name):
            policy = self.engine.policies.resolve(name, keywords)
            work = function_work(policy, fn, args, kwargs)
        else:
            policy = self.engine.policies.resolve(name, keywords, declared=declaration.settings)
            work = declaration.work_for(policy, fn, args, kwargs)
        if work.yields and not may_yield:
            raise TypeError(f"{name} is a generator, which has no one outcome. Return a list, or use guard.stream.")
        if keywords and (policy.key_arg or policy.identity or policy.secret_args):
            check_names(name, keywords, work.parameters)
        return name, work, policy

    def _stream(self, name: str, source: Any, keywords: Mapping[str, Any], *, is_async: bool) -> Any:
        is_open = isinstance(source, Iterable | AsyncIterable | Awaitable)
        if not (is_open or callable(source)):
            raise TypeError(f"A stream needs an iterable, or a function that returns one, not {type(source).__name__}.")
        if is_open or declaration_of(source) is None:
            # It has no arguments by which to tell a repeat from the next stream, so it is a read unless declared.
            work = FunctionWork((lambda: source) if is_open else source, (), NOTHING)
            policy = self.engine.policies.resolve(name, keywords, hints={"effect": "read"})
        else:
            _, work, policy = self._function(name, source, (), NOTHING, keywords, may_yield=True)
        return self.engine.stream(name, work, policy, source if is_open else None, is_async=is_async)

    def _command(self, tool: str, keywords: Mapping[str, Any], command: Any, **options: Any) -> Prepared:
        from unhang.runners.shell.work import ShellWork

        work, policy = ShellWork(command, **options), self.engine.policies.resolve(tool, keywords)
        check_names(tool, keywords, work.parameters, only_warn=True)  # Its keywords may be meant for functions too.
        return tool, work, policy

    def _requested(self, tool_call: object, tools: Tools, keywords: Mapping[str, Any]) -> Prepared:
        request = read_tool_call(tool_call, tools)
        if isinstance(request, Mistake):
            secret_args = self.engine.policies.resolve(request.tool, keywords).secret_args
            return request.tool, request, request.policy(secret_args)
        name, fn, arguments = request
        return self._function(name, fn, (), arguments, keywords)


_originals: WeakValueDictionary[bytes, Guard] = WeakValueDictionary()
_rebuilt: dict[bytes, Guard] = {}


def _rebuild(token: bytes, config: Config, journal: str | None) -> Guard:
    if original := _originals.get(token):
        return original
    if token not in _rebuilt:
        if len(_rebuilt) >= MOST_REBUILT:
            _rebuilt.clear()
        _rebuilt[token] = Guard(config, journal)
    return _rebuilt[token]
