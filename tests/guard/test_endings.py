"""How the end of a tool decides its call's status, and whether a repeat runs."""

import asyncio
import contextlib
import logging
import socket
import ssl
import subprocess
import threading

import httpx
import pytest
import tenacity

import unhang
from tests.support.receiver import Receiver
from tests.support.tools import need


def twice(guard, tool, arguments=None, **policy):
    first, repeat = (guard.call("pay", tool, arguments, budget=60, **policy) for _ in range(2))
    return first.status, first.reason, repeat.status


BLOCKS_AFTER_TIMEOUT = ("unknown", "tool_timeout", "refused")
BLOCKS_AFTER_BREAK = ("unknown", "connection_lost", "refused")
RUNS_AGAIN = ("failed", None, "failed")


# Returned values


def echo(value):
    return value


@pytest.mark.parametrize("isolation", ["thread", "process"])
def test_a_returned_error_that_names_a_timeout_blocks_the_repeat(guard, isolation):
    assert twice(guard, echo, {"value": "Error: timed out"}, isolation=isolation) == BLOCKS_AFTER_TIMEOUT
    assert twice(guard, echo, {"value": "The first one timed out."}, isolation=isolation) == ("ok", None, "ok")


async def test_the_decorator_and_run_tool_still_return_a_value_that_was_judged(guard):
    async def aecho(value):
        return value

    answer = {"error": "socket hang up"}
    assert guard.tool(echo)(answer) is guard.run_tool("b", echo, answer) is answer
    assert await guard.tool(aecho)(answer) is await guard.arun_tool("c", aecho, answer) is answer
    assert guard.tool(echo, name="d", judge=lambda value: "failed")(None) is None
    with pytest.raises(unhang.CallRefused):
        guard.run_tool("b", echo, answer)


def test_a_judge_takes_the_place_of_the_default_one(guard):
    judge = {"pending": "tool_timeout", "cut": "connection_lost", "declined": "failed"}.get
    assert twice(guard, echo, {"value": "pending"}, judge=judge) == BLOCKS_AFTER_TIMEOUT
    assert twice(guard, echo, {"value": "cut"}, judge=judge) == BLOCKS_AFTER_BREAK
    assert twice(guard, echo, {"value": "declined"}, judge=judge, on_error="unknown") == RUNS_AGAIN
    assert twice(guard, echo, {"value": "Error: timed out"}, judge=judge) == ("ok", None, "ok")


@pytest.mark.parametrize("judge", [lambda value: value["status"], lambda value: "timeout"])
def test_a_judge_that_fails_is_logged_and_loses_no_result(guard, caplog, judge):
    with caplog.at_level(logging.ERROR):
        assert guard.call("pay", echo, {"value": "paid"}, judge=judge).unwrap() == "paid"
    assert len(caplog.records) == 1
    assert twice(guard, echo, {"value": "Error: timed out"}, judge=judge) == BLOCKS_AFTER_TIMEOUT


def test_a_judged_value_is_shown_without_its_secrets(guard):
    outcome = guard.call("pay", lambda token: f"Error: {token} timed out", {"token": "correct-horse"})
    assert outcome.status == "unknown" and "correct-horse" not in outcome.detail


def test_a_tool_that_returns_an_unknown_outcome_is_unknown_itself(guard, mailer):
    def send():
        return guard.call("inner", lambda: mailer.let_go.wait(60), budget=0.3)

    assert twice(guard, send) == BLOCKS_AFTER_TIMEOUT


def test_what_a_command_prints_is_never_judged(guard):
    assert guard.shell(["echo", "Error: timed out"]).status == "ok"


# on_error


def fail(how):
    if how == "not done":
        raise unhang.NotDone("the card was declined") from TimeoutError()
    raise {"half way": ValueError, "refused": ConnectionRefusedError, "recognised": KeyError}[how]


@pytest.mark.parametrize("isolation", ["thread", "process"])
def test_on_error_unknown_doubts_every_error_of_a_write_that_nobody_vouches_for(guard, isolation):
    guard.recognise(KeyError, "failed")
    policy = {"on_error": "unknown", "isolation": isolation}
    for how in ("half way", "refused"):
        assert twice(guard, fail, {"how": how}, **policy) == ("unknown", "crashed", "refused")
    for how in ("not done", "recognised"):
        assert twice(guard, fail, {"how": how}, **policy) == RUNS_AGAIN


