"""From outside they all look alike. Each must raise its own alert and no other."""

import signal
import socket

import pytest

from tests.support.journals import SHARED
from tests.support.waiting import eventually

HUNG_TOOL = """
    with guard.agent("hung"):
        for _ in range(3):
            guard.call("db_query", lambda: time.sleep(600), budget=2, effect="read")
"""
LOOPING = """
    with guard.agent("looping"):
        for _ in range(10):
            guard.call("read_file", lambda: open("missing.txt"), effect="read")
"""
STALLED = """
    with guard.agent("stalled", stall=3) as agent:
        agent.step("ask the model")
        sys.stdin.readline()
"""
HEALTHY = """
    import itertools, select
    with guard.agent("healthy", stall=20) as agent:
        for page in itertools.count():
            agent.step(f"page {page}")
            guard.call("search", lambda page: f"row {page}", {"page": page}, effect="read")
            if select.select([sys.stdin], [], [], 0.2)[0]:
                break
"""


@pytest.mark.parametrize("site", SHARED, indirect=True)
def test_each_kind_of_stuck_raises_its_own_alert_and_no_other(site):
    with socket.socket() as nobody_listens:
        nobody_listens.bind(("127.0.0.1", 0))
        config = f'[servers.crm]\nurl = "http://127.0.0.1:{nobody_listens.getsockname()[1]}/mcp"\n'
        (site.directory / "unhang.toml").write_text(config)
        frozen, killed, ends = site.agent("frozen"), site.agent("killed"), site.agent("ends normally")
        programs = [site.program(source) for source in (HUNG_TOOL, LOOPING, STALLED, HEALTHY)]
        watcher = site.watcher()
        site.finish(ends)
        frozen.send_signal(signal.SIGSTOP)
        killed.kill()

        eventually(lambda: len(site.receiver.received) >= 6, 90)
        for program in programs:
            site.finish(program)
        watcher.terminate()
        assert watcher.wait(60) == 0
        assert site.watch_once() == []

    assert sorted(request.title for request in site.receiver.received) == [
        "Agent frozen is frozen: its process is stopped",
        "Agent killed was killed",
        "Agent looping is in a loop",
        "Agent stalled has stalled in the model or the harness",
        "Server down: crm",
        "Tool db_query is hanging (3 timeouts)",
    ]
    kinds = sorted(alert["kind"] for alert in site.json("alerts"))
    assert kinds == ["frozen", "hanging_tool", "killed", "loop", "server_down", "stall"]
