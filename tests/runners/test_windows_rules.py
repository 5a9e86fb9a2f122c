"""The rules for Windows that need no Windows. tests/windows tries them on cmd.exe and the real C runtime."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from unhang.runners.windows.programs import batch_word, command_line, find
from unhang.system.directories import outside_app_data

words = st.text(st.sampled_from('ab \t"\\%&|<>^!()=,;é'), max_size=12)


def expand(line):
    """As cmd.exe reads a command line in which every name is defined: a % that begins no name stays."""
    return re.sub(r"%([^%]+)%", lambda name: "" if name[1] == "cd:~," else "EXPANDED", line)


def split_as_c_does(line):
    found, quoted = [""], False
    for slashes, quotes, other in re.findall(r'(\\*)("+)|(.)', line):
        if other == " " and not quoted:
            found.append("")
            continue
        escaped = len(slashes) % 2
        found[-1] += other + slashes[: len(slashes) // 2] + '"' * escaped
        left = len(quotes) - escaped
        while left:
            doubled = quoted and left > 1
            found[-1] += '"' * doubled
            left, quoted = left - 1 - doubled, quoted if doubled else not quoted
    return found


@given(st.lists(words, min_size=1, max_size=4))
def test_no_argument_reaches_cmd_as_syntax_and_each_arrives_unchanged(arguments):
    line = expand(" ".join(map(batch_word, arguments)))
    assert not re.search(r"[&|<>^()]", "".join(line.split('"')[::2]))
    assert split_as_c_does(line) == arguments


def test_a_line_break_is_refused_only_for_a_batch_file(tmp_path):
    with pytest.raises(ValueError, match="line break"):
        command_line(["NPX.CMD", "a\nb"], "", tmp_path)
    assert command_line(["node.exe", "a\nb"], "", tmp_path) == ["node.exe", "a\nb"]


def test_a_program_is_found_by_its_ending_and_last_of_all_in_the_working_directory(tmp_path):
    for name in ("bin/npx", "bin/npx.cmd", "bin/git.exe", "bin/python3.12.exe", "git.bat", "build.bat"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    expected = {"npx": "bin/npx.cmd", "bin/npx": "bin/npx.cmd", "git": "bin/git.exe", "build": "build.bat"}
    for name, file in (expected | {"python3.12": "bin/python3.12.exe"}).items():
        assert find(name, f'"{tmp_path}/bin"', tmp_path) == str(tmp_path / file)
    assert find("make", str(tmp_path / "bin"), tmp_path) is None


@pytest.mark.parametrize("old", ["Local/unhang", "Local/Packages/Claude_pzs8sxrjxfjjc/LocalCache/Local/unhang"])
def test_a_journal_stays_where_it_is_and_a_new_one_is_made_outside_app_data(tmp_path, old):
    def chosen_with(file):
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).touch()
        return outside_app_data(str(tmp_path / "Local/unhang"), str(tmp_path))

    assert chosen_with("Local/unhang/config.toml") == str(tmp_path / ".unhang")
    assert chosen_with(f"{old}/journal.db") == str(tmp_path / old)
    assert chosen_with(".unhang/journal.db") == str(tmp_path / ".unhang")
