"""One tenant's trouble is not another's."""

import pytest

from tests.support.hanging import SHORT


def time_out(tenant):
    raise TimeoutError


def test_a_scope_function_keeps_repeats_and_the_breaker_apart(guard):
    def pay(tenant):
        policy = {"scope": lambda args: args["tenant"], "identity": [], "breaker": 1}
        return guard.call("pay", time_out, {"tenant": tenant}, **policy).reason

    assert [pay(tenant) for tenant in (1, 2, 1)] == ["tool_timeout", "tool_timeout", "unsafe_repeat"]
    assert [call.scope for call in guard.calls()] == ["1", "2", "1"]


def test_max_abandoned_counts_for_the_scope_of_each_run(guard, mailer):
    def read(tenant):
        with guard.agent("bot", scope=tenant):
            return guard.call("read", mailer.send, effect="read", budget=SHORT, max_abandoned=1).reason

    assert [read(tenant) for tenant in "aab"] == ["deadline", "overloaded", "deadline"]


def test_a_call_whose_scope_cannot_be_found_does_not_run(guard):
    outcome = guard.call("pay", pytest.fail, scope=lambda args: args["tenant"])
    assert (outcome.status, outcome.detail) == ("failed", "It was not started: KeyError: tenant")
