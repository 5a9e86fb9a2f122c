import copy
import datetime
import decimal
import enum
from dataclasses import dataclass, field

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unhang.core.identity import identify, identifying, without_context

scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary() | st.dates()
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text() | st.integers(), inner),
    max_leaves=8,
)


def identity(value, salt=b"salt"):
    return identify(salt, ("tool",), {"value": value}).digest


def reordered(value):
    if isinstance(value, dict):
        return {key: reordered(value[key]) for key in reversed(value)}
    return type(value)(map(reordered, value)) if isinstance(value, list | tuple) else value


def spelt_out(value):
    if isinstance(value, dict):
        return "dict", sorted((repr(key), spelt_out(item)) for key, item in value.items())
    return type(value).__name__, [*map(spelt_out, value)] if isinstance(value, list | tuple) else repr(value)


@given(values)
def test_the_order_of_keys_and_copying_change_nothing(value):
    assert identity(value) == identity(reordered(copy.deepcopy(value)))


@given(values, values)
def test_values_that_differ_have_different_identities(first, second):
    assert (identity(first) == identity(second)) == (spelt_out(first) == spelt_out(second))


@dataclass
class Hidden:
    secret: int = field(repr=False)


class Model(pydantic.BaseModel, extra="allow"):
    amount: int


class Colour(enum.Enum):
    RED = 1


def test_values_that_look_alike_are_told_apart():
    long = "x" * 10_000
    alike = [
        *(1, 1.0, True, "1", b"1", [1], (1,), {1}, {1: 1}, {"1": 1}, decimal.Decimal(1), Colour.RED, None, "None"),
        *(["a", "b"], ["a,b"], ["a', 'b"], long + "a", long + "b", [0] * 999 + [1], [0] * 999 + [True]),
        *(Hidden(1), Hidden(2), Model(amount=1), Model(amount=1, extra=2), {"amount": 1}),
        *(datetime.date(2030, 1, 1), "2030-01-01"),
    ]
    assert len({identity(value) for value in alike}) == len(alike)


def test_shared_parts_cannot_blow_up():
    value = ["leaf"]
    for _ in range(90):
        value = [value, value]
    assert identity(value) == identity(copy.deepcopy(value))


def test_an_object_with_no_encoding_counts_by_its_type():
    session = object()
    found = identify(b"", (), {"s": [session]})
    assert (found.digest, found.opaque) == (identify(b"", (), {"s": [object()]}).digest, (session,))


def test_the_salt_hides_the_arguments():
    assert identity("1234", b"one") != identity("1234", b"two")


def test_the_encoding_stays_as_journals_have_it():
    arguments = {"to": "é", "n": 3, "rest": {"b": [1.5, None, b"x"], "a": (True, "y" * 300)}}
    assert identify(b"salt", ("mail", "default", ""), arguments).digest == "03203ec248a41cf200e8c082df8d53b8"


@pytest.mark.parametrize("parameters", [None, frozenset({"to", "note"})])
def test_a_misspelt_identity_does_not_make_all_calls_the_same(parameters):
    arguments = {"to": "a", "note": "b"}
    assert identifying(arguments, ["too"], None, parameters) == arguments


def test_a_frameworks_context_is_left_out():
    from agents import RunContextWrapper

    assert without_context({"ctx": RunContextWrapper(None), "to": "a"}) == {"to": "a"}
