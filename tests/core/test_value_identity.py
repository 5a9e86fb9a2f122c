"""Values of other libraries count by value, and the last release's journals and processes still recognise them."""

import collections
import copy
import datetime
import functools
import pickle
import threading
import uuid
from collections.abc import Mapping
from types import MappingProxyType

import httpx
import multidict
import numpy as np
import pandas as pd
import pydantic
import pytest
import requests
import yarl
from hypothesis import given
from hypothesis import strategies as st

from unhang.core.identity import identify, key_text
from unhang.core.redaction import REDACTED, redact_arguments


def identity(value, name="value"):
    return identify(b"salt", ("tool",), {name: value})


class Money:
    def __init__(self, cents, bank=None):
        self._cents, self._bank = cents, bank

    def __eq__(self, other):
        return self._cents == other._cents

    @functools.cached_property
    def text(self):
        return f"${self._cents / 100}"


class OrderId:
    __slots__ = ("number",)

    def __init__(self, number):
        self.number = number

    def __eq__(self, other):
        return self.number == other.number


class Frozen(Mapping):
    def __init__(self, **entries):
        self._entries = entries

    def __getitem__(self, name):
        return self._entries[name]

    def __iter__(self):
        return iter(self._entries)

    def __len__(self):
        return len(self._entries)


class Day(datetime.date):
    pass


# Each makes a value from a number, and shows that number in the journal.
SHOWN = {
    "numpy integer": np.int64,
    "numpy float32": np.float32,
    "numpy date": lambda n: np.datetime64(f"2{n}-01-01"),
    "array": lambda n: np.array([[1, n]]),
    "array of texts": lambda n: np.array(["a", str(n)]),
    "array of objects": lambda n: np.array([{"n": n}, None]),
    "masked array": lambda n: np.ma.masked_array([n, 7], [False, True]),
    "timestamp": lambda n: pd.Timestamp(f"2{n}-01-01", tz="UTC"),
    "timedelta": lambda n: pd.Timedelta(days=n),
    "series": lambda n: pd.Series([1, n]),
    "series with gaps": lambda n: pd.Series([n, None], dtype="Int64"),
    "row": lambda n: pd.DataFrame({"order": [n], "to": ["ann"]}).iloc[0],
    "index": lambda n: pd.Index([1, n]),
    "frame": lambda n: pd.DataFrame({"order": [n, 7], "to": ["ann", None], "at": pd.to_datetime(["2030", None])}),
    "column names": lambda n: pd.DataFrame({f"c{n}": [1]}),
    "httpx URL": lambda n: httpx.URL(f"http://127.0.0.1/orders/{n}"),
    "yarl URL": lambda n: yarl.URL(f"http://127.0.0.1/orders/{n}"),
    "pydantic URL": lambda n: pydantic.HttpUrl(f"http://127.0.0.1/orders/{n}"),
    "pydantic DSN": lambda n: pydantic.PostgresDsn(f"postgres://127.0.0.1/db{n}"),
    "UserDict": lambda n: collections.UserDict(order=n),
    "ChainMap": lambda n: collections.ChainMap({"order": n}, {"to": "ann"}),
    "own mapping": lambda n: Frozen(order=n),
    "headers": lambda n: httpx.Headers({"order": str(n)}),
    "requests headers": lambda n: requests.structures.CaseInsensitiveDict(order=n),
    "query with one name twice": lambda n: httpx.QueryParams([("order", 1), ("order", n)]),
    "multidict": lambda n: multidict.MultiDict([("order", 1), ("order", n)]),
    "subclass of date": lambda n: Day(2000 + n, 1, 1),
    "inside a dict": lambda n: {"orders": [np.int64(n)]},
}
UNSHOWN = {
    "own value class": Money,
    "with slots": OrderId,
    "secret": lambda n: pydantic.SecretStr(str(n)),
    "far into an array": lambda n: np.array([0] * 100_000 + [n]),
    "far into a frame": lambda n: pd.DataFrame({"order": [0] * 100_000 + [n]}),
    "a frame's index": lambda n: pd.DataFrame({"order": [1]}, index=[n]),
}


@pytest.mark.parametrize("make", (SHOWN | UNSHOWN).values(), ids=SHOWN | UNSHOWN)
def test_a_value_counts_by_its_value_under_the_digest_that_the_last_release_looks_up(make):
    first, again, other = identity(make(101)), identity(make(101)), identity(make(102))
    assert first == again and first.exact != other.exact
    assert first.digest == other.digest
    assert (first.opaque, first.is_comparable, first.former) == ((), True, None)


@pytest.mark.parametrize("make", SHOWN.values(), ids=SHOWN)
def test_a_value_shows_in_the_journal(make):
    assert "101" in str(redact_arguments({"value": make(101)})[0])


