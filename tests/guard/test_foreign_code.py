"""Code that is not the guard's, however slow or broken, costs no call its deadline or its result."""

import asyncio
import contextvars
import gc
import weakref

import pytest

from tests.support.hanging import LONG, SHORT
from tests.support.waiting import eventually
from unhang import ConfigError
from unhang.runners.work import Work


def time_out():
    raise TimeoutError


def test_an_effect_function_sees_its_callers_context(guard):
    is_dry_run = contextvars.ContextVar("is_dry_run", default=True)
    is_dry_run.set(False)
    policy = {"effect": lambda _: "read" if is_dry_run.get() else "write"}
    assert [guard.call("pay", time_out, **policy).reason for _ in range(2)] == ["tool_timeout", "unsafe_repeat"]


def test_effect_functions_that_hang_count_against_max_abandoned(guard, mailer):
    policy = {"effect": lambda _: mailer.send() and "read", "budget": SHORT, "max_abandoned": 2}
    assert [guard.call("tool", int, **policy).reason for _ in range(3)] == [*["no_time_left"] * 2, "overloaded"]
    mailer.let_go.set()
    eventually(lambda: guard.call("tool", int, **policy).status == "ok")


def test_a_withdraw_that_hangs_holds_up_neither_its_caller_nor_another_call(guard, mailer):
    class Stuck(Work):
        style, arguments = "callback", {"to": "ada"}

        def start(self, context, finish):
            pass

        def withdraw(self):
            mailer.send()

    assert (
        guard.engine.run("stuck", Stuck(), guard.engine.policies.resolve("stuck", {"budget": 1})).reason == "deadline"
    )
    assert (len(mailer.sent), guard.call("other", int).status) == (1, "ok")


def test_ctrl_c_as_the_result_is_taken_keeps_it_for_the_repeat(guard, mailer):
    def interrupt(outcome):
        guard.engine.observers = ()
        raise KeyboardInterrupt

    mailer.let_go.set()
    guard.engine.observers = (lambda call: interrupt,)
    with pytest.raises(KeyboardInterrupt):
        guard.call("mail", mailer.send)
    assert (guard.call("mail", mailer.send).late, len(mailer.sent)) == (True, 1)


def test_a_repeat_does_not_join_a_task_whose_loop_is_closed(guard):
    async def pay():
        await asyncio.Event().wait()

    loop = asyncio.new_event_loop()
    loop.set_exception_handler(lambda *_: None)
    assert loop.run_until_complete(guard.acall("pay", pay, budget=SHORT)).reason == "deadline"
    loop.close()
    assert guard.call("pay", pay, budget=LONG).reason == "unsafe_repeat"


def test_the_policy_cache_tells_one_from_true(guard):
    resolve = guard.engine.policies.resolve
    assert [resolve("tool", {"breaker": value}).breaker.after for value in (True, 1)] == [5, 1]
    resolve("tool", {"retries": 1})
    with pytest.raises(ConfigError):
        resolve("tool", {"retries": True})


def test_the_policy_cache_holds_no_function_and_gives_each_call_its_own(guard):
    checks = [lambda _: True, lambda _: False]
    assert [guard.engine.policies.resolve("tool", {"verify": check}).verify for check in checks] == checks
    alive = weakref.WeakSet(checks)
    del checks
    gc.collect()
    assert not alive
