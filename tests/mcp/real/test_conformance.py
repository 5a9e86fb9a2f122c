"""The official conformance suite passes through the proxy all that it passes directly."""

import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.mcp.http.running import listening
from tests.mcp.real.programs import everything_over_http, node, sdk_server_over_http

pytestmark = pytest.mark.timeout(400)


def run_suite(url, results, *options):
    """For each scenario, the status of each of its checks."""
    command = [*node("conformance"), "server", "--url", url, "-o", results, *options]
    subprocess.run(command, stdout=subprocess.DEVNULL, timeout=300)  # It exits with 1 on any failed check.
    return {
        re.sub(r"^server-|-\d{4}-\d\d-\d\dT.*", "", file.parent.name): json.loads(file.read_text())
        for file in results.glob("*/checks.json")
    }


def passed(scenarios):
    """The scenarios with no failure, and single checks, as most scenarios need a tool that the server lacks."""
    whole = {name for name, checks in scenarios.items() if all(check["status"] != "FAILURE" for check in checks)}
    return whole, {
        (name, check["id"]) for name in scenarios for check in scenarios[name] if check["status"] == "SUCCESS"
    }


@pytest.mark.parametrize(
    ("start_server", "options", "at_least"),
    [(everything_over_http, [], 11), (sdk_server_over_http, ["--requirements", "2026-07-28"], 20)],
    ids=["legacy", "stateless"],
)
def test_the_suite_passes_through_the_proxy_all_that_it_passes_directly(start_server, options, at_least, tmp_path):
    with start_server() as server, listening("--url", server.url) as proxy, ThreadPoolExecutor() as pool:
        runs = [pool.submit(run_suite, way.url, tmp_path / str(way.pid), *options) for way in (server, proxy)]
        direct, proxied = (run.result() for run in runs)
    (scenarios, checks), (scenarios_proxied, checks_proxied) = passed(direct), passed(proxied)
    print(f"directly {len(scenarios)} of {len(direct)} scenarios, through the proxy {len(scenarios_proxied)}")
    print(f"directly {len(checks)} checks, through the proxy {len(checks_proxied)}")
    assert len(scenarios) >= at_least
    assert scenarios - scenarios_proxied == set()
    assert checks - checks_proxied == set()
    assert "dns-rebinding-protection" in scenarios_proxied
