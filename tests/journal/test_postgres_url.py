"""A wrong URL gives a clear error, and no error or name holds the password."""

import subprocess
import traceback
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

import unhang as library
from tests.support.cli import python, unhang
from tests.support.postgres import PASSWORD, free_port, shared_server
from unhang.core.problems import ConfigError
from unhang.journal import open_journal
from unhang.journal.postgres.url import parse_url


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("postgresql://me:s3cret@127.0.0.1:5433/calls", "postgresql://me@127.0.0.1:5433/calls"),
        (" POSTGRES://me:s3cret@localhost/calls\r\n", "postgresql://me@localhost/calls"),
        ("postgresql+psycopg://me:s3cret@[::1]/calls", "postgresql://me@[::1]/calls"),
        ("postgresql://localhost/calls?password=s3cret&sslpassword=s3cret", "postgresql://localhost/calls"),
        ("postgresql:///calls", "postgresql:///calls"),
    ],
)
def test_a_journals_name_has_no_password(url, name):
    assert open_journal(url).name == name


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:s3@cret@localhost/calls",
        "postgresql://me:s3/cret@localhost/calls",
        "postgresql://me:53/cret@localhost/calls",
        "postgresql://me:s3%cret@localhost/calls",
        "postgresql://me:s3%ffcret@localhost/calls",
        "postgresql://me:s3cret/calls",
        "postgresql://me:s3cret@[::1/calls",
        "postgresql://localhost/calls?password=s3&cret",
        "postgresql://localhost/calls?password=s3&cret=1",
        "postgresql://localhost:5432?password=s3@cret",
        "postgresql://localhost/calls?pasword=s3cret",
        "postgresql:/me:s3cret@localhost/calls",
        "postgersql://me:s3cret@localhost/calls",
        "host=localhost password=s3cret",
    ],
)
def test_a_mistyped_url_is_explained_without_being_quoted(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ConfigError, match="postgresql://") as caught:
        library.Guard({}, url)
    assert "cret" not in "".join(traceback.format_exception(caught.value))
    assert not list(tmp_path.iterdir())


@given(st.text("ab1:/@?&=%#[], é", max_size=8))
def test_no_part_of_any_password_reaches_a_name_or_an_error(middle):
    password = f"Q{middle}Z"
    try:
        said = open_journal(f"postgresql://me:{password}@localhost/calls").name
    except ConfigError as error:
        said = str(error).replace("libpq", "")
    assert not {"Q", "Z"} & set(said)
    assert parse_url(f"postgresql://me:{quote(password, safe='')}@localhost/calls")["password"] == password


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda url, port: url.replace(PASSWORD, PASSWORD + "x"), "password authentication failed"),
        (lambda url, port: url + "x", 'database "postgresx" does not exist'),
        (lambda url, port: url.replace(f":{port}/", f":{free_port()}/"), "Connection refused"),
        (lambda url, port: url + "?sslmode=require", "does not support SSL"),
        (lambda url, port: url + "?connect_timeout=soon", "connect_timeout"),
    ],
)
def test_a_url_that_leads_nowhere_names_the_cause_and_not_the_password(mistake, cause, caplog):
    url = mistake(shared_server().url(), shared_server().port)
    done = unhang("calls", "--journal", url)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    guard = library.Guard({}, url)
    told = guard.call("mail", lambda: 1).for_model()
    guard.close(wait=0)
    assert cause in done.stderr
    assert cause in told
    assert PASSWORD not in done.stdout + done.stderr + told + caplog.text + repr(guard)


def test_without_the_driver_the_extra_is_named():
    program = "import sys; sys.modules['psycopg'] = None; from unhang.cli import main; main()"
    done = subprocess.run(python(program, "calls", "--journal", "postgresql:///x"), capture_output=True, text=True)
    assert (done.returncode, 'pip install ".[postgres]"' in done.stderr) == (2, True)
