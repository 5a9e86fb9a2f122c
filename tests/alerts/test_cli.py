import os

from tests.alerts.samples import note, notifly
from tests.support.cli import json_lines, unhang
from tests.support.receiver import Receiver


def test_alert_test_needs_only_the_two_variables(receiver, tmp_path):
    done = unhang("alert", "test", env=os.environ | receiver.env, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, f"notifly at 127.0.0.1:{receiver.port}: sent\n")
    assert len(receiver.received) == 1


def test_alert_test_tries_every_channel_and_fails_if_one_does(receiver, tmp_path):
    with Receiver(404) as wrong:
        channels = (f'[[alerts.channels]]\ntype = "slack"\nurl = "{one.url}/s3cret"\n' for one in (wrong, receiver))
        (tmp_path / "unhang.toml").write_text("".join(channels))
        done = unhang("alert", "test", cwd=tmp_path)
    assert done.returncode == 1 and len(receiver.received) == 1
    assert "404 Not Found. Check the channel's url." in done.stdout and "s3cret" not in done.stdout + done.stderr


def test_alert_test_with_no_channel_says_how_to_set_one(tmp_path):
    done = unhang("alert", "test", cwd=tmp_path)
    assert done.returncode == 2 and "NOTIFLY_URL" in done.stderr and done.stderr.count("\n") == 1


def test_alerts_lists_what_was_sent_is_waiting_or_was_rejected_and_why(alerter_for, receiver, journal):
    receiver.script(200, (400, {}, b"\x1b[2Jbad"), (503, {"Retry-After": 600}))
    alerts = alerter_for(notifly(receiver))
    for title in ("one", "two", "three"):
        alerts.send(note(title))
        assert alerts.flush(30)
    rows = json_lines("alerts", "--journal", journal.name)
    assert [(row["title"], row["state"]) for row in rows] == [
        ("three", "waiting"),
        ("two", "rejected"),
        ("one", "sent"),
    ]
    assert "503" in rows[0]["deliveries"][0]["detail"]
    listing = unhang("alerts", "--journal", journal.name).stdout
    assert r"rejected. It answered 400 Bad Request. It said: \x1b[2Jbad" in listing
