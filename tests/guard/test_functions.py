"""A guarded function is still the function that it was."""

import asyncio
import contextvars
import copy
import errno
import functools
import gc
import inspect
import pickle
import socket
import subprocess
import weakref

import pytest

import unhang
from tests.support.cli import python
from tests.support.hanging import LONG, SHORT, SOON, SilentServer
from unhang.core import signatures


def test_the_decorator_keeps_the_signature_docstring_and_types(guard):
    def query(sql: str, limit: int = 5) -> list[str]:
        """Runs it."""
        return [sql] * limit

    async def aquery(sql: str) -> str:
        return sql

    guarded, aguarded = guard.tool(budget=5)(query), guard.tool(aquery)
    assert guarded("a", limit=2) == ["a", "a"]
    assert (guarded.__name__, guarded.__doc__) == ("query", "Runs it.")
    assert inspect.signature(guarded) == inspect.signature(query)
    assert inspect.iscoroutinefunction(aguarded)
    assert asyncio.run(aguarded("b")) == "b"


async def test_arguments_named_like_ours_reach_the_tool(guard):
    arguments = {"name": 1, "fn": 2, "self": 3, "budget": 4}

    def tool(name, fn, self, budget):
        return [name, fn, self, budget]

    assert guard.run_tool("tool", tool, **arguments) == [1, 2, 3, 4]
    assert await guard.arun_tool("tool", tool, **arguments) == [1, 2, 3, 4]
    assert guard.call("tool", tool, arguments).value == [1, 2, 3, 4]
    assert guard.tool(tool)(**arguments) == [1, 2, 3, 4]


@pytest.mark.parametrize("isolation", ["thread", "task", "pinned"])
async def test_the_tool_sees_its_callers_context(guard, isolation):
    user = contextvars.ContextVar("user")
    user.set("ada")

    async def coroutine():
        return user.get(), unhang.current().id

    for tool in (coroutine, lambda: (user.get(), unhang.current().id)):
        outcome = await guard.acall("tool", tool, isolation=isolation)
        assert outcome.value == ("ada", outcome.id)


def test_outside_a_call_current_is_inert():
    with unhang.current().paused():
        unhang.current().progress("half")
    assert (unhang.current().id, unhang.current().cancelled) == (None, False)


def test_a_tools_own_exception_reaches_the_caller_unchanged(guard, events):
    error = KeyError("no such user")

    def fails():
        raise error

    with pytest.raises(KeyError) as raised:
        guard.run_tool("tool", fails)
    assert raised.value is error
    outcome = guard.call("tool", fails)
    assert (outcome.status, outcome.error, outcome.safe_to_retry) == ("failed", error, True)
    assert "no such user" in outcome.for_model()


def test_an_exception_with_its_own_idea_of_args_is_still_a_failure(guard):
    class Rejected(Exception):
        args = None

    def tool():
        raise Rejected("no")

    outcome = guard.call("tool", tool, budget=LONG)
    assert (outcome.status, type(outcome.error), outcome.elapsed < SOON) == ("failed", Rejected, True)


def test_a_tools_own_timeout_reaches_the_caller_and_is_recorded_as_unknown(guard, events):
    with SilentServer() as server, pytest.raises(TimeoutError) as raised:
        guard.run_tool("tool", server.ask, timeout=0.1)
    assert not isinstance(raised.value, unhang.OutcomeUnknown)
    assert events.first("unknown").reason == "tool_timeout"


def test_a_refused_connection_is_a_failure(guard):
    with SilentServer() as server:
        pass
    assert guard.call("tool", socket.create_connection, {"address": server.address}).status == "failed"


def test_no_result_raises_with_the_outcome(guard, mailer):
    send = guard.tool(budget=SHORT, grace=0)(mailer.send)
    with pytest.raises(unhang.OutcomeUnknown, match="unhang resolve") as unknown:
        send()
    with pytest.raises(unhang.CallRefused) as refused:
        send()
    assert isinstance(unknown.value, TimeoutError)
    assert refused.value.outcome.repeat_of == unknown.value.outcome.id
    assert pickle.loads(pickle.dumps(unknown.value)).outcome == unknown.value.outcome
    with pytest.raises(AttributeError):
        unknown.value.outcome.status = "ok"


