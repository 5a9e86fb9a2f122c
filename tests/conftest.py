"""Keeps every test offline and away from the user's own config and journal."""

import gc
import os

import pytest
from hypothesis import HealthCheck, settings

# Frameworks read these when they are imported.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    LANGSMITH_TRACING="false",
    NO_GCE_CHECK="true",
    CREWAI_DISABLE_TELEMETRY="true",
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    FASTMCP_CHECK_FOR_UPDATES="off",
    OTEL_SDK_DISABLED="true",
)

# These would lead `wrap` and `health --hosts` from a test's home to the developer's own hosts.
HOSTS_VARIABLES = ["CLAUDE_CONFIG_DIR", "CODEX_HOME", "COPILOT_HOME", "GEMINI_CLI_HOME", "OPENCODE_CONFIG"]

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


def pytest_collection_finish():
    """With five frameworks loaded, a full collection stops every thread for about as long as a short budget."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def private_home(tmp_path_factory, monkeypatch):
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("XDG_STATE_HOME", str(home / "state"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home / "config"))
    for name in ("UNHANG_CONFIG", "UNHANG_JOURNAL", "NOTIFLY_URL", "NOTIFLY_TOKEN", *HOSTS_VARIABLES):
        monkeypatch.delenv(name, raising=False)
    return home


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return fail_skips_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_skips_in_ci((yield))


def fail_skips_in_ci(report):
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"Nothing may be skipped in CI: {report.longrepr}"
    return report
