import hmac
import os
import socket
import sqlite3
import subprocess
from contextlib import closing
from urllib.parse import urlsplit

import httpx
import pytest

import unhang
from tests.support import cli
from tests.support.postgres import Postgres
from tests.support.waiting import eventually
from tests.ui.served import crash_in_a_write, lose_a_write, serving

READS = ["/", "/metrics", "/api/overview", "/api/overview?status=unknown", "/api/calls/{id}"]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A server whose journal holds an unresolved write and a crash that nobody has recorded. No test may change it."""
    location = tmp_path_factory.mktemp("site") / "calls.db"
    with unhang.Guard({}, location) as guard:
        call_id = lose_a_write(guard).id
    crash_in_a_write(location)
    with serving("ui", "--journal", location, env=os.environ | {"UNHANG_METRICS_TOKEN": "scraper\n"}) as served:
        served.call_id = call_id
        with closing(sqlite3.connect(location)) as database:
            # The server's one write of its own: where its count of the calls has got to.
            eventually(lambda: database.execute("SELECT 1 FROM documents WHERE kind = 'metrics'").fetchall())
            served.dump = lambda: list(database.iterdump())
            yield served


@pytest.fixture
def unchanged(site):
    before = site.dump()
    yield
    assert site.dump() == before


def test_it_listens_on_loopback_and_the_printed_link_opens_the_page(site):
    response = httpx.get(site.link, trust_env=False)
    assert site.address.startswith("127.0.0.1:")
    assert (response.status_code, response.headers["Content-Type"]) == (200, "text/html; charset=utf-8")
    assert "default-src 'none'; script-src 'self';" in response.headers["Content-Security-Policy"]


@pytest.mark.parametrize("authorization", [b"", b"Bearer", b"Bearer wrong", "Bearer é".encode()])
def test_nothing_is_read_or_resolved_without_the_token(site, unchanged, authorization):
    headers = {"Authorization": authorization}
    responses = [site.http.get(path.format(id=site.call_id), headers=headers) for path in READS]
    responses.append(site.http.post(f"/api/calls/{site.call_id}/done?token={site.token}", headers=headers))
    assert {response.status_code for response in responses} == {401}


def test_the_scrapers_token_opens_the_metrics_and_nothing_else(site, unchanged):
    headers = {"Authorization": "Bearer scraper"}
    assert site.http.get("/metrics", headers=headers).status_code == 200
    assert site.http.get("/api/overview", headers=headers).status_code == 401
    assert site.http.post(f"/api/calls/{site.call_id}/done", headers=headers).status_code == 401


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example"},
        {"Host": "rebound.example", "Origin": "http://rebound.example"},
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
)
def test_another_host_or_origin_is_refused_even_with_the_token(site, unchanged, headers):
    assert site.http.get("/api/overview", headers=headers).status_code == 403
    assert site.http.post(f"/api/calls/{site.call_id}/done", headers=headers).status_code == 403


def test_a_get_changes_nothing_and_yet_shows_the_crash(site, unchanged):
    assert {site.http.get(path.format(id=site.call_id)).status_code for path in READS} == {200}
    assert site.http.get(f"/api/calls/{site.call_id}/done").status_code == 405
    shown = site.http.get("/api/overview?status=unknown").json()
    for calls in (shown["unresolved"]["calls"], shown["calls"]):
        assert [(call["tool"], call["reason"]) for call in calls] == [
            ("charge", "crashed"),
            ("send_mail", "tool_timeout"),
        ]


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("GET", "/api/overview?status=odd", 400),
        ("GET", "/api/overview?tool=%00%ff'&find=%25", 200),
        ("GET", "/api/calls/%00", 404),
        ("GET", "/api/runs/none", 404),
        ("GET", "/static/..%2Fapp.py", 404),
        ("POST", "/api/calls/%20/done", 409),
        ("POST", "/api/calls/%20/undo", 409),
        ("GET", "/api/overview?having=owner", 400),
    ],
)
def test_a_bad_request_is_no_server_error(site, unchanged, method, path, status):
    assert site.http.request(method, path).status_code == status


def test_the_link_is_new_each_time_and_a_signal_ends_the_server_cleanly(site, served):
    assert served.token != site.token
    assert served.http.get("/metrics", headers={"Authorization": "Bearer"}).status_code == 401
    assert served.stop() == 0


def test_only_the_first_user_of_a_link_gets_a_key_and_no_token_outlasts_its_start(location, private_home):
    def status(served, token):
        return served.http.get("/api/overview", headers={"Authorization": f"Bearer {token}"}).status_code

    def signed(served):
        challenge = served.http.get("/", headers={"Authorization": ""}).headers["Unhang-Challenge"]
        return hmac.new(key.encode(), challenge.encode(), "sha256").hexdigest()

    with serving("ui", "--journal", location) as first:
        assert first.http.post("/api/pair", headers={"Authorization": ""}).status_code == 401
        key = first.http.post("/api/pair").json()["key"]
        assert first.http.post("/api/pair").json() == {"key": None}
        earlier = signed(first)
        assert status(first, earlier) == 200
        with serving("ui", "--journal", location) as on_another_port:
            assert status(on_another_port, signed(on_another_port)) == 401
    with serving("ui", "--journal", location, "--listen", first.address) as again:
        assert [status(again, token) for token in (signed(again), earlier, first.token, key)] == [200, 401, 401, 401]
        assert not again.http.post("/api/pair", headers={"Authorization": f"Bearer {signed(again)}"}).is_success
    [secret] = private_home.rglob("ui.key")
    assert secret.stat().st_mode & 0o777 == 0o600
    secret.unlink()
    with serving("ui", "--journal", location, "--listen", first.address) as afresh:
        assert status(afresh, signed(afresh)) == 401


def test_what_cannot_be_served_gets_one_clear_line(tmp_path):
    (tmp_path / "notes.txt").write_text("This is no journal, and is long enough to be taken for a damaged one. " * 9)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for arguments, named in [
            (["--listen", taken.getsockname()[1]], "Cannot listen"),
            (["--listen", "web"], "HOST:PORT"),
            (["--journal", "memory"], "its own process"),
            (["--journal", tmp_path / "notes.txt"], "not a journal"),
        ]:
            done = cli.unhang("ui", *arguments)
            assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
            assert named in done.stderr


@pytest.mark.parametrize("command", ["ui", "demo --ui"])
def test_without_the_web_extra_it_says_what_to_install(command):
    source = "import sys; sys.modules['uvicorn'] = None; from unhang.cli import main; main()"
    done = subprocess.run(cli.python(source, *command.split()), capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert '"web" extra' in done.stderr


def test_a_database_that_goes_away_is_said_to_be_away_without_its_password_and_comes_back():
    with Postgres() as server:
        url = server.new_database()
        password = urlsplit(url).password
        with serving("ui", "--journal", url) as served:
            server.stop()
            away = served.http.get("/api/overview")
            assert (away.status_code, password in away.text) == (503, False)
            assert "unhang_journal_up 0.0" in served.http.get("/metrics").text
            refused = cli.unhang("ui", "--journal", url)
            assert (refused.returncode, refused.stderr.count("\n"), password in refused.stderr) == (2, 1, False)
            server.start()
            eventually(lambda: served.http.get("/api/overview").is_success)
            assert password not in served.http.get("/api/overview").text


def test_without_the_prometheus_extra_the_page_works_and_metrics_says_what_to_install(tmp_path):
    (tmp_path / "prometheus_client.py").write_text("raise ImportError")
    with serving("ui", env=os.environ | {"PYTHONPATH": str(tmp_path)}) as served:
        assert served.http.get("/api/overview").is_success
        scrape = served.http.get("/metrics")
    assert (scrape.status_code, '"prometheus" extra' in scrape.text) == (501, True)
