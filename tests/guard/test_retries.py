"""Retries."""

import asyncio

import pytest

from tests.support.hanging import LONG


class Flaky:
    """Raises each error in turn, and then succeeds."""

    def __init__(self, *errors):
        self.errors, self.keys = list(errors), []

    def __call__(self, key=None):
        self.keys.append(key)
        if self.errors:
            raise self.errors.pop(0)
        return "done"


def test_a_read_is_retried_as_often_as_its_policy_says(guard):
    assert guard.call("read", Flaky(OSError(), TimeoutError()), effect="read", retries=2).value == "done"
    tool = Flaky(OSError(), OSError(), ValueError())
    assert isinstance(guard.call("read", tool, effect="read", retries=2).error, ValueError)
    assert len(tool.keys) == 3


async def test_a_hung_read_is_retried_under_a_fresh_budget(make_guard, location):
    delays = [60, 0]

    async def read():
        return await asyncio.sleep(delays.pop(0), "done")

    guard = make_guard(location)
    assert (await guard.acall("read", read, effect="read", retries=1, budget=1, max_budget=LONG)).value == "done"


def test_an_unkeyed_write_is_retried_only_if_it_provably_never_began(guard):
    assert guard.call("write", Flaky(ConnectionRefusedError()), retries=3).status == "failed"
    guard.recognise(ConnectionRefusedError, "never_began")
    assert guard.call("write", Flaky(ConnectionRefusedError()), retries=3).status == "ok"


def test_a_keyed_write_is_retried_with_the_same_key(make_guard, location):
    guard, tool = make_guard(location), Flaky(TimeoutError(), OSError())
    assert guard.call("write", tool, key_arg="key", retries=2).status == "ok"
    guard.call("write", tool, key_arg="key")
    assert len(tool.keys) == 4
    assert tool.keys[0] == tool.keys[1] == tool.keys[2] != tool.keys[3]


def test_a_failed_retry_does_not_hide_that_the_first_try_may_have_worked(guard):
    tool = Flaky(TimeoutError(), ValueError())
    assert guard.call("write", tool, key_arg="key", retries=1).reason == "tool_timeout"
    guard.call("write", tool, key_arg="key")
    assert len(set(tool.keys)) == 1


class Unprintable:
    """As the `NOT_GIVEN` of an SDK, or a key that is wrapped as a secret."""


def test_a_default_that_stands_for_no_key_is_replaced_by_one(guard):
    keys, not_given = [], Unprintable()

    def charge(key=not_given):
        keys.append(key)
        raise TimeoutError

    guard.call("charge", charge, key_arg="key", retries=1)
    assert keys == [keys[0]] * 2
    assert isinstance(keys[0], str)


@pytest.mark.parametrize(
    ("first", "second", "same_is_safe"),
    [(b"one", b"two", True), (("a", b"one"), ("a", b"two"), True), (Unprintable(), Unprintable(), False)],
)
def test_two_keys_that_are_shown_alike_are_not_the_same_key(guard, first, second, same_is_safe):
    def charge(key):
        raise TimeoutError

    outcomes = [guard.call("charge", charge, {"key": key}, key_arg="key") for key in (first, second, first)]
    assert outcomes[0].safe_to_retry is same_is_safe
    assert [outcome.reason == "unsafe_repeat" for outcome in outcomes] == [False, True, not same_is_safe]
