"""Every client against every fault. It needs the environment in .tools/clients, where test_table.py runs it."""

import socket

import pytest

import unhang
from tests.clients import servers
from tests.clients.relay import Relay
from tests.clients.writes import WRITES, Target

FAULTS = ("hang", "reset", "close", "cut", "die")
SHORT, LONG = 0.3, 30
# These notice a lost or refused connection only by their timeout. For the others it must not fire, even in a pause.
WAIT_IT_OUT = (servers.MongoDb, servers.Nats)


def faults_of(write):
    gateways = ("502", "504") if write.server is servers.Http else ()
    return [fault for fault in FAULTS + gateways if fault not in write.spared]


@pytest.fixture(scope="module")
def server_of():
    started = {}

    def server_of(write):
        if write.server not in started:
            started[write.server] = write.server()
        return started[write.server]

    yield server_of
    for server in started.values():
        server.exits.close()


def twice(write, target):
    with unhang.Guard(journal="memory") as guard:
        return [guard.call("write", write, {"to": target}, budget=100) for _ in range(2)]


@pytest.mark.parametrize("name", WRITES)
def test_a_write_that_is_answered_is_ok(name, server_of):
    with Relay(server_of(WRITES[name])) as relay:
        outcomes = twice(WRITES[name], Target(relay.port))
        assert ([outcome.status for outcome in outcomes], relay.effects) == (["ok", "ok"], 2), outcomes[0].detail


@pytest.mark.parametrize(("name", "fault"), [(name, fault) for name in WRITES for fault in faults_of(WRITES[name])])
def test_a_write_whose_answer_is_spoilt_is_unknown_and_done_once(name, fault, server_of):
    needs_timeout = fault == "hang" or WRITES[name].server in WAIT_IT_OUT
    for timeout in (SHORT, 2, LONG) if needs_timeout else (LONG,):
        with Relay(server_of(WRITES[name]), fault) as relay, unhang.Guard(journal="memory") as guard:
            arguments = {"to": Target(relay.port, timeout, retries=fault == "die")}
            first = guard.call("write", WRITES[name], arguments, budget=100)
            if relay.struck:  # On a busy machine, a short timeout may fire before the write.
                repeat = guard.call("write", WRITES[name], arguments, budget=100)
                assert (first.status, repeat.reason, relay.effects) == ("unknown", "unsafe_repeat", 1), first.detail
                return
    pytest.fail(f"The write never reached the server: {first.detail}")


@pytest.mark.parametrize("name", WRITES)
def test_a_write_that_the_server_turns_down_can_be_repeated_at_once(name, server_of):
    with Relay(server_of(WRITES[name])) as relay:
        outcomes = twice(WRITES[name], Target(relay.port, is_good=False))
        assert ([outcome.status for outcome in outcomes], relay.effects) == (["failed"] * 2, 0), outcomes[0].detail


@pytest.mark.parametrize("name", WRITES)
def test_a_write_to_a_server_that_refuses_can_be_repeated_at_once_whatever_the_client_retried(name):
    timeout = SHORT if WRITES[name].server in WAIT_IT_OUT else LONG
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        outcomes = twice(WRITES[name], Target(refusing.getsockname()[1], timeout, retries=True))
    assert [outcome.status for outcome in outcomes] == ["failed"] * 2, outcomes[0].detail


@pytest.mark.parametrize("name", ["sqlalchemy-at-Postgres"])
def test_a_full_pool_has_sent_nothing(name, server_of):
    import sqlalchemy

    url = Target(server_of(WRITES[name]).port).dsn.replace("://", "+psycopg2://")
    pool = sqlalchemy.create_engine(url, pool_size=1, max_overflow=0, pool_timeout=0.01)
    with pool.connect():
        outcomes = twice(lambda to: pool.connect(), None)
    assert [(outcome.status, type(outcome.error)) for outcome in outcomes] == [
        ("failed", sqlalchemy.exc.TimeoutError)
    ] * 2
