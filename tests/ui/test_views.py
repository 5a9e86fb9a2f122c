import pytest
from msgspec.structs import replace

from tests.support import journals
from tests.support.waiting import eventually
from tests.ui.served import EARLIER, finished, lose_a_write
from unhang.agents.record import RunRecord, to_document
from unhang.alerts import Alert, outbox
from unhang.alerts.state import Documents
from unhang.core.status import Reason, Status
from unhang.journal import search, sql
from unhang.telemetry import state
from unhang.ui import plots, rows, runs, views
from unhang.ui.finding import Filters


@pytest.fixture(params=journals.SHARED)
def location(request):
    return journals.new_location(request, request.param)


def raise_alerts(journal, count):
    with journal.transaction("test") as store:
        for number in range(count):
            outbox.add(Documents(journal.now() + number, store, {}), [Alert("test", str(number), "")], [])


def test_filters_narrow_the_calls_and_never_hide_what_needs_a_person(guard, journal):
    with guard.agent("bot", run="ticket-1"):
        read = guard.call("read", lambda: 1)
    lost = lose_a_write(guard)

    def found(**filters):
        shown = views.overview(journal, Filters(**filters))
        assert shown["unresolved"]["count"] == 1
        return [call["id"] for call in shown["calls"]]

    assert found() == [lost.id, read.id]
    assert found(tool="read") == found(status=Status.OK) == found(find="ticket-1") == [read.id]
    assert found(find=lost.id[:8].upper()) == [lost.id]
    assert found(tool="read", status=Status.UNKNOWN) == []


def test_a_call_with_no_result_is_overdue_and_is_no_duration(journal):
    lost = finished(3, status=Status.UNKNOWN, reason=Reason.DEADLINE, elapsed=5.0, ended=EARLIER + 6, budget=5.0)
    journal.save([finished(1, elapsed=1.0), finished(2, elapsed=7.0, late=True), lost])
    [tool] = views.overview(journal, Filters())["tools"]
    assert (tool["median"], tool["budget"], tool["overdue"]) == (4.0, 5.0, 2)
    assert [point[1:] for point in tool["points"]] == [[1.0, "ok"], [7.0, "late"], [5.0, "unknown"]]


def test_every_list_is_cut_and_a_busy_tool_crowds_out_no_other(journal):
    lost = {"status": Status.UNKNOWN, "reason": Reason.CRASHED, "open": True, "identity": "x"}
    journal.save([finished(number, f"rare{number}") for number in range(plots.MOST_TOOLS + 5)])
    journal.save([finished(100 + number, "write", args={"text": "x" * 999}, **lost) for number in range(plots.LATEST)])
    shown = views.overview(journal, Filters())
    assert (shown["unresolved"]["count"], len(shown["unresolved"]["calls"])) == (plots.LATEST, views.MOST_LISTED)
    assert (len(shown["calls"]), shown["more_calls"]) == (views.MOST_LISTED, True)
    assert len(shown["calls"][0]["args"][0][1]) == rows.LONGEST_PREVIEW
    assert (len(shown["tools"]), len(shown["tools"][-1]["points"])) == (plots.MOST_TOOLS, plots.PLOTTED)


def test_only_the_latest_runs_and_alerts_and_the_first_arguments_are_shown(journal):
    now = journal.now()
    made = [
        RunRecord(id=f"r{n}", agent="bot", run=f"r{n}", run_key="k", owner="", started=n, beat=n) for n in range(35)
    ]
    journal.put([to_document(run, now + run.beat) for run in made])
    raise_alerts(journal, 35)
    journal.save([finished(1, args=dict.fromkeys("abcdefghij", 1))])
    shown = views.overview(journal, Filters())
    assert [run["id"] for run in shown["runs"]] == [f"r{n}" for n in range(34, 4, -1)]
    assert [alert["title"] for alert in shown["alerts"]] == [str(n) for n in range(34, 4, -1)]
    assert [name for name, _ in shown["calls"][0]["args"]] == list("abcdefgh")
    assert '"j"' in views.call_detail(journal, finished(1).id)["arguments"]


def test_only_the_latest_open_calls_unknown_calls_and_alerts_are_counted(journal, monkeypatch):
    for name, most in (("MOST_OPEN", 2), ("LATEST_UNKNOWN", 3), ("LATEST_ALERTS", 4)):
        monkeypatch.setattr(state, name, most)
    journal.save([finished(number, status=Status.RUNNING, open=True) for number in range(5)])
    journal.save([finished(number, status=Status.UNKNOWN, reason=Reason.DEADLINE) for number in range(5, 10)])
    raise_alerts(journal, 5)
    standing = state.read_state(journal)
    assert (len(standing.running), len(standing.abandoned), len(standing.alerts)) == (2, 3, 4)