def test_on_error_unknown_spares_a_read_and_a_write_that_never_began(guard):
    assert twice(guard, fail, {"how": "half way"}, on_error="unknown", effect="read") == RUNS_AGAIN
    assert twice(guard, echo, {"value": threading.Lock()}, on_error="unknown", isolation="process") == RUNS_AGAIN
    assert guard.shell(["/no/such/program"], on_error="unknown").status == "failed"
    assert guard.shell(["false"], on_error="unknown").status == "unknown"


def test_not_done_lets_the_guard_retry_even_a_write(guard):
    errors = [unhang.NotDone()]

    def pay():
        if errors:
            raise errors.pop()
        return "paid"

    assert guard.call("pay", pay, retries=1).value == "paid"


# Earlier tries


@contextlib.contextmanager
def server_that_dies(after, tls=None):
    """It takes that many requests, answers none, and then refuses."""
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def serve():
            connection = listener.accept()[0]
            with tls.wrap_socket(connection, server_side=True) if tls else connection as connection:
                connection.recv(65536)
                listener.shutdown(socket.SHUT_RDWR)

        url = f"http{'s' if tls else ''}://127.0.0.1:{listener.getsockname()[1]}"
        threading.Thread(target=serve, daemon=True).start() if after else listener.shutdown(socket.SHUT_RDWR)
        yield url


def with_a_loop(url):
    with contextlib.suppress(httpx.TransportError):
        return httpx.post(url, verify=False)
    return httpx.post(url, verify=False)


def with_tenacity(url):
    return tenacity.Retrying(stop=tenacity.stop_after_attempt(3))(httpx.post, url, verify=False)


async def with_async_tenacity(url):
    async with httpx.AsyncClient(verify=False) as client:
        return await tenacity.AsyncRetrying(stop=tenacity.stop_after_attempt(3), reraise=True)(client.post, url)


@pytest.mark.parametrize(
    ("tool", "isolation"),
    [(with_a_loop, "thread"), (with_tenacity, "thread"), (with_async_tenacity, "task"), (with_a_loop, "process")],
)
def test_a_refused_retry_is_a_failure_only_if_no_try_was_sent(guard, tool, isolation):
    with server_that_dies(after=1) as died, server_that_dies(after=0) as down:
        assert twice(guard, tool, {"url": died}, isolation=isolation) == BLOCKS_AFTER_BREAK
        assert twice(guard, tool, {"url": down}, isolation=isolation) == RUNS_AGAIN


def test_a_try_is_seen_under_tls_but_a_handshake_that_failed_is_none(guard, tmp_path):
    async def with_no_trust(url):
        async with httpx.AsyncClient(verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)) as client:
            await tenacity.AsyncRetrying(stop=tenacity.stop_after_attempt(2))(client.post, url)

    make = "req -x509 -newkey ed25519 -nodes -subj /CN=test -keyout key.pem -out certificate.pem"
    subprocess.run([need("openssl"), *make.split()], cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "certificate.pem", tmp_path / "key.pem")
    with server_that_dies(after=1, tls=tls) as died, Receiver(tls=tls) as untrusted:
        assert twice(guard, with_a_loop, {"url": died}) == BLOCKS_AFTER_BREAK
        assert twice(guard, with_no_trust, {"url": untrusted.url}) == RUNS_AGAIN


def test_a_hidden_try_counts_for_the_enclosing_call_too(guard):
    with server_that_dies(after=1) as url:
        assert twice(guard, lambda: guard.run_tool("inner", with_a_loop, url)) == BLOCKS_AFTER_BREAK


def test_a_request_to_another_server_is_no_earlier_try(guard):
    def log_in_and_pay():
        httpx.post(login.url, verify=False)
        with_tenacity(down)

    with Receiver() as login, server_that_dies(after=0) as down:
        assert twice(guard, log_in_and_pay) == RUNS_AGAIN


@pytest.mark.parametrize(("tries", "expected"), [(1, RUNS_AGAIN), (2, BLOCKS_AFTER_BREAK)])
def test_where_no_socket_can_be_seen_any_counted_retry_is_a_doubt(guard, tries, expected):
    def driver_written_in_c():
        raise ConnectionRefusedError

    assert (
        twice(guard, lambda: tenacity.Retrying(stop=tenacity.stop_after_attempt(tries))(driver_written_in_c))
        == expected
    )


def test_a_timeout_that_the_caller_is_handling_is_not_the_tools(guard):
    async def pay():
        raise ValueError("no such account")

    try:
        raise TimeoutError
    except TimeoutError:
        assert asyncio.run(guard.acall("pay", pay)).status == "failed"
