import asyncio
import contextlib
import json
import socket
import subprocess
import urllib.request

import pytest

from tests.support.receiver import Receiver
from unhang.core.errors import Kind, NotDone, classify


def with_urllib(url, timeout):
    urllib.request.urlopen(url, b"x", timeout).read()


def with_httpx(url, timeout):
    import httpx

    httpx.post(url, timeout=timeout, verify=False).raise_for_status()


def with_async_httpx2(url, timeout):
    import httpx2

    async def post():
        async with httpx2.AsyncClient(timeout=timeout, verify=False) as client:
            (await client.post(url)).raise_for_status()

    asyncio.run(post())


def with_requests(url, timeout):
    import requests

    requests.post(url, timeout=timeout).raise_for_status()


def with_urllib3(url, timeout):
    import urllib3

    retries = urllib3.Retry(0, status_forcelist=range(500, 600), allowed_methods=None)
    urllib3.PoolManager().request("POST", url, timeout=timeout, retries=retries)


def with_aiohttp(url, timeout):
    import aiohttp

    async def post():
        limits = aiohttp.ClientTimeout(sock_connect=timeout, sock_read=timeout)
        async with aiohttp.ClientSession(timeout=limits, raise_for_status=True) as session, session.post(url) as reply:
            await reply.read()

    asyncio.run(post())


each_client = pytest.mark.parametrize(
    "client", [value for name, value in globals().items() if name.startswith("with_")]
)


def raised_by(fn, *args):
    with pytest.raises(Exception) as caught:
        fn(*args)
    return caught.value


def chained(outer, cause=None, context=None):
    outer.__cause__, outer.__context__ = cause, context
    return outer


@pytest.fixture
def refusing():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound.getsockname()[1]}"


@pytest.fixture
def unreachable():
    """A listener whose queue is full, so that connecting to it times out."""
    with contextlib.ExitStack() as stack:
        address = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=0)).getsockname()
        with contextlib.suppress(TimeoutError):
            while True:
                stack.enter_context(socket.create_connection(address, 0.05))
        yield f"http://127.0.0.1:{address[1]}"


@each_client
@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        ("hang", Kind.tool_timeout),
        (504, Kind.tool_timeout),
        ("drop", Kind.connection_lost),
        ((200, {"Content-Length": 99}), Kind.connection_lost),
        (502, Kind.connection_lost),
        (500, Kind.failed),
    ],
    ids=str,
)
def test_only_an_answer_proves_a_failure_once_the_request_is_sent(client, reply, kind):
    with Receiver(reply) as server:
        assert classify(raised_by(client, server.url, 0.3 if reply == "hang" else 30)) is kind


@each_client
def test_a_connection_that_was_never_made_is_a_failure(client, refusing, unreachable):
    assert classify(raised_by(client, refusing, 30)) is Kind.failed
    assert classify(raised_by(client, unreachable, 0.1)) is Kind.failed


@pytest.mark.parametrize("client", [with_urllib, with_httpx, with_requests])
def test_a_refused_second_attempt_does_not_undo_a_first_that_timed_out(client, refusing):
    def twice(url):
        try:
            client(url, 0.3)
        except Exception:
            client(refusing, 30)

    with Receiver("hang") as server:
        assert classify(raised_by(twice, server.url)) is Kind.tool_timeout


def test_postgresql_errors_are_told_apart(refusing):
    import psycopg
    from psycopg import errors

    assert classify(raised_by(psycopg.connect, refusing.replace("http", "postgresql"))) is Kind.failed
    assert classify(errors.ConnectionTimeout()) is Kind.failed
    assert classify(errors.UniqueViolation()) is classify(errors.DeadlockDetected()) is Kind.failed
    assert classify(errors.QueryCanceled()) is Kind.tool_timeout
    assert classify(errors.AdminShutdown()) is Kind.connection_lost
    assert classify(psycopg.OperationalError("consuming input failed: server closed")) is Kind.connection_lost


def test_mcp_errors_are_told_apart_by_code():
    from mcp.shared.exceptions import MCPError

    kinds = [classify(MCPError(code, "x")) for code in (-32001, 408, -32000, -32602)]
    assert kinds == [Kind.tool_timeout, Kind.tool_timeout, Kind.connection_lost, Kind.failed]


def test_control_flow_is_no_failure():
    from langgraph.errors import GraphInterrupt
    from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, ModelRetry
    from strands.interrupt import Interrupt, InterruptException

    signals = [SystemExit(), asyncio.CancelledError(), GraphInterrupt(), ApprovalRequired(), CallDeferred()]
    signals += [ModelRetry("x"), InterruptException(Interrupt("1", "x")), BaseExceptionGroup("", [KeyboardInterrupt()])]
    assert {classify(signal) for signal in signals} == {Kind.control_flow}
    assert classify(chained(ModelRetry("try again"), TimeoutError())) is Kind.tool_timeout


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (ValueError("timed out"), Kind.failed),
        (subprocess.TimeoutExpired("x", 1), Kind.tool_timeout),
        (BrokenPipeError(), Kind.connection_lost),
        (chained(TimeoutError(), asyncio.CancelledError()), Kind.tool_timeout),
        (chained(ValueError(), chained(KeyError(), TimeoutError())), Kind.tool_timeout),
        (chained(ValueError(), context=ConnectionResetError()), Kind.connection_lost),
        (chained(ValueError(), context=SystemExit()), Kind.failed),
        (chained(TimeoutError(), context=ConnectionRefusedError()), Kind.tool_timeout),
        (chained(ConnectionError(), context=ConnectionRefusedError()), Kind.connection_lost),
        (ExceptionGroup("", [ValueError(), ExceptionGroup("", [TimeoutError()])]), Kind.tool_timeout),
        (ExceptionGroup("", [ValueError(), ConnectionRefusedError()]), Kind.failed),
    ],
    ids=repr,
)
def test_the_whole_chain_is_read(error, kind):
    assert classify(error) is kind


