"""A short, seeded run of each target in `targets`. For a long one, see `longer`."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.fuzz.targets import TARGETS

MARKS = [*(bytes([byte]) for byte in b"\"'\\{}[],:=.#/ \t\r\n\0\xff09-e"), b"\\u0000", b"\xef\xbb\xbf", b"null", b"inf"]


@st.composite
def mutations(draw, samples):
    data = draw(st.sampled_from(samples))
    for _ in range(draw(st.integers(0, 4))):
        start, source = (draw(st.integers(0, len(data))) for _ in range(2))
        copied = data[source : source + draw(st.integers(0, 40))]
        new = draw(st.sampled_from(MARKS) | st.binary(max_size=3) | st.just(copied))
        data = data[:start] + new + data[start + draw(st.integers(0, 3)) :]
    return data


@pytest.mark.parametrize("name", TARGETS)
@settings(max_examples=250)
@given(data=st.data())
def test_a_parser_keeps_its_promises_on_damaged_input(name, data):
    check, samples = TARGETS[name]
    check(data.draw(mutations(samples)))


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("duration", b".00000000005"),
        ("config_file", b'[journal]\nlocation = "~a\\u0000"'),
        ("config_file", b'[servers.a]\ncommand = ["a\\u0000"]'),
    ],
)
def test_what_once_broke_a_parser_does_not(name, data):
    TARGETS[name][0](data)
