import os
import re

from tests.support import cli
from tests.support.receiver import Receiver


def test_the_demo_shows_every_scene_and_leaves_the_users_things_alone(tmp_path, private_home):
    (tmp_path / "unhang.toml").write_text("this is not a config")
    with Receiver() as own_channel:
        environment = os.environ | own_channel.env | {"UNHANG_JOURNAL": str(tmp_path / "own.db"), "COLUMNS": "100"}
        done = cli.unhang("demo", cwd=tmp_path, env=environment)
    assert (done.returncode, done.stderr) == (0, "")
    shown = " ".join(done.stdout.replace("│", " ").split())
    for text in ("unknown/deadline", "verdict", "ok, late", "mails sent 1", "still here", "db_query is hanging"):
        assert text in shown
    assert "pool empty outcome failed" in shown
    assert re.search(r"cut shut down its connection to \S+ outcome ok", shown)
    assert "correct-horse" not in shown
    assert (own_channel.attempts, os.listdir(tmp_path), os.listdir(private_home)) == ([], ["unhang.toml"], [])
