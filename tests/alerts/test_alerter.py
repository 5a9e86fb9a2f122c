import logging
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import pytest

from tests.alerts.samples import note, notifly, timed_out
from tests.support.receiver import Receiver
from tests.support.waiting import eventually
from unhang.alerts import State, alerter, list_alerts, outbox, state, text
from unhang.alerts.channel import Channel
from unhang.alerts.model import DAY, Attempt
from unhang.core.diagnosis import Diagnosis, Verdict
from unhang.core.status import Effect
from unhang.journal import open_journal

LONG = 30


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr(outbox, "FIRST_BACKOFF", 0.01)


def time_out(alerter, times, *args, **fields):
    for _ in range(times):
        alerter.timeout(timed_out(*args, **fields))


def titles(receiver):
    return [request.title for request in receiver.received]


def deliveries(journal):
    return [delivery for entry in list_alerts(journal, 1000) for delivery in entry.deliveries.values()]


def lines_about(receiver, caplog):
    """An earlier test's channel may still be failing."""
    return [line for line in caplog.records if getattr(line, "channel", "").endswith(f":{receiver.port}")]


def test_the_third_timeout_sends_one_push_that_says_what_hangs_and_why(alerter_for, receiver):
    alerts = alerter_for(notifly(receiver))
    time_out(alerts, 2)
    time_out(alerts, 2, "other")
    assert alerts.flush(LONG) and not receiver.attempts
    diagnosis = Diagnosis(Verdict.BLOCKED, summary="blocked on socket 127.0.0.1:5432, at db.py:12 in query")
    last = timed_out(args={"sql": "select 1"}, agent="bot", run="t-42", step="look up", diagnosis=diagnosis, open=True)
    alerts.timeout(last)
    [push] = receiver.wait()
    assert (push.method, push.path, push.headers["X-Notifly-Key"]) == ("POST", "/message", receiver.token)
    assert push.json == {"title": "Tool db_query is hanging (3 timeouts)", "message": push.message, "priority": 8}
    facts = ["budget 5 s", "3 timeouts in 10 min", '{"sql":"select 1"}', "agent bot, run t-42, step look up"]
    for fact in (*facts, diagnosis.summary, "may have been carried out", f"unhang show {last.id}"):
        assert fact in push.message


def test_the_rolled_up_alert_comes_by_itself_when_the_cooldown_ends(alerter_for, receiver, clock):
    alerts = alerter_for(notifly(receiver))
    time_out(alerts, 1000)
    assert alerts.flush(LONG) and len(receiver.received) == 1
    clock.advance(301)
    assert receiver.wait(2)[1].title == "Tool db_query is still hanging (997 timeouts)"


def test_fifty_tools_at_once_make_three_alerts_and_a_digest(alerter_for, receiver):
    alerts = alerter_for(notifly(receiver))
    for number in range(50):
        time_out(alerts, 3, f"tool{number}")
    assert alerts.flush(LONG)
    assert titles(receiver)[3:] == ["47 tools are hanging (141 timeouts)"]
    assert "- 27 more had 81 timeouts" in receiver.received[3].message


def test_the_digest_that_a_flush_hurries_holds_every_tool_noted_before_it(alerter_for, receiver, journal):
    alerts = alerter_for(notifly(receiver), threshold=1)
    with ThreadPoolExecutor() as pool, journal.reading():  # Holds the background up, with the first tools in hand.
        for number in range(5):
            time_out(alerts, 1, f"early{number}")
        eventually(lambda: not alerts._timeouts)
        time_out(alerts, 1, "last")
        flushed = pool.submit(alerts.flush, LONG)
        assert alerts._hurry.wait(LONG)
    assert flushed.result()
    assert titles(receiver)[3:] == ["3 tools are hanging (3 timeouts)"]


