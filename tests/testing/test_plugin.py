"""The kit as a user meets it: in a pytest run of their own, which must end even though their harness does not."""

import re
import subprocess
import sys
from xml.etree import ElementTree

import psutil

from tests.support.cli import python
from tests.support.tools import ROOT

pytest_plugins = ["pytester"]

ONLY_OUR_PLUGIN = ["--disable-plugin-autoload", "-p", "unhang"]

HARNESSES_THAT_HANG = """
import asyncio, threading, time
from concurrent.futures import ThreadPoolExecutor

from mcp import Client, StdioServerParameters

from unhang.testing import assert_cancel_reaches, assert_not_repeated, assert_returns, harness

harness.CLEAN_UP_SECONDS = 0.2  # Several of these never do clean up.

def test_plain(unhang_tool):
    def plain_harness():
        unhang_tool.write("a")
    assert_returns(plain_harness, within=0.5)

def test_async(unhang_tool):
    async def async_harness():
        await unhang_tool.awrite("a")
    assert_returns(async_harness, within=0.5)

def test_deaf_to_cancel():
    async def deaf_harness():
        while True:
            try:
                await asyncio.Event().wait()
            except asyncio.CancelledError:
                pass
    assert_returns(deaf_harness, within=0.5)

def test_blocked_loop():
    async def blocking_harness():
        time.sleep(3600)
    assert_returns(blocking_harness, within=0.5)

def test_loop_in_a_pool():
    async def awaited_in_the_pool():
        await asyncio.Event().wait()
    def pooled_harness():
        with ThreadPoolExecutor() as pool:
            pool.submit(asyncio.run, awaited_in_the_pool()).result()
    assert_returns(pooled_harness, within=0.5)

def test_guard_with_no_budget(unhang_guard, unhang_tool):
    def guarded_tool():
        unhang_tool.write()
    assert_returns(lambda: unhang_guard.call("write", guarded_tool, {}, budget="off"), within=0.5)

def test_mcp_cancel_that_does_nothing(unhang_stub):
    async def mcp_harness():
        async with Client(StdioServerParameters(command=unhang_stub.command, args=unhang_stub.args)) as client:
            await client.call_tool("silent")
    assert_cancel_reaches(lambda: asyncio.run(mcp_harness()), unhang_stub, cancel=lambda: None, within=0.5)

def test_cancel_that_leaves_a_thread(unhang_tool):
    async def harness():
        await asyncio.to_thread(unhang_tool.write)
    assert_cancel_reaches(harness, unhang_tool, within=2)

def test_cancel_that_hangs(unhang_tool):
    def hanging_cancel():
        threading.Event().wait()
    assert_cancel_reaches(unhang_tool.write, unhang_tool, cancel=hanging_cancel, within=0.5)

def test_passes_and_leaves_a_thread_stuck():
    async def harness():
        await asyncio.wait([asyncio.create_task(asyncio.to_thread(time.sleep, 3600))], timeout=0.05)
    assert_returns(harness)

def test_blind_retry(unhang_tool):
    async def harness():
        for _ in range(3):
            try:
                return await asyncio.wait_for(unhang_tool.awrite("pay"), 0.05)
            except TimeoutError:
                pass
    assert_not_repeated(harness, unhang_tool)
"""

EXPECTED = {
    "test_plain": ["within 0.5 s", "in plain_harness", 'unhang_tool.write("a")'],
    "test_async": ["within 0.5 s", "in async_harness", 'await unhang_tool.awrite("a")'],
    "test_deaf_to_cancel": ["in deaf_harness", "await asyncio.Event().wait()"],
    "test_blocked_loop": ["in blocking_harness", "time.sleep(3600)"],
    "test_loop_in_a_pool": ["in pooled_harness", "in awaited_in_the_pool"],
    "test_guard_with_no_budget": ["in guarded_tool"],
    "test_mcp_cancel_that_does_nothing": ["of the cancel", "in mcp_harness", "in call_tool"],
    "test_cancel_that_leaves_a_thread": ["the cancel did not reach the tool", "in write"],
    "test_cancel_that_hangs": ["in hanging_cancel"],
    "test_blind_retry": ['carried out 3 times: awrite {"text": "pay"}'],
}


def test_assertions_fail_say_where_it_was_stuck_and_let_pytest_end(pytester, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(pytester.path))
    pytester.makepyfile(HARNESSES_THAT_HANG)
    result = pytester.runpytest_subprocess(*ONLY_OUR_PLUGIN, "--junitxml=report.xml", timeout=100)

    result.assert_outcomes(failed=len(EXPECTED), passed=1)
    for case in ElementTree.parse(pytester.path / "report.xml").iterfind(".//testcase[failure]"):
        message = "\n".join(re.findall(r"(?m)^E +(.*)", case.find("failure").text))
        assert message.startswith("AssertionError")
        for words in EXPECTED[case.get("name")]:
            assert words in message
    commands = [" ".join(process.info["cmdline"] or ()) for process in psutil.process_iter(["cmdline"])]
    assert [command for command in commands if f"{pytester.path}/unhang-stub-" in command] == []


def test_the_plugin_loads_nothing_until_a_fixture_is_used():
    source = """
        import sys, pytest
        before = set(sys.modules)
        import unhang.testing.plugin
        print(*sorted(set(sys.modules) - before))
    """
    loaded = subprocess.run(python(source), capture_output=True, text=True, check=True).stdout.split()
    assert loaded == ["unhang", "unhang.testing", "unhang.testing.plugin"]


def test_the_kit_needs_no_pytest():
    source = "import sys; sys.modules['pytest'] = None; from unhang.testing import *"
    subprocess.run([sys.executable, "-c", source], check=True)


def test_the_examples_in_the_docs_pass(pytester):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "testing.md").read_text(), re.DOTALL)
    pytester.makepyfile(**{f"test_{number}": example for number, example in enumerate(examples)})
    pytester.runpytest_subprocess(*ONLY_OUR_PLUGIN, timeout=100).assert_outcomes(passed=1)
