"""Against the real Prometheus and promtool."""

import json
import os
import re
import socket
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

import unhang
from tests.support.tools import ROOT, need
from tests.support.waiting import eventually
from tests.ui.served import HOSTILE, lose_a_write, serving

RULES = ROOT / "examples" / "prometheus-rules.yml"


def promtool(*arguments, text=None):
    command = [need("prometheus/usr/bin/promtool"), *arguments]
    done = subprocess.run(command, input=text, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stdout + done.stderr


@contextmanager
def prometheus(directory, target, token):
    """Gives a function that answers a query with `{tool: value}`."""
    job = {"job_name": "unhang", "authorization": {"credentials": token}, "static_configs": [{"targets": [target]}]}
    every = {"scrape_interval": "2s", "evaluation_interval": "1s"}
    config = directory / "prometheus.yml"
    config.write_text(json.dumps({"global": every, "rule_files": [str(RULES)], "scrape_configs": [job]}))
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"

    def query(expression):
        with suppress(httpx.HTTPError):  # It is still starting.
            response = httpx.get(f"http://{address}/api/v1/query", params={"query": expression}, trust_env=False)
            found = response.raise_for_status().json()["data"]["result"]
            return {series["metric"].get("tool"): float(series["value"][1]) for series in found}

    flags = [f"--config.file={config}", f"--storage.tsdb.path={directory / 'data'}", f"--web.listen-address={address}"]
    with subprocess.Popen([need("prometheus/usr/bin/prometheus"), *flags]) as server:
        try:
            yield query
        finally:
            server.kill()


def test_each_rule_fires_when_it_should_and_only_then():
    promtool("check", "rules", RULES)
    promtool("test", "rules", Path(__file__).with_name("rule-cases.yml"))


def test_prometheus_scrapes_the_whole_journal_and_the_rules_see_it(tmp_path):
    location, environment = tmp_path / "calls.db", os.environ | {"UNHANG_METRICS_TOKEN": "for-the-scraper"}
    with unhang.Guard(journal=location) as guard:
        guard.call("before", lambda: 1)
        with (
            serving("ui", "--journal", location, env=environment) as served,
            prometheus(tmp_path, served.address, "for-the-scraper") as query,
        ):
            lose_a_write(guard, HOSTILE)
            eventually(lambda: query("sum by (tool) (unhang_calls_total)") == {"before": 1, HOSTILE: 1}, 60)
            eventually(lambda: query('ALERTS{alertname="UnhangWriteUnresolved"}') == {HOSTILE: 1})
            assert query("unhang_call_duration_seconds_count") == {"before": 1, HOSTILE: 1}
            text = served.http.get("/metrics").text
    promtool("check", "metrics", text=text)
    served_names = set(re.findall(r"^# TYPE (\w+)", text, re.MULTILINE))
    assert set(re.findall(r"\bunhang_\w+", RULES.read_text())) <= served_names
    assert set(re.findall(r"`(unhang_\w+)`", (ROOT / "docs" / "telemetry.md").read_text())) == served_names
