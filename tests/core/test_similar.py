import decimal
import json
from dataclasses import dataclass, field

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from unhang.core import similar
from unhang.core.redaction import redact_arguments

LONG = "a long letter " * 1000


def is_near(a, b, **options):
    """As admission asks it: the earlier call's arguments have been through the journal. The order must not matter."""
    a, b = (json.loads(json.dumps(redact_arguments(each)[0])) for each in (a, b))
    answer = similar.is_near(a, b, **options)
    assert similar.is_near(b, a, **options) == answer
    return answer


@dataclass
class Account:
    number: int = field(repr=False)


NEAR = [
    ({"n": 5}, {"n": 5.0}),
    ({"n": 5}, {"n": "5"}),
    ({"n": 19.9}, {"n": "19.90"}),
    ({"n": decimal.Decimal(5)}, {"n": "5"}),
    ({"n": 10**18}, {"n": 1e18}),
    ({"urgent": True}, {"urgent": "true"}),
    ({"ids": (1, 2)}, {"ids": [1, 2]}),
    ({"lines": [{"n": 5}]}, {"lines": [{"n": "5"}]}),
    ({"n": 5, "note": None}, {"n": 5}),
    ({"n": 5, "timeout": 10}, {"n": 5, "timeout": 60}),
    ({"n": 5, "timeout_ms": 10}, {"n": 5}),
    ({"n": 5, "readTimeout": "10s"}, {"n": 5.0, "readTimeout": "2 min"}),
    ({"n": 5}, {"n": 5, "options": {"timeout": 60}}),
    ({"self": object(), "n": 5, "body": LONG, "password": "x"}, {"self": [], "n": 5.0, "body": LONG, "password": "x"}),
]
OTHER = [
    ({"n": 5}, {"n": 6}),
    ({"n": 5}, {"n": 5.01}),
    ({"n": 5}, {"n": -5}),
    ({"n": 50}, {"n": "5"}),
    ({"n": 1}, {"n": True}),
    ({"n": 0}, {"n": None}),
    ({"n": 2**53}, {"n": 2**53 + 1}),
    ({"zip": "007"}, {"zip": 7}),
    ({"to": "ann", "n": 5}, {"to": "bob", "n": 5.0}),
    ({"to": ["ann"]}, {"to": ["ann", "bob"]}),
    ({"n": 5, "timeout": 10}, {"n": 6, "timeout": 60}),
    ({"n": 5}, {"n": 5, "force": True}),
    ({"n": 5}, {"n": 5, "options": {"force": True}}),
    ({"deadline": 3}, {"deadline": 4}),
    ({"on_timeout": "refund"}, {"on_timeout": "keep"}),
    # The records look the same, and the difference is in what they leave out.
    ({"password": "one"}, {"password": "two"}),
    ({"body": LONG + "one"}, {"body": LONG + "two"}),
    ({"file": b"one"}, {"file": b"two"}),
    ({"account": Account(1)}, {"account": Account(2)}),
]
REWORDED = [
    ("Hi Bob, the meeting is at 3pm", "Hello Bob, the meeting is at 3pm"),
    ("Your order 4711 has shipped.", "Order 4711 has now been shipped!"),
    ("Please pay invoice 12 of $40 by Friday", "Invoice 12 ($40) is due by Friday, please pay"),
    ("Fix Login Bug In Safari", "Fix the login bug in Safari"),
    ("The deploy is finished and all checks pass", "Deploy finished, all checks are passing"),
    ("We can't ship it", "We cannot ship it"),
    ("Lunch?", "lunch"),
]
OTHER_WORDS = [
    ("Your order 4711 has shipped", "Your order 4712 has shipped"),
    ("Hi Bob, the meeting is at 3pm", "Hi Ann, the meeting is at 3pm"),
    ("Bob owes us the rent for May", "Ann owes us the rent for May"),
    ("Send the report to ann@example.com", "Send the report to bob@example.com"),
    ("Refund three of the tickets", "Refund four of the tickets"),
    ("The meeting is today at noon", "The meeting is tomorrow at noon"),
    ("Move 5 from 10 to 20", "Move 5 from 20 to 10"),
    ("Ann pays Bob the rent", "Bob pays Ann the rent"),
    ("The loan is approved", "The loan is not approved"),
    ("the build is green again", "lunch is in the kitchen"),
    ("Saved as docs/a.md for review", "Saved as docs/b.md for review"),
    ("ann", "bob"),
    ("+", "-"),
]


@pytest.mark.parametrize("reworded", [False, True])
def test_a_spelling_or_a_timeout_makes_no_other_call_but_anything_else_does(reworded):
    assert [pair for pair in NEAR if not is_near(*pair, reworded=reworded)] == []
    assert [pair for pair in OTHER if is_near(*pair, reworded=reworded)] == []


@pytest.mark.parametrize(("a", "b"), REWORDED)
def test_a_rewording_is_near_only_on_request_and_to_the_same_recipient(a, b):
    assert is_near({"to": "ann", "text": a}, {"to": "ann", "text": b}, reworded=True)
    assert not is_near({"to": "ann", "text": a}, {"to": "ann", "text": b})
    assert not is_near({"to": "ann", "text": a}, {"to": "bob", "text": b}, reworded=True)


@pytest.mark.parametrize(("a", "b"), OTHER_WORDS)
def test_other_facts_are_no_rewording(a, b):
    assert not is_near({"text": a}, {"text": b}, reworded=True)


def test_a_command_is_no_prose():
    assert not is_near({"command": "git push origin main"}, {"command": "git push origin next"}, reworded=True)
    assert is_near({"command": "git push  origin\n"}, {"command": "git push origin"}, reworded=True)


amounts = st.integers(-(10**12), 10**12)
spellings = st.sampled_from([int, float, str, "{}.0".format, "{}.00".format, decimal.Decimal])
timeouts = st.fixed_dictionaries({}, optional={"timeout": st.none() | st.integers(0, 3600)})


@given(amounts, amounts | st.just(None), spellings, spellings, timeouts, timeouts, st.booleans())
def test_two_payments_are_near_just_when_their_amounts_are_equal(a, b, spell_a, spell_b, more_a, more_b, reworded):
    b = a if b is None else b
    assert is_near({"n": spell_a(a), **more_a}, {"n": spell_b(b), **more_b}, reworded=reworded) == (a == b)


@given(st.lists(st.text("abc DEF", min_size=1), min_size=3), amounts | st.emails(), amounts | st.emails())
def test_no_words_around_another_number_or_address_make_it_a_rewording(words, a, b):
    assume(
        str(a).lower() != str(b).lower()
        and all(str(each).replace("@", "").replace(".", "").isalnum() for each in (a, b))
    )
    assert not is_near(*({"text": f"{' '.join(words)} {each}"} for each in (a, b)), reworded=True)


anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["a", "timeout"]), inner),
    max_leaves=6,
)


@given(anything, anything, st.booleans())
def test_any_two_values_get_one_answer_whichever_comes_first(a, b, reworded):
    assert is_near({"a": a}, {"a": b}, reworded=reworded) in (True, False)
