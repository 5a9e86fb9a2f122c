import collections
import dataclasses
import datetime
import enum
import json
import pathlib
import subprocess
import urllib.parse

import msgspec
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unhang.core.copier import MAX_SECRETS
from unhang.core.redaction import (
    REDACTED,
    describe_error,
    describe_value,
    printable,
    redact_arguments,
    redact_text,
)

S = "Zq7Wm2Kx9Rv4Tn8Lp3Yc6Hd1Jf5Gb0Na"
FORMS = [
    *(prefix + S for prefix in ("sk-", "sk-ant-api03-", "sk_live_", "ghp_", "github_pat_", "glpat-", "xoxb-1-", "hf_")),
    f"AIza{S}",
    f"eyJhbGciOiJIUzI1NiJ9.{S}.{S}",
    f"-----BEGIN RSA PRIVATE KEY-----\n{S}\n{S}\n-----END RSA PRIVATE KEY-----",
    f"Bearer {S}",
    f"basic {S}==",
    f"Authorization: Token {S}\n",
    f"-H 'Cookie: a=b; session={S}'",
    f"-H 'X-Notifly-Key: {S}'",
    f"postgresql://me:{S}@db/x",
    f"redis://:{S}@db",
    f"amqp://me:a@b{S}@host/",
    f"https://me:a/b+{S}@host/",
    f"https://{S}@example.com/repo",
    f"https://example.com/?a=1&token={S}&b=2",
    f"https://example.com/?key={S}",
    f"https://example.com/?X-Amz-Signature={S}",
    f"https://hooks.slack.com/services/T0/B0/{S}",
    f"https://discord.com/api/webhooks/1/{S}",
    f"https://example.com/heartbeat/ping/{S}",
    f"https://api.telegram.org/bot12:{S}/send",
    f"password={S}",
    f"PassWord = '{S} {S}'",
    f"\npassword: two {S}\n",
    f'{{"api_key": "{S}"}}',
    f'{{"api_key": "a\\"{S}"}}',
    json.dumps(json.dumps({"clientSecret": S})),
    repr({"token": S.encode()}),
    f'{{"secrets": ["a", "{S}"]}}',
    f"--token {S}",
    f"--db-password={S}",
    f"curl -u me:{S}",
    f"curl --user 'me:{S}'",
    f"mysql -h db -p{S}",
    f"sshpass -p {S}",
    f"FOO_SECRET={S}",
    f"export STRIPE_KEY={S}",
    f"PGPASSWORD={S}",
    f"<password>{S}</password>",
    f"CREATE USER a WITH PASSWORD '{S}'",
    f"my password is {S}",
    f"aws configure set aws_secret_access_key {S}",
    f"https://h/?next=%3Ftoken%3D{S}",
    f'os.environ["API_TOKEN"] = "{S}"',
]


def leaks(text):
    return any(S[i : i + 5] in text for i in range(len(S) - 4))


class Hostile:
    def refuse(self, *_):
        pytest.fail("the value's own code was run")

    __repr__ = __str__ = __iter__ = __len__ = __getattr__ = __bool__ = refuse


@pytest.mark.parametrize("form", FORMS)
def test_a_secret_is_hidden_wherever_the_cut_falls(form):
    text = f"before {form} after"
    whole = redact_text(text)
    assert whole.startswith("before ") and whole.endswith(" after") and REDACTED in whole
    for limit in range(len(text) + 2):
        shown = redact_text(text + " x" * 5000, limit)
        assert len(shown) <= limit and not leaks(shown), shown


@pytest.mark.parametrize("form", FORMS)
def test_redacting_twice_changes_nothing(form):
    once = redact_text(form)
    assert not leaks(once)
    assert redact_text(once) == once


@pytest.mark.parametrize("form", ["sk-{}", "x://me:{}@h", "https://{}@h", 'password="{}"', "eyJ{}.a.b", "Bearer {}"])
def test_a_secret_far_longer_than_the_limit_is_hidden(form):
    assert not leaks(redact_text(form.format(S * 1000), 100))


def test_an_aws_key_id_is_hidden():
    assert redact_text("id AKIA" + "A1" * 8) == f"id {REDACTED}"


