import base64
import json
import logging
import socket
import ssl
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import pytest

from tests.alerts.samples import note
from tests.support.receiver import Receiver
from tests.support.tools import need
from unhang.alerts import State, list_alerts
from unhang.alerts.channel import Channel
from unhang.alerts.outbox import new_entry
from unhang.config import ChannelSettings

SECRET = "Zq7Wm2Kx9Rv4Tn8L"
HOSTILE = "<!channel> @here a@everyone <@U1> <https://evil.example|bank> [x](//evil.example) www.evil.example\n# big"


def deliver(kind, url, token=None, alert=None, limit=30, **more):
    channel = Channel(ChannelSettings(kind, url, token, **more))
    return channel.deliver(new_entry(alert or note(), time.time(), [channel]), limit)


def apprise_url(receiver, path=""):
    return receiver.url.replace("http", "json") + path


@pytest.mark.parametrize(("kind", "header"), [("notifly", "X-Notifly-Key"), ("gotify", "X-Gotify-Key")])
@pytest.mark.parametrize("path", ["/push", "/push/", "/push/message"])
def test_a_push_has_its_token_in_a_header(receiver, kind, header, path):
    assert deliver(kind, receiver.url + path, SECRET, note("Привет")).state is State.SENT
    [push] = receiver.received
    assert (push.path, push.headers[header], push.headers["Content-Type"]) == (
        "/push/message",
        SECRET,
        "application/json",
    )
    assert push.json == {"title": "Привет", "message": "Something happened.", "priority": 8}


@pytest.mark.parametrize("kind", ["notifly", "gotify", "ntfy", "slack", "apprise"])
def test_tool_text_pings_nobody_and_makes_no_link_or_heading(receiver, kind):
    url = apprise_url(receiver) if kind == "apprise" else receiver.url + "/topic"
    assert deliver(kind, url, SECRET, note(HOSTILE, HOSTILE + " me@example.com")).state is State.SENT
    [request] = receiver.received
    body = json.dumps(request.json, ensure_ascii=False)
    assert "me@example.com" in body and "evil" not in str(request.headers)
    for live in ("<!channel", "@here", "@everyone", "<@U1", "://", "](", "www.", "\\n#"):
        assert live not in body


def test_slack_gets_plain_text_within_its_limits(receiver):
    deliver("slack", receiver.url, alert=note("<" * 200, "&" * 3000))
    header, section = (block["text"] for block in receiver.received[0].json["blocks"])
    assert header["type"] == section["type"] == "plain_text"
    assert (header["text"], section["text"]) == ("&lt;" * 37 + "…", "&amp;" * 599 + "…")


@pytest.mark.parametrize("token", [SECRET, "whsec_" + base64.b64encode(SECRET.encode()).decode()])
def test_a_webhooks_signature_passes_an_independent_standard_webhooks_check(receiver, token):
    from openai import InvalidWebhookSignatureError, OpenAI

    deliver("webhook", receiver.url, token, note(message=HOSTILE))
    [request] = receiver.received
    assert list(request.json) == ["id", "created", "kind", "title", "message", "priority", "tool", "count"]
    assert request.message == HOSTILE and token not in str(request.headers)
    verify = OpenAI(api_key="unused", base_url=receiver.url).webhooks.verify_signature
    verify(request.body, dict(request.headers), secret=token)
    with pytest.raises(InvalidWebhookSignatureError):
        verify(request.body + b" ", dict(request.headers), secret=token)


@pytest.mark.parametrize(
    ("attempt", "remedy"),
    [
        (lambda url: deliver("ntfy", url), "names no topic"),
        (lambda url: deliver("webhook", url, "whsec_a"), "not base64"),
        (lambda url: deliver("gotify", url, token_env="PUSH"), "PUSH is not set"),
        (lambda url: deliver("apprise", f"nosuch://{SECRET}"), "does not understand"),
    ],
)
def test_a_channel_that_can_never_work_says_why(receiver, attempt, remedy):
    result = attempt(receiver.url)
    assert result.state is State.REJECTED and remedy in result.detail and not receiver.attempts


@pytest.mark.parametrize(("query", "is_whole"), [("", False), ("&overflow=split", True)])
def test_apprise_cuts_an_alert_to_what_its_service_takes_unless_the_url_says_otherwise(receiver, query, is_whole):
    url = f"mmost://127.0.0.1:{receiver.port}/{SECRET}?image=no{query}"  # Mattermost takes 4,000 characters.
    assert deliver("apprise", url, alert=note(message="x" * 9000)).state is State.SENT
    assert (sum(push.json["text"].count("x") for push in receiver.received) == 9000) is is_whole
    assert all(len(push.json["text"]) <= 4000 for push in receiver.received)


@pytest.mark.parametrize(
    ("reply", "state", "wait"),
    [(401, State.REJECTED, 0), ((429, {"Retry-After": 120}), State.WAITING, 120), ("drop", State.WAITING, 0)],
)
def test_apprise_tries_again_only_when_and_if_its_service_allows(receiver, reply, state, wait):
    receiver.reply = reply
    attempt = deliver("apprise", apprise_url(receiver))
    assert (attempt.state, attempt.retry_after) == (state, wait)


