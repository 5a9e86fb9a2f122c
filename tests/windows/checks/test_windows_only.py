import subprocess
from pathlib import Path

from programs import PERCENTS, PYTHON, unhang

from unhang.runners.windows.programs import batch_word


def test_a_crash_is_unknown_and_minus_one_is_a_failure(guard):
    crashed = guard.shell([*PYTHON, "import os; os._exit(0xC0000005 - 2**32)"])
    assert (crashed.status, crashed.reason, crashed.safe_to_retry) == ("unknown", "crashed", False)
    assert "0xC0000005" in crashed.for_model()
    assert guard.shell("exit -1").status == "failed"


def test_run_passes_on_a_code_that_needs_all_32_bits():
    assert unhang("run", "--budget", 120, "cmd", "/c", "exit", "-4058").returncode == 2**32 - 4058


def test_a_line_break_is_not_given_to_a_batch_file(guard, npx):
    outcome = guard.shell(["npx", "one\necho>injected"])
    assert (outcome.status, "line break" in outcome.for_model()) == ("failed", True)


def test_the_journal_is_where_a_packaged_host_and_a_terminal_both_see_it(guard):
    assert Path(".unhang/journal.db").exists()


def test_cmd_expands_no_percent_sign_of_ours():
    """Without a batch file, so that it can be checked under wine too."""
    line = " ".join(map(batch_word, [*PYTHON, "import sys; print(*sys.argv[1:])", *PERCENTS]))
    done = subprocess.run(f'cmd /d /e:on /s /c "{line}"', capture_output=True, text=True)
    assert done.stdout.split() == PERCENTS