def test_cycles_wide_groups_and_endless_chains_are_read():
    error = ValueError()
    assert classify(chained(error, error)) is Kind.failed
    assert classify(ExceptionGroup("", [*(ValueError() for _ in range(5000)), TimeoutError()])) is Kind.tool_timeout
    for _ in range(5000):
        error = chained(ValueError(), error)
    assert classify(error) is Kind.failed


def test_a_users_rule_wins_and_a_broken_one_is_passed_over():
    rules = [(lambda error: error.missing, Kind.failed), (TimeoutError, Kind.never_began)]
    rules.append((lambda error: "busy" in str(error), Kind.tool_timeout))
    assert classify(TimeoutError(), rules) is Kind.never_began
    assert classify(chained(ValueError(), TimeoutError()), rules) is Kind.never_began
    assert classify(chained(ValueError(), context=TimeoutError()), rules) is Kind.failed
    assert classify(chained(ValueError(), KeyError("busy")), rules) is Kind.tool_timeout


def made(name, *args, base=Exception, **attributes):
    """An error of a library that the rules have never heard of."""
    return type(name, (base,), {"__module__": "acme.errors", **attributes})(*args)


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (made("AcmeError", http_status=504), Kind.tool_timeout),
        (made("AcmeError", "upstream timed out", status_code=400), Kind.failed),
        (made("AcmeError", status=503), Kind.failed),
        (made("AcmeError", sqlstate="08S01"), Kind.connection_lost),
        (made("AcmeError", pgcode="08001"), Kind.failed),
        (made("AcmeError", "key (note)=(timed out) exists", sqlstate="23505"), Kind.failed),
        (made("AcmeConnectionError"), Kind.connection_lost),
        (made("AcmeConnectionError", "could not connect to the bank"), Kind.failed),
        (chained(made("AcmeConnectionError"), ConnectionRefusedError()), Kind.failed),
        (made("AuthenticationError", base=type(made("ConnectionError"))), Kind.failed),
        (made("PeerDisconnected"), Kind.connection_lost),
        (made("TimeoutError", "QueuePool limit of size 5 reached, connection timed out"), Kind.failed),
        (made("OperationalError", 2013, "Lost connection to server during query"), Kind.connection_lost),
        (made("OperationalError", "database is locked"), Kind.failed),
        (RuntimeError("gave up: Read timed out."), Kind.tool_timeout),
        (RuntimeError("3 tests failed\ntest_login: timed out"), Kind.failed),
        (subprocess.CalledProcessError(1, "grep 'timed out' log"), Kind.failed),
        (subprocess.CalledProcessError(28, ["curl", "-m", "5", "-d", "x", "bank"]), Kind.tool_timeout),
        (EOFError(), Kind.failed),
        (json.JSONDecodeError("Expecting value", "<title>502 Bad Gateway</title>", 0), Kind.connection_lost),
        (json.JSONDecodeError("Expecting value", "the request timed out", 0), Kind.failed),
        (chained(NotDone(), TimeoutError()), Kind.never_began),
    ],
    ids=repr,
)
def test_an_error_is_judged_by_its_kind_and_not_by_its_library(error, kind):
    assert classify(error) is kind


@pytest.mark.parametrize(("last", "kind"), [(TimeoutError(), Kind.tool_timeout), (KeyError("id"), Kind.failed)])
def test_an_error_that_survives_only_in_a_message_still_counts(last, kind):
    def give_up(last):
        raise ValueError(f"gave up: {last}")

    assert classify(raised_by(give_up, last)) is kind


@pytest.mark.parametrize(("status", "kind"), [(504, Kind.tool_timeout), (500, Kind.failed), (200, Kind.failed)])
def test_a_tools_own_error_for_a_reply_is_judged_by_that_reply(status, kind):
    import httpx

    def pay(url):
        reply = httpx.post(url, verify=False)
        return reply.json()["receipt"]

    with Receiver(status) as server:
        assert classify(raised_by(pay, server.url)) is kind


@pytest.mark.parametrize(("status", "kind"), [(200, Kind.connection_lost), (404, Kind.failed)])
def test_a_success_that_cannot_be_read_is_no_failure(status, kind):
    import httpx

    with Receiver((status, {}, b'{"rece')) as server:
        assert classify(raised_by(lambda: httpx.post(server.url, verify=False).json())) is kind


def test_an_error_whose_every_attribute_raises_is_a_failure():
    def broken(*_):
        raise RuntimeError

    assert classify(made("AcmeError", __str__=broken, __getattr__=broken, status=property(broken))) is Kind.failed
