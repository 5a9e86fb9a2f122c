"""Presses Tab in a real bash, set up by the line that the docs give."""

import os
import pty
import re
import select
import subprocess
import sys

import pytest

from tests.support.tools import ROOT, need

DONE = b"\x01echo '<\x05>'\n"  # Goes to each end of the line, so that bash prints it in place of running it.


@pytest.fixture
def complete(tmp_path):
    setup = re.search(r"`(eval .*?bash_source.*?)`", (ROOT / "docs" / "cli.md").read_text())[1]
    (tmp_path / "bashrc").write_text(f"{setup}\nPS1='ready$ '\n")
    (tmp_path / "settings.toml").touch()
    keyboard, terminal = pty.openpty()
    variables = {"PATH": f"{os.path.dirname(sys.executable)}:{os.defpath}", "TERM": "dumb", "HOME": str(tmp_path)}
    command = [need("bash"), "--rcfile", "bashrc", "-i"]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    bash = subprocess.Popen(command, cwd=tmp_path, env=os.environ | variables, start_new_session=True, **streams)

    def read_until(pattern):
        screen = b""
        while not (found := re.search(pattern, screen)):
            assert select.select([keyboard], [], [], 60)[0], screen
            screen += os.read(keyboard, 4096)
        return found

    def complete(typed):
        os.write(keyboard, typed.encode() + b"\t" + DONE)
        return read_until(rb"\n<(.*?) ?>\r\n.*ready\$ ")[1].decode()

    read_until(rb"ready\$ ")
    yield complete
    bash.kill()
    bash.wait()
    os.close(keyboard)
    os.close(terminal)


def test_tab_completes_commands_flags_choices_and_files(complete):
    assert complete("unhang dia") == "unhang diagnose"
    assert complete("unhang config ch") == "unhang config check"
    assert complete("unhang resolve 7f3a --not") == "unhang resolve 7f3a --not-done"
    assert complete("unhang calls --status un") == "unhang calls --status unknown"
    assert complete("unhang proxy --budget soon --li") == "unhang proxy --budget soon --listen"
    assert complete("unhang proxy --config sett") == "unhang proxy --config settings.toml"
