import signal
import sqlite3
from contextlib import closing

import psutil
import pytest

from tests.support.cli import unhang
from tests.support.journals import SHARED
from tests.support.receiver import Receiver
from tests.support.waiting import eventually
from unhang.agents.record import list_runs
from unhang.journal import Query

on_every_journal = pytest.mark.parametrize("site", SHARED, indirect=True)


def stop(process):
    process.send_signal(signal.SIGSTOP)
    eventually(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)


def kill(process):
    process.kill()
    process.wait()


@on_every_journal
def test_a_kill_is_reported_once_across_restarts_and_so_is_the_comeback(site):
    victim = site.agent("bot")
    kill(victim)
    assert site.watch_once() == ["Agent bot was killed"]
    assert f"Process {victim.pid} " in site.receiver.received[0].message
    assert "agent bot, run ticket-42, step think" in site.receiver.received[0].message
    assert site.watch_once() == []
    site.finish(site.agent("bot"))
    assert site.watch_once() == ["Agent bot is running again"]
    assert site.watch_once() == []
    with site.journal.reading() as store:
        assert [run.end for run in list_runs(store)] == ["finished", "killed"]


def test_a_kill_in_a_call_outside_any_run_is_reported_although_someone_looked_first(site):
    victim = site.program('guard.call("send_mail", lambda: os.kill(os.getpid(), signal.SIGKILL))')
    victim.wait(60)
    [call] = site.json("calls")
    assert call["reason"] == "crashed"
    [title] = site.watch_once()
    assert title.startswith(f"Process {victim.pid} ")
    assert (
        f"send_mail. It may have been carried out. See: unhang show {call['id']}" in site.receiver.received[0].message
    )


@on_every_journal
def test_two_watchers_report_a_stop_and_its_end_once(site):
    victim = site.agent("bot")
    stop(victim)
    watchers = [site.watcher(), site.watcher()]
    assert "SIGSTOP" in site.receiver.wait(1, 60)[0].message
    victim.send_signal(signal.SIGCONT)
    site.receiver.wait(2, 60)
    site.finish(victim)
    for watcher in watchers:
        watcher.terminate()
    assert [watcher.wait(60) for watcher in watchers] == [0, 0]
    alerts = [(request.title, request.json["priority"]) for request in site.receiver.received]
    assert alerts == [("Agent bot is frozen: its process is stopped", 8), ("Agent bot is no longer frozen", 4)]


def test_a_tool_that_holds_the_gil_past_its_deadline_is_diagnosed_and_a_kill_is_news(site):
    victim = site.program("""
        with guard.agent("bot"):
            guard.call("native", lambda: ctypes.PyDLL(None).sleep(600), budget=3)
    """)
    [call] = eventually(site.running_calls, 60)
    eventually(lambda: site.journal.now() > call.deadline + 1)
    assert site.watch_once() == ["Agent bot is frozen"]
    message = site.receiver.received[0].message
    assert "Diagnosis: blocked" in message
    assert "In flight: native" in message
    kill(victim)
    assert site.watch_once() == ["Agent bot was killed"]


def test_a_process_that_stops_while_it_holds_the_journals_lock_is_reported_and_those_it_mutes_are_not(site):
    site.program("""
        with guard.agent("muted", stall=1) as agent:
            while True:
                agent.step("work")
                time.sleep(0.1)
    """)
    victim = site.agent("bot")
    eventually(lambda: len(site.live_runs()) == 2, 60)
    with closing(sqlite3.connect(site.journal.name, timeout=20)) as lock:
        lock.execute("BEGIN IMMEDIATE")  # In the victim's stead.
        stop(victim)
        eventually(lambda: any(run.reports_by < site.journal.now() for run in site.live_runs()))
        site.watcher()
        site.receiver.wait(1, 60)
    victim.send_signal(signal.SIGCONT)
    titles = [request.title for request in site.receiver.wait(2, 60)]
    assert titles == ["Agent bot is frozen: its process is stopped", "Agent bot is no longer frozen"]


ENDINGS = {
    "an exception": 'with guard.agent("bot"):\n    write_runs()\n    1 / 0',
    "os._exit after the block": """
        sys.modules["unhang.agents.run"].WAIT_FOR_END = 60  # The other programs may be holding the journal.
        with guard.agent("bot"):
            write_runs()
        os._exit(0)
    """,
    "a block never left": 'guard.agent("bot").__enter__()\nwrite_runs()',
    "a tool that still hangs": 'with guard.agent("bot"):\n    guard.call("t", lambda: time.sleep(600), budget=0.5)',
    "a daemon thread in a call": """
        began = threading.Event()
        def work():
            with guard.agent("bot"):
                guard.call("other", lambda: (began.set(), time.sleep(600)), budget=600)
        threading.Thread(target=work, daemon=True).start()
        began.wait()
        write_runs()
    """,
    "children of multiprocessing": """
        import asyncio, multiprocessing
        async def work():
            async with guard.agent("child") as agent:
                await asyncio.sleep(0.3)
        with guard.agent("bot") as agent:
            child = multiprocessing.get_context("fork").Process(target=lambda: asyncio.run(work()))
            child.start()
            child.join()
    """,
    "killed while a session idles": """
        guard.agent("session").step("work")
        write_runs()
        os.kill(os.getpid(), signal.SIGKILL)
    """,
}