def test_with_no_channel_the_alert_is_logged(alerter_for, journal, caplog):
    seen = []
    alerts = alerter_for(on_alert=seen.append)
    time_out(alerts, 3, "evil\n\x1b[2J")
    assert alerts.flush(LONG)
    [line] = [line for line in caplog.records if "evil" in line.getMessage()]
    assert (line.levelname, line.event) == ("WARNING", "alert")
    assert r"evil\n\x1b[2J is hanging" in line.getMessage() and line.getMessage().isprintable()
    assert [(entry.alert, entry.state) for entry in list_alerts(journal)] == [(seen[0], State.LOGGED)]


def test_a_broken_handler_stops_no_alert(alerter_for, receiver, caplog):
    alerts = alerter_for(notifly(receiver), on_alert=lambda alert: 1 / 0)
    alerts.send(note())
    alerts.send(note())
    assert alerts.flush(LONG) and len(receiver.received) == 2
    assert caplog.text.count("A callback raised ZeroDivisionError") == 2


def test_an_incident_is_told_once_until_its_name_lapses(alerter_for, receiver, clock):
    for title, wait in (("first", 0), ("again", 50), ("anew", 51)):
        clock.advance(wait)
        alerts = alerter_for(notifly(receiver))
        alerts.send(note(title, once="stall:7", once_for=100))
        alerts.send(note(title, once="stall:7", once_for=100))
        assert alerts.flush(LONG)
    assert titles(receiver) == ["first", "anew"]


def test_projects_that_share_a_journal_do_not_get_each_others_alerts(alerter_for, receiver):
    receiver.reply = 503
    mine = alerter_for(notifly(receiver))
    time_out(mine, 5)
    eventually(lambda: receiver.attempts)
    with Receiver() as other:
        theirs = alerter_for(notifly(other))
        theirs.resume()
        time_out(theirs, 2)
        assert theirs.flush(LONG) and not other.attempts


def test_any_alert_is_redacted_and_cut_to_size(alerter_for, receiver):
    alerts = alerter_for(notifly(receiver))
    alerts.send(note("t" * 10**6, "password=hunter22 \ud800\nnext" + "\x1b" * 10**6, priority=99))
    [push] = receiver.wait()
    assert push.message.startswith("password=[redacted] ?\nnext\\x1b")
    assert (len(push.title), len(push.message), push.json["priority"]) == (text.MAX_TITLE, text.MAX_MESSAGE, 10)


def test_alerts_arrive_in_order_once_a_failing_server_recovers(alerter_for, receiver, journal, caplog, quick_retries):
    receiver.script(500, 429, "drop", 503)
    alerts = alerter_for(notifly(receiver))
    for title in "abc":
        alerts.send(note(title))
    assert alerts.flush(LONG)
    assert titles(receiver) == ["a", "b", "c"]
    assert sorted((one.state, one.attempts) for one in deliveries(journal)) == [("sent", 1), ("sent", 1), ("sent", 5)]
    assert [line.event for line in lines_about(receiver, caplog)] == ["alert_delayed"]


def test_an_alert_that_the_server_chokes_on_lets_the_next_one_by(alerter_for, receiver, quick_retries):
    receiver.script(*[500] * outbox.TURN)
    alerts = alerter_for(notifly(receiver))
    alerts.send(note("poison"))
    alerts.send(note("next"))
    assert receiver.wait()[0].title == "next"


def test_an_alert_arrives_when_a_server_that_was_down_comes_up(alerter_for, journal, quick_retries):
    with Receiver() as gone:
        alerts = alerter_for(notifly(gone))
    alerts.send(note())
    eventually(lambda: any("cannot be reached" in (one.detail or "") for one in deliveries(journal)))
    with Receiver(port=gone.port) as back:
        assert len(back.wait()) == 1


@pytest.mark.parametrize(("asked", "waited"), [(600, 600), (10**9, outbox.LONGEST_RETRY_AFTER)])
def test_a_server_that_asks_for_a_rest_gets_it(alerter_for, receiver, clock, asked, waited):
    receiver.script((429, {"Retry-After": asked}))
    alerts = alerter_for(notifly(receiver))
    alerts.send(note())
    assert alerts.flush(LONG)
    clock.advance(waited - 100)
    alerts.send(note())
    assert alerts.flush(LONG) and len(receiver.attempts) == 1
    clock.advance(100)
    receiver.wait(2)