class Steer(Exception):
    pass


@pytest.mark.parametrize("error", [SystemExit(3), Steer()])
async def test_control_flow_reaches_the_caller_and_is_not_retried(guard, error):
    guard.recognise(Steer, "control_flow")
    runs = []

    def steers():
        runs.append(1)
        raise error

    async def asteers():
        steers()

    for tool in (steers, asteers):
        with pytest.raises(type(error)) as raised:
            await guard.acall("tool", tool, effect="read", retries=3)
        assert raised.value is error
    assert len(runs) == 2


def test_users_can_say_what_their_own_errors_prove(guard):
    guard.recognise(lambda error: "gateway" in str(error), "connection_lost")

    def fails():
        raise RuntimeError("the gateway hung up")

    assert guard.call("tool", fails).reason == "connection_lost"
    with pytest.raises(unhang.ConfigError, match="tool_timeout"):
        guard.recognise(RuntimeError, "timeout")


def test_methods_partials_and_callable_objects_are_guarded(guard):
    def is_guarded(*_):
        return unhang.current().id is not None

    class Tools:
        method = guard.tool(is_guarded)
        static = guard.tool(staticmethod(is_guarded))
        of_class = guard.tool(classmethod(is_guarded))
        __call__ = is_guarded

    class AsyncCallable:
        async def __call__(self):
            return is_guarded()

    tools = Tools()
    assert [tools.method(), tools.static(), Tools.of_class(), guard.tool(tools)()] == [True] * 4
    assert guard.tool(functools.partial(is_guarded, 1))() is True
    assert asyncio.run(guard.tool(AsyncCallable())()) is True


def test_closures_of_one_function_each_keep_their_own_signature(guard, events):
    def defaulting(word):
        return lambda text=word: text

    def wrapping(fn):
        return functools.wraps(fn)(lambda *args: fn(*args))

    for word in ("one", "two"):
        guard.call("tool", defaulting(word))
    guard.run_tool("tool", wrapping(lambda first: None), 1)
    guard.run_tool("tool", wrapping(lambda second: None), 2)
    guard.close()
    shown = [event.args for event in events if event.kind == "ok"]
    assert shown == [{"text": "one"}, {"text": "two"}, {"first": 1}, {"second": 2}]


def test_a_generator_has_no_one_outcome(guard):
    def lines():
        yield 1

    async def alines():
        yield 1

    for generator in (lines, alines, functools.partial(lines)):
        with pytest.raises(TypeError, match=r"generator.*Return a list"):
            guard.call("tool", generator)


async def test_a_plain_function_that_returns_a_coroutine_is_guarded_to_its_end(guard):
    assert (await guard.acall("tool", lambda: asyncio.sleep(0, "done"))).value == "done"
    assert (await guard.acall("tool", lambda: asyncio.sleep(60), budget=SHORT, effect="read")).reason == "deadline"
    assert guard.call("other", lambda: asyncio.sleep(0, "done")).value == "done"


def test_a_decorated_tool_is_guarded_once_with_its_own_policy(guard, events):
    @guard.tool(budget=7)
    def tool():
        return 1

    @functools.wraps(tool)
    def wrapped():
        return tool()

    assert [guard.call("tool", fn).value for fn in (tool, wrapped)] == [1, 1]
    guard.close()
    assert [(event.kind, event.budget) for event in events] == [("started", 7), ("ok", 7)] * 2


def test_a_policy_that_names_no_argument_of_the_tool_is_an_error(guard, mailer):
    with pytest.raises(unhang.ConfigError, match=r'identity names "too".*Did you mean "to"'):
        guard.tool(identity=["too"])(mailer.send)
    with pytest.raises(unhang.ConfigError, match="key_arg"):
        guard.call("mail", mailer.send, key_arg="idempotency_key")


