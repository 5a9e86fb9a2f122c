import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from unhang.core.commands import is_safe

PATTERNS = ["pytest *", "git status", "make test-*", "sh -c *", "cd docs && make html"]


@pytest.mark.parametrize(
    "command",
    [
        "pytest",
        "  pytest   -x tests/\n",
        "pytest -k '(a or b) and not c' $ARGS",
        "pytest -q 2>&1",
        ["pytest", "-k", "it's"],
        "git status",
        "make test-unit",
        "cd docs && make html",
    ],
)
def test_a_command_that_a_pattern_covers_is_safe(command):
    assert is_safe(command, PATTERNS)


@pytest.mark.parametrize(
    "command",
    [
        "",
        "pytest-deploy now",
        "./pytest x",
        "git status --short",
        "make test-unit deploy",
        "X=1 pytest",
        "pytest 'open",
        "pytest x; deploy",
        "pytest x && deploy",
        "pytest x || deploy",
        "pytest x | deploy",
        "pytest x & deploy",
        "pytest x\ndeploy",
        "pytest # '\ndeploy # '",
        'pytest "$(deploy)"',
        "pytest `deploy`",
        "pytest ${x:=y}",
        "pytest <(deploy)",
        "pytest >> log",
        "pytest x; deploy 2>&1",
        "sh -c 'pytest; deploy'",
        ["sh", "-c", "pytest && deploy"],
        "cd docs && make html && deploy",
    ],
)
def test_anything_more_does_not_slip_through(command):
    assert not is_safe(command, PATTERNS)


@given(st.text(), st.sampled_from([";", "&&", "||", "|", "&", "\n", "$(", "`"]), st.text())
def test_no_quoting_hides_a_second_command(before, operator, after):
    assert not is_safe(f"pytest {before}{operator}deploy {after}", ["pytest *", "*"])


@given(st.lists(st.text(), max_size=4))
def test_a_list_is_judged_like_the_same_command_as_text(words):
    command = ["pytest", *words]
    assert is_safe(command, PATTERNS) == is_safe(shlex.join(command), PATTERNS)