def test_no_normal_way_to_end_raises_an_alert(site):
    site.journal.salt(60)
    for process in [site.program(source) for source in ENDINGS.values()]:
        process.wait(60)
    with site.journal.reading() as store:
        assert len(list_runs(store)) == len(ENDINGS) + 1
    assert site.watch_once() == []


def test_a_worker_that_its_own_caller_kills_raises_no_alert(site):
    program = site.program("""
        def tool():
            with guard.agent("helper"):
                guard.call("nested", lambda: time.sleep(600), budget=600)
        with guard.agent("bot") as agent:
            threading.Thread(target=lambda: (sys.stdin.readline(), agent.cancel())).start()
            guard.call("outer", tool, isolation="process", budget=600)
    """)

    def is_nested():
        with site.journal.reading() as store:
            return len(list_runs(store)) == len(store.calls(Query())) == 2

    eventually(is_nested, 60)
    site.finish(program)
    assert site.watch_once() == []
    assert {call["tool"]: call["reason"] for call in site.json("calls")} == {"outer": "cancelled", "nested": "crashed"}


def test_a_forked_child_that_leaves_the_block_does_not_end_its_parents_run(site):
    parent = site.program("""
        with guard.agent("bot") as agent:
            write_runs()
            if os.fork():
                os.wait()
                os.kill(os.getpid(), signal.SIGKILL)
    """)
    parent.wait(60)
    assert site.watch_once() == ["Agent bot was killed"]


def test_progress_pauses_and_a_budget_that_is_off_do_not_look_frozen(site):
    site.program("""
        def progress():
            while True:
                unhang.current().progress()
                time.sleep(0.05)
        def approve():
            with unhang.current().paused():
                time.sleep(600)
        for tool, budget in ((progress, 2), (approve, 2), (lambda: time.sleep(600), "off")):
            policy = {"budget": budget, "max_budget": "off"}
            threading.Thread(target=guard.call, args=(tool.__name__, tool), kwargs=policy).start()
    """)
    eventually(lambda: sum(site.journal.now() > call.started + 3 for call in site.running_calls()) == 3, 60)
    assert site.watch_once() == []


def test_with_no_channel_it_prints_each_alert_once_and_uses_up_nobody_elses(site):
    kill(site.agent("bot"))
    done = unhang("watch", "--once", "--journal", site.journal.name, cwd=site.directory)
    assert (done.stdout.count("Agent bot was killed"), done.stderr.count("killed")) == (1, 0)
    assert site.watch_once() == ["Agent bot was killed"]


def stuck_with_an_alert(site):
    site.receiver.reply = 500
    victim = site.program("""
        for _ in range(3):
            guard.call("search", lambda: time.sleep(600), budget=0.5, effect="read")
        time.sleep(600)
    """)
    eventually(lambda: any(each["attempts"] for alert in site.json("alerts") for each in alert["deliveries"]), 60)
    return victim


@on_every_journal
def test_it_delivers_what_a_dead_process_left_in_the_outbox(site):
    kill(stuck_with_an_alert(site))
    site.receiver.reply = 200
    site.watcher()
    assert site.receiver.wait(1, 60)[0].title.startswith("Tool search is hanging")


def test_what_a_dead_process_left_for_another_channel_goes_to_the_watchers_own_once(site):
    victim = stuck_with_an_alert(site)
    with Receiver() as other:
        site.receiver, site.env = other, site.env | other.env
        assert site.watch_once() == []
        kill(victim)
        assert site.watch_once() == ["Tool search is hanging (3 timeouts)"]
        assert site.watch_once() == []
    [alert] = site.json("alerts")
    assert [delivery["state"] for delivery in alert["deliveries"]] == ["waiting", "sent"]


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (["--interval", "soon"], "--interval is not a duration"),
        (["--interval", "1ms"], "--interval is too short"),
        (["--journal", "memory"], "No other process can write"),
        (["--once", "--journal", "notes.txt"], "notes.txt"),
    ],
)
def test_bad_input_gets_a_plain_error(site, arguments, problem):
    (site.directory / "notes.txt").write_text("This is no database.\n" * 100)
    done = unhang("watch", *arguments, env=site.env, cwd=site.directory)
    assert done.returncode == 2
    assert problem in done.stderr
    assert "Traceback" not in done.stderr