def test_importing_starts_nothing_and_loads_no_heavy_package():
    program = """
        import sys, threading
        from unhang import Guard
        heavy = {"httpx", "rich", "click", "psutil", "cloudpickle", "sqlite3", "psycopg", "starlette", "mcp", "asyncio"}
        print(threading.active_count(), sorted(heavy & set(sys.modules)))
    """
    assert subprocess.check_output(python(program), text=True) == "1 []\n"


def passed_through(fn):
    return functools.wraps(fn)(lambda: fn())


async def test_another_decorator_hides_neither_a_coroutine_nor_a_generator(guard):
    async def coroutine():
        return unhang.current().id

    def generator():
        yield unhang.current().id

    assert await guard.tool(passed_through(coroutine))()
    assert next(guard.tool(passed_through(generator))())


def test_a_misspelt_secret_argument_is_warned_of(guard):
    with pytest.warns(UserWarning, match='Did you mean "phrase"'):
        guard.tool(secret_args=["phrse"])(lambda phrase: None)


@pytest.mark.parametrize("isolation", ["thread", "pinned"])
async def test_isolation_also_moves_the_coroutine_that_a_plain_function_returns(guard, isolation):
    async def its_loop():
        return asyncio.get_running_loop()

    outcome = await guard.acall("tool", lambda: its_loop(), isolation=isolation)
    assert outcome.unwrap() is not asyncio.get_running_loop()


def test_a_copy_of_what_holds_a_guard_holds_the_same_guard(guard):
    assert copy.deepcopy({"guard": guard})["guard"] is guard


@pytest.mark.parametrize(
    ("mistake", "said"),
    [
        (lambda guard: guard.tool(name=3)(int), "name of a tool"),
        (lambda guard: guard.shell("true", tool=None), "name of a tool"),
        (lambda guard: guard.shell("true", env=["A=1"]), "env must be a mapping"),
        (lambda guard: guard.dispatch({"name": "int"}, [int]), "tools must be a mapping"),
        (lambda guard: guard.resolve(guard.call("tool", int), done=True), "outcome.id"),
        (lambda guard: guard.recognise(ValueError(), "tool_timeout"), "an exception type"),
        (lambda guard: guard.recognise("ReadTimeout", "tool_timeout"), "an exception type"),
    ],
)
def test_an_argument_of_the_wrong_type_is_named(guard, mistake, said):
    with pytest.raises(TypeError, match=said):
        mistake(guard)


def test_a_result_that_raises_when_it_is_looked_at_is_still_a_result(guard):
    outcome = guard.call("tool", lambda: weakref.proxy(set()))  # As a lazy proxy does, outside its request.
    assert outcome.status == "ok"
    assert "ProxyType" in outcome.for_model()


def test_a_function_that_its_own_default_refers_to_is_not_kept_for_ever(guard, monkeypatch):
    class Session:
        def __init__(self):
            self.tool = lambda session=self: 1

    monkeypatch.setattr(signatures, "MOST_KNOWN", 10, raising=False)
    sessions = weakref.WeakSet()
    for _ in range(50):
        sessions.add(session := Session())
        guard.call("tool", session.tool)
    gc.collect()
    assert len(sessions) < 20


def test_an_async_tool_that_can_get_no_event_loop_has_not_started(guard, monkeypatch):
    def out_of_descriptors():
        raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr(asyncio.events, "new_event_loop", out_of_descriptors)
    outcome = guard.call("tool", asyncio.sleep, {"delay": 0}, budget=2)
    assert (outcome.status, outcome.detail[:18], guard.engine.driver.running) == ("failed", "It was not started", {})


def test_an_await_outside_asyncio_gets_a_clear_error(guard):
    trio = pytest.importorskip("trio")
    with pytest.raises(RuntimeError, match=r"only under asyncio.*trio\.to_thread"):
        trio.run(guard.acall, "tool", int)