def test_the_digests_are_those_that_release_0_1_0_made():
    class Order(pydantic.BaseModel):
        amount: int
        currency: str = "EUR"
        id: str = pydantic.Field(default_factory=lambda: "fresh")

    Order.__qualname__ = "Order"
    assert (
        identity([np.int64(101), httpx.URL("http://127.0.0.1/"), Money(5)]).digest == "cca3ab97656384330d079c8b7c946e3a"
    )
    assert identity(Order(amount=5, id="given")).digest == "36145831448a3d94b75e4c2571704dab"
    assert identity(Order(amount=5)).former == "7f5c79f7bcf9a238ba4e06a5c77db491"


@given(st.lists(st.integers(-(2**63), 2**63 - 1), max_size=4), st.lists(st.integers(-3, 3), max_size=4))
def test_arrays_and_frames_are_the_same_just_when_their_items_are(a, b):
    for make in (np.array, pd.Series, lambda items: pd.DataFrame({"n": items})):
        assert identity(make(a)) == identity(pickle.loads(pickle.dumps(make(a))))
        assert (identity(make(a)) == identity(make(b))) == (a == b)


def test_what_a_value_has_cached_changes_nothing():
    money, url, headers = Money(5), yarl.URL("http://127.0.0.1/a"), httpx.Headers({"a": "b"})
    before = identity([money, url, headers])
    assert money.text and url.path and headers.encoding
    assert identity([money, url, headers]) == before


def test_only_self_may_be_beyond_comparing_if_a_key_is_to_be_inherited():
    session, holder = object(), Money(5, bank=threading.Lock())
    assert identity(session, "self").is_comparable and identity(session, "self").opaque == (session,)
    for value in (session, holder, Frozen(a=session), np.array([session]), Money(5).__eq__):
        assert not identity(value).is_comparable
    assert identity([holder]).opaque[0] is holder
    assert not identify(b"", (), {"self": session, "other": session}).is_comparable


def test_a_view_of_a_database_is_never_read():
    class View(Frozen):
        def __init__(self):
            self.connection, self.cache = threading.Lock(), {}

        def __iter__(self):
            read.append(self)
            return iter(())

    read = []
    assert not identity(View()).is_comparable
    assert redact_arguments({"rows": View()})[0] == {"rows": "<View>"} and not read


@pytest.mark.parametrize(
    "value",
    [
        httpx.URL("http://ann:zebra771zebra@127.0.0.1/"),
        httpx.Headers({"Authorization": "Bearer zebra771zebra"}),
        MappingProxyType({"password": "zebra771zebra"}),
        pd.DataFrame({"password": ["zebra771zebra"]}),
        pd.DataFrame({"password": ["zebra771zebra"]}).iloc[0],
        pydantic.SecretStr("zebra771zebra"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_secret_in_a_value_is_hidden_there_and_wherever_it_is_quoted(value):
    shown, _ = redact_arguments({"value": value, "note": "it is zebra771zebra"})
    assert "zebra771" not in str(shown) and REDACTED in shown["note"]


def test_a_big_frame_shows_only_its_start():
    assert len(str(redact_arguments({"rows": pd.DataFrame(np.ones((2000, 2000)))})[0])) < 8000


def test_keys_that_are_values_are_told_apart():
    assert None is not key_text(np.int64(101)) == key_text(np.int64(101)) != key_text(np.int64(102))


class Line(pydantic.BaseModel):
    item: str = "tea"
    id: uuid.UUID = pydantic.Field(default_factory=uuid.uuid4)


class Order(pydantic.BaseModel):
    amount: int
    currency: str = "EUR"
    made: datetime.datetime = pydantic.Field(default_factory=datetime.datetime.now)
    line: Line = pydantic.Field(default_factory=Line)
    tags: list[str] = pydantic.Field(default_factory=list)

    @functools.cached_property
    def total(self):
        return self.amount


def test_what_pydantic_fills_in_makes_no_new_call():
    read = Order(amount=5)
    assert read.total
    same = [Order(amount=5), Order(amount=5), Order(amount=5, currency="EUR", tags=[]), copy.deepcopy(read), read]
    assert len({identity(order).digest for order in same}) == 1


def test_what_the_caller_gave_or_changed_counts():
    tagged, other_item, assigned = Order(amount=5), Order(amount=5), Order(amount=5)
    tagged.tags.append("gift")
    other_item.line.item = "milk"
    assigned.line.id = uuid.uuid4()
    given = [Order(amount=5, line=Line(id=uuid.uuid4())) for _ in range(2)]
    orders = [Order(amount=5), Order(amount=6), Order(amount=5, currency="USD"), tagged, other_item, assigned, *given]
    assert len({identity(order).digest for order in orders}) == len(orders)