def test_a_wrong_token_gives_one_clear_line_and_no_retry(alerter_for, receiver, journal, clock, caplog):
    receiver.reply = 401
    alerts = alerter_for(notifly(receiver))
    for _ in range(2):
        alerts.send(note())
        assert alerts.flush(LONG)
        clock.advance(3600)
    assert len(receiver.attempts) == 2
    [line] = lines_about(receiver, caplog)
    assert line.levelno == logging.ERROR and "401 Unauthorized. Check the channel's token." in line.getMessage()
    assert {entry.state for entry in list_alerts(journal)} == {State.REJECTED}


def test_a_hanging_channel_holds_up_no_other_and_no_caller(alerter_for, receiver):
    with Receiver("hang") as stuck:
        alerts = alerter_for(notifly(stuck), notifly(receiver))
        alerts.send(note())
        eventually(lambda: stuck.attempts)
        alerts.send(note())
        receiver.wait(2)
        assert not alerts.flush(0.1)
        assert len(stuck.attempts) == 1


def test_after_a_day_we_give_up_and_say_so(alerter_for, receiver, journal, clock):
    receiver.script((503, {"Retry-After": 600}))
    alerts = alerter_for(notifly(receiver))
    alerts.send(note())
    assert alerts.flush(LONG)
    clock.advance(outbox.GIVE_UP_AFTER)
    assert alerts.flush(LONG) and not receiver.received
    [delivery] = deliveries(journal)
    assert delivery.state is State.EXPIRED and "within a day" in delivery.detail and "503" in delivery.detail


def test_a_flood_keeps_the_newest_alerts(alerter_for, receiver, journal, monkeypatch):
    monkeypatch.setattr(alerter, "MOST_ALERTS", 600)
    receiver.reply = (503, {"Retry-After": 600})
    alerts = alerter_for(notifly(receiver))
    with journal.reading():  # Holds the background up, so that the notes pile up.
        for number in range(3000):
            alerts.send(note(str(number)))
    assert alerts.flush(LONG)
    entries = list_alerts(journal, 3000)
    assert outbox.MOST_WAITING < len(entries) <= 1200
    assert {int(entry.alert.title) for entry in entries if entry.state is State.WAITING} == set(range(2500, 3000))


def test_a_full_queue_takes_a_batch_larger_than_itself_and_stays_bounded(receiver, journal):
    shared, channels = state.SharedState(journal), [Channel(notifly(receiver))]
    for batch in (range(500), range(500, 1200)):
        shared.transact(partial(outbox.add, alerts=[note(str(number)) for number in batch], channels=channels))
    waiting = {int(entry.alert.title) for entry in list_alerts(journal, 1200) if entry.state is State.WAITING}
    assert waiting == set(range(700, 1200))


def test_the_pause_between_tries_doubles_up_to_a_minute(receiver):
    channel, documents, pauses = Channel(notifly(receiver)), state.Documents(0.0, None, {}), []
    outbox.add(documents, [note()], [channel])
    queue = outbox.Queue(documents, channel)
    for _ in range(8):
        queue.settle(queue.claim().id, Attempt(State.WAITING))
        pauses.append(queue.claim())
        documents.now += pauses[-1]
    assert pauses == [1, 2, 4, 8, 16, 32, 60, 60]


def test_a_try_that_hangs_is_given_up_and_made_again(alerter_for, receiver, monkeypatch, quick_retries):
    monkeypatch.setattr("unhang.alerts.channel.ATTEMPT_LIMIT", 0.5)
    receiver.script("hang")
    alerter_for(notifly(receiver)).send(note())
    assert receiver.wait()


def test_an_alert_is_pruned_after_30_days(alerter_for, journal):
    alerts, kept = alerter_for(), []
    alerts.send(note())
    assert alerts.flush(LONG)
    for days in (29, 31):
        with journal.writing() as store:
            store.prune(now=journal.now() + days * DAY, started_before=0, limit=100)
        kept.append(len(list_alerts(journal)))
    assert kept == [1, 0]