def test_a_named_run_is_one_and_holds_its_sub_agents_calls_but_no_other_runs(guard, journal):
    made = []
    for tool in ("first", "second"):
        with guard.agent("bot", run="nightly") as agent:
            agent.step(f"the {tool} step")
            made.append(guard.call(tool, lambda: 1).id)
            with guard.agent("helper"):
                made.append(guard.call(tool, lambda: 2).id)
    with guard.agent("other", run="nightly"):
        guard.call("third", lambda: 3)

    def listed():
        return sorted(
            (run["agent"], run["entries"], run["state"]) for run in views.overview(journal, Filters())["runs"]
        )

    eventually(lambda: listed() == [("bot", 2, "finished"), ("helper", 2, "finished"), ("other", 1, "finished")])
    bot, helper = (views.run_detail(journal, views.call_detail(journal, each)["run_id"]) for each in made[:2])
    assert [call["id"] for call in bot["calls"]] == made
    assert [step["name"] for step in bot["steps"]] == ["the first step", "the second step"]
    assert [call["id"] for call in helper["calls"]] == made[1::2]


def test_words_are_found_only_where_a_person_sees_them_and_a_partial_search_says_so(journal, monkeypatch):
    lost = {"status": Status.UNKNOWN, "reason": Reason.CRASHED, "open": True, "identity": "x"}
    journal.save([finished(1, args={"note": "old"}, **lost), finished(2, args={"note": "old"})])
    journal.save([finished(3, args={"note": '5% "Müller"'}), finished(4, args={"note": "50 a_b!", "n": 1000})])

    def found(text):
        shown = views.overview(journal, Filters(find=text))
        return sorted(int(call["id"]) for call in shown["calls"]), shown["search_is_partial"]

    assert found("5%") == found('"müller"') == ([3], False)
    assert found("1000") == found("read A_B!") == ([4], False)
    assert found("owner") == found(str(EARLIER)) == found("read 51") == ([], False)  # They all started at EARLIER.
    assert found("old") == ([1, 2], False)
    monkeypatch.setattr(search, "LATEST_SEARCHED", 2)
    assert found("old") == ([1], True)


def test_a_refresh_reads_no_more_calls_for_ten_times_the_unresolved_writes(journal, monkeypatch):
    lost = {"status": Status.UNKNOWN, "reason": Reason.CRASHED, "open": True, "identity": "x"}
    decode, read, costs = sql.decode, [], []
    monkeypatch.setattr(sql, "decode", lambda body: read.append(body) or decode(body))
    for count in (500, 5000):
        journal.save([finished(number, **lost) for number in range(count)], timeout=60)
        read.clear()
        assert views.overview(journal, Filters())["unresolved"]["count"] == count
        costs.append(len(read))
    assert 0 < costs[0] == costs[1]


def test_a_long_run_shows_its_latest_calls_and_says_so(guard, journal):
    with guard.agent("bot", run="long"):
        call_id = guard.call("read", lambda: 1).id
    run_id = eventually(lambda: views.call_detail(journal, call_id)["run_id"])
    assert not views.run_detail(journal, run_id)["is_cut"]
    with journal.reading() as store:
        first = store.call(call_id)
    journal.save([replace(first, id=f"{number:016x}") for number in range(runs.MOST_IN_RUN)])
    run = views.run_detail(journal, run_id)
    assert (run["is_cut"], len(run["calls"]), run["calls"][0]["id"]) == (True, runs.MOST_IN_RUN, "0" * 16)


def test_only_the_run_that_loops_is_marked_whatever_it_is_called(guard, journal):
    with guard.agent("bot", run="ticket (7)"):
        for _ in range(7):
            guard.call("lookup", lambda: "not found", effect="read")
    with guard.agent("bot", run="ticket (7"):
        guard.call("lookup", lambda: "found", effect="read")
    guard.engine.flush(60)
    eventually(lambda: views.overview(journal, Filters())["alerts"])
    looping = {run["run"]: run["looping"] for run in views.overview(journal, Filters())["runs"]}
    assert looping == {"ticket (7)": True, "ticket (7": False}
