"""The official clients get the same answers from real servers through the proxy as they do directly."""

import json
import os
import subprocess
import sys

import pytest

from tests.mcp.http.running import listening
from tests.mcp.real.programs import HERE, SDK_SERVER, everything_over_http, node, sdk_server_over_http
from tests.support.cli import UNHANG, json_lines
from tests.support.tools import need

pytestmark = pytest.mark.timeout(400)

CLIENTS = {
    "python-1": lambda: [need("mcp1/bin/python"), HERE / "client.py"],
    "python-2": lambda: [sys.executable, HERE / "client.py"],
    "typescript": lambda: [need("node/bin/node"), HERE / "client.cjs"],
}
each_client = pytest.mark.parametrize("client", CLIENTS)

EVERYTHING_CALLS = [
    ("echo", {"message": "héllo\n😀"}),
    ("get-structured-content", {"location": "Chicago"}),
    ("get-tiny-image", {}),
    ("trigger-long-running-operation", {"duration": 0.2, "steps": 2}),
    ("trigger-sampling-request", {"prompt": "a"}),
    ("trigger-elicitation-request", {}),
]


def same_answers(client, calls, direct, *proxied):
    """Makes the calls, and one that fails, along each way to the server. Gives the answers that all agree on."""
    visits = [way | {"calls": [*calls, ("no-such-tool", {})]} for way in (direct, *proxied)]
    env = os.environ | {"NODE_PATH": need("node/node_modules")}
    done = subprocess.run(
        CLIENTS[client](), input=json.dumps(visits), capture_output=True, text=True, timeout=300, env=env
    )
    assert done.returncode == 0, done.stderr[-3000:]
    expected, *others = json.loads(done.stdout)
    for answers in others:
        assert answers == expected
    assert [bool(call.get("isError") or call.get("raised")) for call in expected["calls"]] == [False] * len(calls) + [
        True
    ]
    assert expected["tools"]["tools"]
    # They did go through the guard.
    assert {call["tool"] for call in json_lines("calls")} >= {name for name, _ in calls}
    return expected


def over_stdio(*command):
    return {"command": command}, {"command": [*UNHANG, "proxy", "--", *command]}


@each_client
def test_server_everything(client):
    answers = same_answers(client, EVERYTHING_CALLS, *over_stdio(*node("mcp-server-everything"), "stdio"))
    assert answers["progress"] == [1, 2]


@each_client
def test_server_filesystem(client, tmp_path):
    note = {"path": str(tmp_path / "note.txt")}
    calls = [
        ("write_file", note | {"content": "é" * 20_000}),
        ("read_text_file", note),
        ("list_directory", {"path": str(tmp_path)}),
    ]
    answers = same_answers(client, calls, *over_stdio(*node("mcp-server-filesystem"), str(tmp_path)))
    assert answers["calls"][1]["structuredContent"] == {"content": "é" * 20_000}


@each_client
def test_server_time(client):
    calls = [("convert_time", {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"})]
    answers = same_answers(client, calls, *over_stdio(need("mcp1/bin/mcp-server-time"), "--local-timezone", "UTC"))
    assert "T21:00:00" in answers["calls"][0]["content"][0]["text"]


@each_client
def test_server_git(client, tmp_path):
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run(["git", *author, "commit", "--quiet", "--allow-empty", "-m", "Start"], cwd=tmp_path, check=True)
    (tmp_path / "new.txt").touch()
    repository = {"repo_path": str(tmp_path)}
    calls = [("git_add", repository | {"files": ["new.txt"]}), ("git_status", repository), ("git_reset", repository)]
    answers = same_answers(client, calls, *over_stdio(need("mcp1/bin/mcp-server-git"), "--repository", str(tmp_path)))
    assert "new.txt" in answers["calls"][1]["content"][0]["text"]


@each_client
def test_server_everything_with_http_on_either_side(client):
    with everything_over_http() as server, listening("--", *node("mcp-server-everything"), "stdio") as proxy:
        to_url = {"command": [*UNHANG, "proxy", "--url", server.url]}
        same_answers(client, EVERYTHING_CALLS, {"url": server.url}, to_url, {"url": proxy.url})


def test_the_stateless_revision_over_each_transport():
    calls = [
        ("route", {"region": " zürich "}),
        ("test_tool_with_progress", {}),
        ("test_input_required_result_elicitation", {}),
    ]
    with sdk_server_over_http() as server, listening("--", *SDK_SERVER) as proxy:
        to_url = {"command": [*UNHANG, "proxy", "--url", server.url]}
        answers = same_answers("python-2", calls, *over_stdio(*SDK_SERVER), to_url, {"url": proxy.url})
    assert answers["handshake"][0] == "2026-07-28"
    assert answers["progress"] == [0, 50, 100]
