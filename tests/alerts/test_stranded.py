"""Alerts left for a channel that the watcher does not have."""

import pytest

from tests.alerts.samples import notifly
from tests.support.receiver import Receiver
from unhang.alerts import Alert, State, list_alerts, outbox

LATER = (503, {"Retry-After": 3600})


@pytest.fixture
def leave(alerter_for, monkeypatch):
    """Has a process on another host raise an alert at a server that gives this reply, and end."""

    def leave(title, reply):
        with Receiver(reply) as theirs, monkeypatch.context() as patch:
            patch.setattr(outbox, "this_process", lambda: "node-7|boot|1|42|100")
            alerter = alerter_for(notifly(theirs))
            alerter.send(Alert("test", title, ""))
            assert alerter.flush(20)
            alerter.close()

    return leave


def adopted(watcher, receiver):
    watcher.adopt_stranded()
    assert watcher.flush(20)
    return [request.title for request in receiver.received]


def test_only_a_waiting_alert_of_another_host_is_adopted_and_only_after_a_while(leave, alerter_for, receiver, clock):
    for title, reply in (("waiting", LATER), ("sent", 200), ("rejected", 401)):
        leave(title, reply)
    watcher = alerter_for(notifly(receiver))
    assert adopted(watcher, receiver) == []
    clock.advance(outbox.PRESUMED_GONE_AFTER)
    assert adopted(watcher, receiver) == ["waiting"]
    assert adopted(alerter_for(notifly(receiver)), receiver) == ["waiting"]


def test_a_watcher_with_no_channel_leaves_it_waiting(leave, alerter_for, receiver, clock, journal):
    leave("waiting", LATER)
    clock.advance(outbox.PRESUMED_GONE_AFTER)
    assert adopted(alerter_for(), receiver) == []
    assert [entry.state for entry in list_alerts(journal)] == [State.WAITING]


def test_only_the_latest_alerts_are_looked_through(leave, alerter_for, receiver, clock, monkeypatch):
    for title in ("old", "new"):
        leave(title, LATER)
    clock.advance(outbox.PRESUMED_GONE_AFTER)
    monkeypatch.setattr(outbox, "MOST_WAITING", 1)
    assert adopted(alerter_for(notifly(receiver)), receiver) == ["new"]
