"""The metrics of a process."""

import sys
import threading

import pytest
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

import unhang
from tests.support.hanging import LONG, SHORT, Mailer
from tests.support.receiver import Receiver
from tests.support.waiting import eventually
from tests.ui.served import lose_a_write
from unhang.alerts import Alert, Delivery, Entry, State
from unhang.config import ServerSettings
from unhang.core.problems import UnhangError
from unhang.journal.health import Check, ServerHealth
from unhang.mcp.health import HealthWatch, Target
from unhang.telemetry import export_metrics
from unhang.telemetry.metrics import ALERTS_COUNT_FOR, MOST_SERVERS, of_journals
from unhang.telemetry.state import Snapshot
from unhang.telemetry.totals import MOST_TOOLS, OTHER, Totals


@pytest.fixture
def registry():
    return CollectorRegistry()


@pytest.fixture
def value(registry):
    return lambda name, **labels: registry.get_sample_value(f"unhang_{name}", labels)


@pytest.fixture
def guard(registry):
    with unhang.Guard(journal="memory") as guard:
        export_metrics(guard, registry=registry)
        yield guard


def test_calls_are_counted_by_status_and_a_refusal_has_no_duration(guard, value):
    guard.call("work", lambda: 1)
    guard.call("work", lambda: 1 / 0)
    lose_a_write(guard, "work", to="ada")
    lose_a_write(guard, "work", to="ada")
    assert [value("calls_total", tool="work", status=s) for s in ("ok", "failed", "unknown", "refused")] == [1] * 4
    assert value("call_duration_seconds_count", tool="work") == 3


def test_a_write_is_running_then_abandoned_and_unresolved_then_gone_and_counted_once(guard, value):
    def gauges():
        return [value(name, tool="mail") for name in ("calls_running", "calls_abandoned", "writes_unresolved")]

    waited_for, overdue = Mailer(), Mailer()
    threading.Thread(target=guard.call, args=("mail", waited_for.send, {"to": "b"}), kwargs={"budget": LONG}).start()
    eventually(lambda: gauges() == [1, 0, 0])
    guard.call("mail", overdue.send, budget=SHORT)
    assert gauges() == [1, 1, 1]
    assert value("call_duration_seconds_bucket", tool="mail", le="0.25") == 0
    assert value("call_duration_seconds_sum", tool="mail") >= SHORT
    waited_for.let_go.set()
    overdue.let_go.set()
    eventually(lambda: gauges() == [0, 0, 0] and value("calls_total", tool="mail", status="ok") == 1)
    assert value("calls_total", tool="mail", status="unknown") == 1


def test_a_rejected_alert_and_a_dead_server_show(registry, value, monkeypatch):
    with Receiver(401) as receiver:
        for name, setting in receiver.env.items():
            monkeypatch.setenv(name, setting)
        with unhang.Guard(journal="memory") as guard:
            export_metrics(guard, registry=registry)
            guard.engine.alerter.send(Alert("test", "Title", "Text"))
            eventually(lambda: value("alerts_undelivered", state="rejected") == 1)
            watch, seen = HealthWatch(guard.engine.journal, lambda _: None, 0), []
            for _ in range(3):
                watch.check([Target("files", ServerSettings(("no-such-server",)))])
                seen.append(value("server_up", server="files"))
    assert seen == [1, 1, 0]


def test_names_that_a_model_makes_up_cannot_grow_or_break_the_output(guard, registry, value):
    for number in range(MOST_TOOLS + 50):
        guard.call(f'tool "{number}\\\n\x1b\ud800', lambda: 1)
    families = text_string_to_metric_families(generate_latest(registry).decode())
    tools = {sample.labels["tool"] for family in families for sample in family.samples if "tool" in sample.labels}
    assert len(tools) == MOST_TOOLS + 1
    assert all(map(str.isprintable, tools))
    assert value("calls_total", tool=OTHER, status="ok") == 50


def test_guards_add_up_and_neither_a_shared_journal_nor_a_second_export_doubles_anything(tmp_path, registry, value):
    with unhang.Guard(journal=tmp_path / "j.db") as one, unhang.Guard(journal=tmp_path / "j.db") as other:
        for guard in (one, other, other):
            stop = export_metrics(guard, registry=registry)
        lose_a_write(one, to="ada")
        lose_a_write(other, to="bob")
        stop()
        lose_a_write(other, to="eve")
        assert value("calls_total", tool="send_mail", status="unknown") == 2
        assert value("writes_unresolved", tool="send_mail") == 3


def test_a_journal_that_cannot_be_read_is_reported_and_not_taken_for_an_empty_one(tmp_path, registry, value):
    (tmp_path / "j.db").write_text("no journal " * 100)
    with unhang.Guard(journal=tmp_path / "j.db") as guard:
        export_metrics(guard, registry=registry)
        guard.call("read", lambda: 1, effect="read")
        assert value("calls_total", tool="read", status="ok") == 1
        assert (value("journal_up"), value("writes_unresolved", tool="read")) == (0, None)


def test_without_the_extra_it_says_what_to_install(guard, monkeypatch):
    monkeypatch.delitem(sys.modules, "unhang.telemetry.process")
    monkeypatch.setitem(sys.modules, "prometheus_client", None)
    with pytest.raises(UnhangError, match='"prometheus" extra'):
        export_metrics(guard)


def test_of_too_many_servers_those_that_are_down_are_kept():
    def server(name, up):
        return ServerHealth(name, Check(name, up), 0.0, up=up)

    servers = [*(server(f"server {number}", True) for number in range(MOST_SERVERS + 5)), server("server 0", False)]
    *_, family = of_journals(Totals(), [Snapshot([], [], [], [], servers)], 0.0)
    is_up = {sample.labels["server"]: sample.value for sample in family.samples}
    assert (len(is_up), is_up["server 0"]) == (MOST_SERVERS, 0)


def test_an_alert_that_was_given_up_long_ago_stops_counting():
    failed = {"key": Delivery("ntfy", State.EXPIRED)}
    alerts = [Entry("id", created, Alert("test", "", ""), failed) for created in (-1.0, 1.0)]
    *_, family, _ = of_journals(Totals(), [Snapshot([], [], [], alerts, [])], ALERTS_COUNT_FOR)
    assert sum(sample.value for sample in family.samples) == 1