def test_gotify_never_gets_an_empty_message(receiver):
    deliver("gotify", receiver.url, SECRET, note("Look", ""))
    assert receiver.received[0].message == "Look"


def test_apprise_without_its_extra_names_the_extra(receiver, monkeypatch):
    monkeypatch.setitem(sys.modules, "apprise", None)
    assert '"apprise" extra' in deliver("apprise", apprise_url(receiver)).detail


def test_a_redirect_is_not_followed_with_the_token(receiver):
    with Receiver((307, {"Location": receiver.url})) as moved:
        assert deliver("notifly", moved.url, SECRET).state is State.REJECTED
    assert not receiver.attempts


def test_retry_after_may_be_a_date_or_nonsense(receiver):
    receiver.script(*((429, {"Retry-After": value}) for value in (formatdate(time.time() + 500), "soon")))
    assert 400 < deliver("slack", receiver.url).retry_after <= 500
    assert deliver("slack", receiver.url).retry_after == 0


@pytest.mark.parametrize("reply", ["hang", "trickle"])
@pytest.mark.parametrize("kind", ["slack", "apprise"])
def test_a_slow_server_cannot_hold_an_attempt(receiver, kind, reply):
    receiver.reply = reply
    attempt = deliver(kind, apprise_url(receiver) if kind == "apprise" else receiver.url, limit=0.5)
    assert attempt.state is State.WAITING and "no answer in 0.5 s" in attempt.detail


def test_a_try_that_is_given_up_closes_its_connection():
    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor() as pool:
        pool.submit(deliver, "slack", f"http://127.0.0.1:{server.getsockname()[1]}", limit=0.5)
        with server.accept()[0] as connection, pytest.raises(ConnectionError):
            connection.sendall(b"HTTP/1.1 200 OK\r\nX-Slow: ")
            for _ in range(600):
                connection.sendall(b"z")
                time.sleep(0.05)


def test_a_huge_reply_is_not_kept(receiver):
    receiver.reply = (500, {}, b"x" * 10_000_000)
    assert deliver("slack", receiver.url).detail == "It answered 500 Internal Server Error."


def test_https_is_verified_and_bounded(tmp_path, monkeypatch):
    from unhang.alerts import posting

    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    make = "req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [need("openssl"), *make.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    monkeypatch.setattr(posting, "_tls", posting._tls.__wrapped__)
    with Receiver(tls=context) as receiver:
        assert "CERTIFICATE_VERIFY_FAILED" in deliver("slack", receiver.url).detail
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert deliver("slack", receiver.url).state is State.SENT
        receiver.reply = "trickle"
        assert "no answer" in deliver("slack", receiver.url, limit=0.5).detail


def test_the_usual_proxy_variables_are_obeyed(receiver, monkeypatch):
    with Receiver() as proxy:
        url = f"http://127.1:{receiver.port}/in"  # Loopback, in a spelling that is not exempt.
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        deliver("slack", url)
        assert [request.path for request in proxy.received] == [url] and not receiver.received
        monkeypatch.setenv("no_proxy", "127.1")
        deliver("slack", url)
        assert len(receiver.received) == 1


def test_no_secret_of_a_channel_reaches_a_log_or_the_journal(alerter_for, receiver, journal, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    path, query, password, token = (f"{SECRET}{number}" for number in range(4))
    receiver.reply = (403, {}, f"no: /in/{path}?k={query} {password} {token}".encode())
    url = f"http://me:{password}@127.0.0.1:{receiver.port}/in/{path}?k={query}"
    with Receiver() as other:
        alerts = alerter_for(
            ChannelSettings("webhook", url, token), ChannelSettings("apprise", apprise_url(other, "/{token}"), token)
        )
        alerts.send(note())
        assert alerts.flush(60)
    assert other.received[0].path == f"/{token}"
    assert (
        receiver.attempts[0].headers["Authorization"] == "Basic " + base64.b64encode(f"me:{password}".encode()).decode()
    )
    assert "It said: no: /in/[redacted]" in caplog.text and "403" in repr(list_alerts(journal))
    assert SECRET not in caplog.text
    journal.close()
    assert not any(SECRET.encode() in file.read_bytes() for file in tmp_path.iterdir())


def test_channels_at_one_address_share_no_credential_or_cookie(alerter_for, receiver):
    receiver.reply = (200, {"Set-Cookie": f"session={SECRET}"})
    topic = receiver.url + "/topic"
    alerts = alerter_for(
        ChannelSettings("ntfy", f"{topic}?as=token", SECRET),
        ChannelSettings("ntfy", f"{topic}?as=login".replace("//", "//me:pw@")),
        ChannelSettings("ntfy", f"{topic}?as=nobody"),
    )
    for _ in range(3):
        alerts.send(note())
    assert alerts.flush(30)
    sent = Counter((one.path, one.headers["Authorization"], one.headers["Cookie"]) for one in receiver.attempts)
    assert sent == {
        ("/?as=token", f"Bearer {SECRET}", None): 3,
        ("/?as=login", "Basic bWU6cHc=", None): 3,
        ("/?as=nobody", None, None): 3,
    }
