"""In an install with no extras, each feature that needs one names the command that installs it."""

import subprocess
import tomllib

import pytest

from tests.support.tools import ROOT
from unhang.cli import COMMANDS

pytestmark = pytest.mark.timeout(400)

# Nothing listens there, and without the extra nothing tries.
POSTGRES = "postgresql://127.0.0.1:1/calls"
FRAMEWORKS = ("strands", "openai-agents", "langchain", "pydantic-ai", "adk")
IN_PYTHON = {
    "postgres": f"unhang.Guard(journal={POSTGRES!r})",
    "otel": "from unhang.telemetry import trace_calls; trace_calls(unhang.Guard())",
    "prometheus": "from unhang.telemetry import export_metrics; export_metrics(unhang.Guard())",
    **{name: f"import unhang.integrations.{name.replace('-', '_')}" for name in FRAMEWORKS},
}
ON_THE_COMMAND_LINE = [
    ("web", "ui"),
    ("web", "proxy --listen 0 -- cat"),
    ("otel", "proxy --otel -- cat"),
    ("postgres", f"calls --journal {POSTGRES}"),
    ("postgres", f"run --journal {POSTGRES} -- true"),
    ("postgres", f"watch --once --journal {POSTGRES}"),
]


def names_the_command(text, extra):
    return f'pip install ".[{extra}]"' in text


@pytest.mark.parametrize(("extra", "arguments"), ON_THE_COMMAND_LINE)
def test_a_command_says_so_without_a_traceback(account, bare, extra, arguments):
    done = account.run(bare / "unhang", *arguments.split(), check=False)
    assert (done.returncode, done.stdout, "Traceback" in done.stderr) == (2, "", False), done.stderr
    assert names_the_command(done.stderr.splitlines()[-1], extra), done.stderr


@pytest.mark.parametrize(("extra", "code"), IN_PYTHON.items(), ids=IN_PYTHON)
def test_the_error_in_python_says_so(account, bare, extra, code):
    done = account.run(bare / "python", "-c", f"import unhang; {code}", check=False)
    assert names_the_command(done.stderr.splitlines()[-1], extra), done.stderr


def test_an_apprise_channel_says_so(account, bare):
    config = account.home / "apprise.toml"
    config.write_text('[[alerts.channels]]\ntype = "apprise"\nurl = "json://127.0.0.1:1"\n')
    config.chmod(0o644)
    done = account.run(bare / "unhang", "alert", "test", "--config", config, check=False)
    assert (done.returncode, done.stderr, names_the_command(done.stdout, "apprise")) == (1, "", True)


def test_a_diagnosis_without_py_spy_says_so(account, bare):
    program = [bare / "python", "-c", "print(flush=True); input()"]
    with subprocess.Popen(program, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **account.popen_options()) as target:
        target.stdout.readline()
        done = account.run(bare / "unhang", "diagnose", str(target.pid), "--interval", "0.1")
        target.communicate(b"\n")
    assert names_the_command(done.stdout, "spy"), done.stdout


def test_every_command_has_its_help(account, bare):
    """Completion and `unhang --help` import every command, so none may need an extra for that."""
    listed = [line.split()[0] for line in account.run(bare / "unhang", "--help").stdout.splitlines() if line.strip()]
    assert set(COMMANDS) <= set(listed)


def test_every_extra_is_tried_here():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert set(extras) == {"all", "apprise", "spy", *IN_PYTHON, *dict(ON_THE_COMMAND_LINE)}
