"""Real clients, with and without TLS: the thread comes free, the pool gets its place back, and nothing is resent."""

import smtplib
import socket
import subprocess
import time
import urllib.request
from contextlib import suppress

import botocore.config
import botocore.session
import httpx
import pytest
import redis
import requests
import tenacity
import urllib3
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.cutting.rig import Running
from tests.support.postgres import free_port
from tests.support.tools import need
from tests.support.waiting import eventually
from unhang.cutting import Cut


def with_httpx(url, tls):
    client = httpx.Client(
        limits=httpx.Limits(max_connections=1), timeout=None, verify=tls.client if tls else False, trust_env=False
    )
    return lambda path: client.post(url + path).text


def with_requests(url, tls):
    session = requests.Session()
    session.trust_env, retry = False, urllib3.Retry(5, allowed_methods=None)
    session.mount(url, requests.adapters.HTTPAdapter(pool_maxsize=1, pool_block=True, max_retries=retry))
    return lambda path: session.post(url + path, timeout=600, verify=tls and tls.ca).text


def with_urllib(url, tls):
    handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls and tls.client)
    return lambda path: urllib.request.build_opener(*handlers).open(url + path).read().decode()


def with_botocore(url, tls):
    config = botocore.config.Config(retries={"max_attempts": 5, "mode": "standard"}, max_pool_connections=1, proxies={})
    client = botocore.session.get_session().create_client("s3", endpoint_url=url, verify=tls and tls.ca, config=config)
    return lambda path: client.get_object(Bucket="bucket", Key=path[1:])["Body"].read().decode()


@pytest.mark.parametrize("client", [with_httpx, with_requests, with_urllib, with_botocore])
def test_an_http_client_is_freed_and_works_on(client, tls, serve):
    server = serve(tls=tls and tls.server)
    ask = client(server.url, tls)
    assert ask("/fine") == "ok"
    tool = Running(lambda: ask("/hang"), then=lambda: ask("/fine"))
    server.await_hung()
    tool.stop().ended()
    assert tool.cuts == [f"shut down its connection to 127.0.0.1:{server.port}"]
    assert isinstance(tool.ending, BaseException)
    assert (len(server.hung), tool.next_result) == (1, "ok")


def test_smtplib_is_freed(tls, serve):
    server = serve(lambda _: b"250 fine\r\n", b"220 hello\r\n", tls and tls.server)

    def send():
        kind, options = (smtplib.SMTP_SSL, {"context": tls.client}) if tls else (smtplib.SMTP, {})
        with kind(*server.address, local_hostname="here", **options) as mail:
            mail.sendmail("a@example.com", ["hang@example.com"], "text")

    tool = Running(send)
    server.await_hung()
    assert tool.stop().ended().cuts
    assert isinstance(tool.ending, smtplib.SMTPServerDisconnected | Cut)


def test_redis_is_freed_and_its_own_retries_send_nothing(tls, tmp_path):
    port, folder = free_port(), need("servers")
    secure = f"--port 0 --tls-port {port} --tls-cert-file {tls.cert} --tls-key-file {tls.key}" if tls else ""
    options = f"{secure} --tls-auth-clients no" if tls else f"--port {port}"
    command = [f"{folder}/usr/bin/redis-server", "--bind", "127.0.0.1", *options.split()]
    url = f"rediss://127.0.0.1:{port}?ssl_ca_certs={tls.ca}" if tls else f"redis://127.0.0.1:{port}"
    pool = redis.BlockingConnectionPool.from_url(
        url, max_connections=1, socket_timeout=None, retry=Retry(NoBackoff(), 5)
    )
    client, observer = redis.Redis(connection_pool=pool), redis.Redis.from_url(url)

    def is_up():
        with suppress(redis.ConnectionError):
            return observer.ping()

    libraries = {"LD_LIBRARY_PATH": f"{folder}/libraries"}
    with subprocess.Popen(command, cwd=tmp_path, env=libraries, stdout=subprocess.DEVNULL) as server:
        try:
            eventually(is_up)
            tool = Running(lambda: client.blpop("nothing"), then=client.ping)
            eventually(lambda: observer.info("clients")["blocked_clients"])
            assert tool.stop().ended().cuts
            assert (type(tool.ending), tool.next_result) == (Cut, True)
            assert observer.info("commandstats")["cmdstat_blpop"]["calls"] == 1
        finally:
            server.kill()


def by_hand(send):
    for _ in range(5):
        with suppress(Exception):
            send()


def catching_everything(send):
    for _ in range(5):
        with suppress(BaseException):
            send()


def by_tenacity(send):
    return tenacity.Retrying(stop=tenacity.stop_after_attempt(5))(send)


@pytest.mark.parametrize("retrying", [by_hand, catching_everything, by_tenacity])
def test_a_retry_sends_nothing_even_on_a_connection_that_is_already_open(retrying, tls, serve):
    server = serve(tls=tls and tls.server)
    with httpx.Client(timeout=None, verify=tls.client if tls else False, trust_env=False) as client:
        open_replies = [client.send(client.build_request("GET", server.url), stream=True) for _ in range(6)]
        assert [reply.read() for reply in open_replies] == [b"ok"] * 6
        tool = Running(lambda: retrying(lambda: client.post(server.url + "/hang")), then=lambda: client.get(server.url))
        server.await_hung()
        assert len(tool.stop().ended().cuts) == 1
    assert (len(server.hung), tool.next_result.text) == (1, "ok")


def test_a_send_in_the_very_next_step_is_stopped_too(server):
    first, second = (socket.create_connection(server.address) for _ in range(2))
    with first, second:
        tool = Running(lambda: first.send(b"hang") and (first.recv(1) or second.send(b"hang again")))
        server.await_hung()
        assert type(tool.stop().ended().ending) is Cut


def test_a_cut_tool_can_still_clean_up(server):
    cleaned = []

    def tool():
        connection = socket.create_connection(server.address)
        try:
            connection.sendall(b"hang")
            connection.recv(1)
            connection.sendall(b"again")
        finally:
            connection.close()
            time.sleep(0.001)
            cleaned.append(connection.fileno())

    Running(tool).stop().ended()
    assert cleaned == [-1]


def test_a_send_that_nobody_reads_and_a_connect_that_nobody_accepts_are_cut():
    with socket.create_server(("127.0.0.1", 0), backlog=0) as deaf, socket.create_connection(deaf.getsockname()) as one:
        sending = Running(lambda: one.sendall(bytes(50_000_000)))
        connecting = Running(lambda: socket.create_connection(deaf.getsockname()))
        for tool in (sending, connecting):
            assert tool.stop().ended().cuts == ["shut down its connection to {}:{}".format(*deaf.getsockname())]
            assert isinstance(tool.ending, OSError)


@pytest.mark.parametrize("timeout", [None, 600])
def test_a_unix_socket_is_cut(timeout, tmp_path):
    with socket.socket(socket.AF_UNIX) as listener, socket.socket(socket.AF_UNIX) as client:
        listener.bind(f"\0{tmp_path.name}")
        listener.listen()
        client.connect(listener.getsockname())
        client.settimeout(timeout)
        assert Running(lambda: client.recv(1)).stop().ended().cuts == [f"shut down its connection to @{tmp_path.name}"]