def test_alerts_go_out_with_a_damaged_journal(alerter_for, receiver, tmp_path, clock):
    (tmp_path / "bad.db").write_text("not a database" * 100)
    alerts = alerter_for(notifly(receiver), journal=open_journal(str(tmp_path / "bad.db"), clock=clock))
    time_out(alerts, 9)
    receiver.wait(1)
    clock.advance(301)
    assert "(6 timeouts)" in receiver.wait(2)[1].title


def test_counts_carry_over_an_outage_of_the_journal_and_are_written_back(alerter_for, receiver, journal, monkeypatch):
    monkeypatch.setattr(state, "LEAVE_ALONE", 0)
    monkeypatch.setattr(state, "JOURNAL_WAIT", 0.05)
    alerts = alerter_for(notifly(receiver))
    time_out(alerts, 2)
    assert alerts.flush(LONG)
    with closing(sqlite3.connect(journal.name)) as other:
        other.execute("BEGIN IMMEDIATE")
        time_out(alerts, 1)
        assert alerts.flush(LONG) and len(receiver.received) == 1
    alerts.resume()
    assert alerts.flush(LONG) and len(receiver.received) == 1
    assert [entry.state for entry in list_alerts(journal)] == [State.SENT]


def test_damaged_documents_stop_no_later_alert(alerter_for, receiver, journal):
    receiver.script((503, {"Retry-After": 600}))
    alerts = alerter_for(notifly(receiver))
    time_out(alerts, 6)
    assert alerts.flush(LONG)
    with closing(sqlite3.connect(journal.name)) as other, other:
        other.execute("UPDATE documents SET body = '[{'")
    time_out(alerts, 3)
    assert alerts.flush(LONG) and len(receiver.received) == len(list_alerts(journal)) == 1


def test_threads_start_only_for_work_and_end_after_it(alerter_for, receiver, journal):
    def ours():
        return [thread for thread in threading.enumerate() if thread.name == "unhang-alerts" and thread not in before]

    before = threading.enumerate()
    alerts = alerter_for(notifly(receiver))
    assert alerts.flush(LONG) and not ours()
    time_out(alerts, 3)
    receiver.wait()
    eventually(lambda: not ours())
    with journal.reading() as store:
        assert not store.any_due(time.time() + 10**6)
    time_out(alerts, 3)
    assert alerts.flush(LONG) and ours()
    alerts.close()
    eventually(lambda: not ours())


def test_the_alert_says_what_else_is_known_about_the_call(alerter_for, receiver):
    time_out(alerter_for(notifly(receiver)), 3, error="The server still answers.")
    assert "\nThe server still answers.\n" in receiver.wait()[0].message


@pytest.mark.parametrize("effect", [Effect.WRITE, Effect.READ])
def test_only_the_alert_about_writes_that_hold_connections_names_cut(alerter_for, receiver, effect):
    diagnosis = Diagnosis(Verdict.BLOCKED, waiting_on="socket 127.0.0.1:5432")
    time_out(alerter_for(notifly(receiver)), 3, effect=effect, diagnosis=diagnosis)
    assert ("set cut" in receiver.wait()[0].message) is (effect is Effect.WRITE)


def test_timeouts_that_pile_up_are_bounded(alerter_for, monkeypatch):
    monkeypatch.setattr(alerter, "MOST_TIMEOUTS", 3)
    seen, go_on = [], threading.Event()
    alerts = alerter_for(cooldown=0, on_alert=lambda alert: (seen.append(alert), go_on.wait(LONG)))
    alerts.send(note())
    eventually(lambda: seen)
    time_out(alerts, 30)
    go_on.set()
    assert alerts.flush(LONG) and len(seen) == 2


def test_the_copy_kept_for_an_outage_is_bounded(tmp_path):
    shared = state.SharedState(open_journal(str(tmp_path)))
    for number in range(state.MOST_COPIES + 1):
        shared.transact(
            lambda documents, key=str(number): documents.put("kind", key, True, expires=documents.now + 600)
        )
    assert shared.transact(lambda documents: [documents.get("kind", key, bool) for key in "01"]) == [None, True]
