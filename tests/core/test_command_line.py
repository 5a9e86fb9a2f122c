import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from unhang.core.command_line import LONGEST_LINE, commands_in

PUSH = ("git", "push", "origin", "main")


def words(line):
    return [command.words for command in commands_in(line)]


@pytest.mark.parametrize(
    "line",
    [
        "git push origin main",
        "git  'push' \"origin\" m\\ain # deploy",
        "git push \\\n origin main",
        "timeout -k 5 30s git push origin main",
        "sudo -u deploy env A=1 nice -n 5 git push origin main",
        "GIT_TRACE=1 git push origin main >log 2>&1",
        "git push >log origin main",
        "bash -lc 'git push origin main'",
        "sh <<EOF\ngit push origin main\nEOF",
        "(nohup git push origin main &)",
        "for n in 1 2; do git push origin main; done",
        "out=$(git push origin main)",
        ["timeout", "5", "sh", "-c", "git push origin main"],
    ],
)
def test_it_is_the_same_command_however_it_is_run(line):
    assert words(line) == [PUSH]


@pytest.mark.parametrize(
    "line",
    [
        "grep 'git push; curl' log",
        'echo "a | git push"',
        "cat > deploy.sh <<'EOF'\ngit push\n$(git push)\nEOF",
        "ls # ; git push",
        "command -v git push",
    ],
)
def test_text_is_no_command(line):
    [command] = commands_in(line)
    assert command.program != "git"


@pytest.mark.parametrize(
    ("line", "programs"),
    [
        ("a; b", "b"),
        ("a && b", "ab"),
        ("a || b", "b"),
        ("a | b", "b"),
        ("a && b; c && d >log # e", "cd"),
        ("a $(b)", "a"),
        ("a &", ""),
        ("a <<EOF && b\nEOF", "ab"),
        ("a <<EOF | b\nEOF", "b"),
        ("sh -c 'a; b' && c", "bc"),
    ],
)
def test_whose_exit_code_can_be_the_lines(line, programs):
    assert "".join(command.program for command in commands_in(line) if command.ends_line) == programs


@pytest.mark.parametrize(
    ("line", "stdin"),
    [
        ("psql <<< 'select 1'", "select 1"),
        ("cd x && psql <<EOF\nselect 1\nEOF", "select 1\n"),
        ("psql < a.sql", "<a.sql"),
    ],
)
def test_what_a_command_reads_is_kept(line, stdin):
    assert commands_in(line)[-1].stdin == stdin


def test_wrappers_variables_pipes_and_the_background_are_told():
    cat, curl = commands_in("cat x | A=1 timeout 5 /usr/bin/curl.exe -d @- &")
    assert (curl.program, curl.wrappers, curl.variables) == ("curl", ("timeout",), ("A=1",))
    assert (cat.is_piped, curl.is_piped, curl.in_background) == (False, True, True)


@pytest.mark.parametrize("line", ["a " * LONGEST_LINE, "a | " * 5000, "$(" * 5000 + ")" * 5000], ids=range(3))
def test_a_line_past_the_limits_has_no_commands(line):
    assert commands_in(line) == []


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1), max_size=5))
def test_quoted_words_come_back(arguments):
    assert words(shlex.join(["run", *arguments])) == [("run", *arguments)]


@given(
    st.lists(st.sampled_from([*"a;|&()<>'\"`$\\{}# \n\0\udc80", "<<E", "sh -c", "timeout", "if", "do"]), max_size=20)
)
def test_no_line_raises(pieces):
    assert all(command.words for command in commands_in("".join(pieces)))
