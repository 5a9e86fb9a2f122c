import math
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from unhang import ConfigError
from unhang.core.durations import LONGEST, format_duration, parse_duration


@pytest.mark.parametrize(
    ("written", "seconds"),
    [(5, 5), ("5", 5), ("500ms", 0.5), ("2 min", 120), ("1h30m", 5400), (" 1.5 S ", 1.5), (timedelta(days=1), 86400)],
)
def test_durations_are_read_as_people_write_them(written, seconds):
    assert parse_duration(written) == seconds


@pytest.mark.parametrize(
    "written", [0, -1, "-5s", math.nan, math.inf, 10**400, True, "", "5 parsecs", "1,5s", "off", []]
)
def test_what_is_not_a_length_of_time_is_refused(written):
    with pytest.raises(ConfigError):
        parse_duration(written)


@given(st.text() | st.text("0123456789. -mshd") | st.floats() | st.integers())
def test_any_input_gives_a_sane_length_or_a_clear_error(written):
    try:
        assert 0 < parse_duration(written) <= LONGEST
    except ConfigError as error:
        assert str(error).endswith(".")


@given(st.floats(0.001, LONGEST))
def test_what_we_print_can_be_read_back(seconds):
    assert parse_duration(format_duration(seconds)) == pytest.approx(seconds, rel=0.05)
