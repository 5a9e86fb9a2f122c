"""No value of a query is stored."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from unhang.diagnosis.sql_text import gist, without_values


@pytest.mark.parametrize(
    ("statement", "bare", "short"),
    [
        ("UPDATE account SET n = 5.5e3\n WHERE id = $1", "UPDATE account SET n = ? WHERE id = $1", "UPDATE account"),
        ("insert into t2 values ('it''s', x'1F') -- pin 1", "insert into t2 values (?, ?)", "insert into t2"),
        (
            '/* me */ SELECT a, b FROM "My T" WHERE c = $q$x$q$',
            'SELECT a, b FROM "My T" WHERE c = ?',
            'SELECT … FROM "My T"',
        ),
        ("LOCK TABLE shop.account", "LOCK TABLE shop.account", "LOCK TABLE shop.account"),
        ("ALTER ROLE me PASSWORD 'cut sho", "ALTER ROLE me PASSWORD ?", "ALTER ROLE me PASSWORD ?"),
        ("SELECT 1 /* a /* b */ c */", "SELECT ?", "SELECT ?"),
        ("", "", "its query"),
    ],
)
def test_the_shape_stays(statement, bare, short):
    assert (without_values(statement), gist(bare)) == (bare, short)


QUOTINGS = [
    lambda text: "'" + text.replace("'", "''") + "'",
    lambda text: "E'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'",
    lambda text: f"$tag${text}$tag$",
    lambda text: "-- " + text.replace("\n", " ") + "\n",
]
values = st.lists(st.sampled_from(["ZZ", "'", "\\", '"', "$$", "--", "/*", "*/", "\n", " "])).map("".join)


@given(st.lists(st.tuples(st.sampled_from(QUOTINGS), values)), st.integers(0, 300))
def test_no_value_survives_wherever_the_server_cuts_the_text(parts, length):
    statement = "SELECT " + ", ".join(quote(text) for quote, text in parts)
    assert "Z" not in without_values(statement) + without_values(statement[:length])