@pytest.mark.parametrize(
    "text",
    [
        "max_tokens=100, next_page_token=abc123, sort_key=name, token_count: 7",
        "a basic understanding of bearer instruments",
        "task-management-system-for-everyone and risk-assessment-framework",
        "http://localhost:8080/users/me@example.com?q=1",
        "git@example.com:me/repo.git; git push -u origin main; mkdir -p a/b",
        "if password == other: pass",
        "the password is wrong",
        "blocked on socket 127.0.0.1:2525",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert redact_text(text) == text


@pytest.mark.parametrize(
    "unit", ["a", "token", "token=", 'token="\\', "://a:", "eyJ", "-u ", "--token ", "sk-", "\\", " "]
)
def test_no_input_makes_redaction_slow(unit):
    # Quadratic work on this much text would outlast the test's time limit many times over.
    assert len(redact_text("key:" + unit * 300_000, limit=3_000_000)) <= 3_000_000


def test_a_hundred_megabytes_are_cut_to_size():
    assert redact_text("x" * 100_000_000, secrets=[S]) == "x" * 1999 + "…"


def test_a_given_secret_is_hidden_as_it_is_commonly_escaped():
    secret = f'é "{S}"/\n'
    for form in (secret, repr(secret), json.dumps(secret), urllib.parse.quote_plus(secret), repr(secret.encode())):
        assert not leaks(redact_text(f"bad {form}", secrets=[secret]))


def test_a_very_short_secret_is_hidden_only_as_a_word():
    assert redact_text("pin 12 in 2012", secrets=["12", ""]) == f"pin {REDACTED} in 2012"


@given(st.text(st.characters(exclude_categories=())), st.integers(0, 50))
def test_any_text_comes_out_storable(text, limit):
    shown = redact_text(text + "\0\ud800", limit)
    assert len(shown) <= limit and b"\0" not in shown.encode()


@given(st.text(st.characters(exclude_categories=())))
def test_printable_text_cannot_steer_a_terminal(text):
    shown = printable(text + "\x1b[2J\r\n\x9b\u202e\u2028")
    assert shown.endswith(r"\x1b[2J\r\n\x9b\u202e\u2028")
    assert len(shown.encode().decode().splitlines()) == 1


@dataclasses.dataclass(slots=True)
class Login:
    user: str
    password: str
    hidden: str = dataclasses.field(default=S, repr=False)


class Model(pydantic.BaseModel):
    user: str
    password: str


class Struct(msgspec.Struct):
    user: str
    password: str


@dataclasses.dataclass
class Careful:
    password: str = dataclasses.field(repr=False)


@pytest.mark.parametrize("name", ["login", "password"])
@pytest.mark.parametrize("value", [pydantic.SecretStr(S), pydantic.SecretBytes(S.encode()), Careful(S)])
def test_a_secret_that_its_holder_does_not_show_is_hidden_where_an_error_quotes_it(name, value):
    copy, secrets = redact_arguments({name: value})
    assert S not in json.dumps(copy)
    assert describe_error(ValueError(f"rejected {S}"), secrets) == f"ValueError: rejected {REDACTED}"


@pytest.mark.parametrize("record", [dict, Login, Model, Struct, collections.namedtuple("Pair", "user password")])
def test_a_secret_field_is_found_at_any_depth(record):
    copy, secrets = redact_arguments({"a": [{"b": record(user="me", password=S)}]})
    assert copy == {"a": [{"b": {"user": "me", "password": REDACTED}}]}
    assert secrets == (S,)


@pytest.mark.parametrize(
    "arguments",
    [
        {"argv": ["tool", "--token", S]},
        {"argv": ("curl", "-u", f"me:{S}")},
        {"headers": [("Authorization", f"Bearer {S}")]},
        {"env": {"GITHUB_TOKEN": S.encode()}},
        {"dsn": f"postgresql://me:{S}@db"},
        {"note": f"use {S}", "apiKey": S},
        {"card": {"number": S}},
        {"card": S},
        {"argv": ["mysql", f"-p{S}"]},
        {"env": [{"name": "API_KEY", "value": S}]},
        {"filler": {str(n): "x" * 100 for n in range(200)} | {"token": S}},
        {**{f"a{n}": "x" * 100 for n in range(200)}, "token": S},
    ],
)
def test_a_secret_argument_reaches_neither_the_copy_nor_an_error_that_quotes_it(arguments):
    copy, secrets = redact_arguments(arguments, secret_args=("card",))
    assert not leaks(json.dumps(copy))
    assert describe_error(ValueError(f"bad {S}!"), secrets) == f"ValueError: bad {REDACTED}!"
    assert describe_value([S], secrets) == f'["{REDACTED}"]'


def test_ordinary_arguments_are_kept():
    arguments = {"max_tokens": 5, "key": "user:7", "auth": True, "token": None, "env": {"PWD": "/srv"}, "t": [0.5]}
    assert redact_arguments(arguments) == (arguments, ())
    assert redact_arguments({"n": 1, "to": "me"}) == ({"n": 1, "to": "me"}, ())


def test_the_shortcut_for_plain_arguments_lets_no_secret_by():
    assert redact_arguments({"password": 1234, "n": 1}) == ({"password": REDACTED, "n": 1}, ("1234",))
    assert redact_arguments({"q": "pwd=abc"}) == ({"q": f"pwd={REDACTED}"}, ())


def test_a_long_argument_leaves_room_for_the_next():
    copy, _ = redact_arguments({"body": "x" * 10**6, "to": "a@example.com"})
    assert copy["to"] == "a@example.com"


def test_awkward_values_are_described_without_running_their_code():
    cycle = []
    cycle.append(cycle)
    color = enum.Enum("Color", "red")
    sly = type("Sly", (Hostile, list), {})([1])
    values = [Hostile(), sly, cycle, b"ab", float("nan"), 10**5000, color.red, pathlib.PurePosixPath("/a"), {1: 2}]
    values.append(datetime.date(2020, 1, 2))
    expected = ["<Hostile>", [1], ["…"], "<2 bytes>", "nan", "<int>", "Color.red", "/a", {"1": 2}, "2020-01-02"]
    assert redact_arguments({"v": values}) == ({"v": expected}, ())
    assert json.loads(describe_value(values)) == expected
    assert describe_error(KeyError(Hostile())) == "KeyError: <Hostile>"


def test_huge_and_deep_arguments_give_a_small_copy():
    deep = wide = []
    for _ in range(10_000):
        deep, wide = [deep], [wide, wide]
    many = {f"{n}_token": f"secret-{n}" for n in range(10_000)}
    for value in (deep, wide, list(range(10**6)), many, "я" * 10**6, "\x01" * 10**6, {"k" * 10**6: 1}):
        copy, secrets = redact_arguments({"v": value, "password": deep})
        assert len(msgspec.json.encode(copy)) < 4500
        assert len(secrets) <= MAX_SECRETS
        assert len(describe_value(value)) <= 2000


leaves = st.none() | st.integers() | st.floats() | st.binary() | st.text(st.characters(exclude_categories=()))


@given(st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(leaves, inner), max_leaves=20))
def test_any_argument_gives_valid_json(value):
    copy, _ = redact_arguments({"v": value})
    assert list(copy) == ["v"]
    assert json.loads(json.dumps(copy, allow_nan=False, ensure_ascii=False).encode()) == copy


def test_an_error_is_told_with_its_causes_and_without_their_secrets():
    error = RuntimeError("no luck")
    error.__cause__ = ExceptionGroup("all", [OSError(2, "gone", f"https://h/?token={S}")])
    error.__cause__.__context__ = error
    assert describe_error(error) == (
        "RuntimeError: no luck; caused by ExceptionGroup: all (1 sub-exception); "
        f"caused by FileNotFoundError: [Errno 2] gone: https://h/?token={REDACTED}"
    )


def test_a_command_line_quoted_by_an_error_is_clean():
    assert not leaks(describe_error(subprocess.CalledProcessError(1, ["tool", "--token", S])))


def test_an_error_that_cannot_be_printed_still_has_its_name():
    broken = type("Broken", (Exception,), {"__str__": lambda self: 1 / 0})
    assert describe_error(broken()) == "Broken: <unreadable>"


@given(st.integers(4, len(S) - 1))
def test_a_secret_that_an_earlier_cut_has_split_is_hidden(kept):
    assert redact_text(f"in child (pay {S[:kept]}…), at a.py", secrets=[S]) == f"in child (pay {REDACTED}…), at a.py"


def test_a_quoted_password_with_spaces_is_hidden_whole():
    assert redact_text('curl -u "ann:two words" https://example.com') == 'curl -u "ann:[redacted]" https://example.com'
