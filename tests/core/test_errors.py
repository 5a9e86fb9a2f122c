import asyncio
import contextlib
import socket
import subprocess
import urllib.request

import pytest

from tests.support.receiver import Receiver
from unhang.core.errors import Kind, classify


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


def with_botocore(url, timeout):
    import boto3
    from botocore.config import Config

    config = Config(connect_timeout=timeout, read_timeout=timeout, retries={"total_max_attempts": 1})
    boto3.client("sqs", endpoint_url=url, config=config).list_queues()


def with_openai(url, timeout):
    import openai

    openai.OpenAI(base_url=url, api_key="x", timeout=timeout, max_retries=0).models.list()


def with_anthropic(url, timeout):
    import anthropic

    anthropic.Anthropic(base_url=url, api_key="x", timeout=timeout, max_retries=0).models.list()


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
