import pytest
from msgspec.structs import replace

from tests.support import journals
from tests.support.waiting import eventually
from tests.ui.served import finished, lose_a_write
from unhang.agents.record import RunRecord, to_document
from unhang.alerts import Alert, outbox
from unhang.alerts.state import Documents
from unhang.core.status import Reason, Status
from unhang.telemetry import state
from unhang.ui import views
from unhang.ui.views import Filters


@pytest.fixture(params=journals.SHARED)
def location(request):
    return journals.new_location(request, request.param)


@pytest.fixture
def journal(guard):
    guard.engine.journal.salt()
    return guard.engine.journal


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
    lost = finished(3, status=Status.UNKNOWN, reason=Reason.DEADLINE, elapsed=5.0, ended=1006.0, budget=5.0)
    journal.save([finished(1, elapsed=1.0), finished(2, elapsed=7.0, late=True), lost])
    [tool] = views.overview(journal, Filters())["tools"]
    assert (tool["median"], tool["budget"], tool["overdue"]) == (4.0, 5.0, 2)
    assert [point[1:] for point in tool["points"]] == [[1.0, "ok"], [7.0, "late"], [5.0, "unknown"]]


def test_every_list_is_cut_and_a_busy_tool_crowds_out_no_other(journal):
    lost = {"status": Status.UNKNOWN, "reason": Reason.CRASHED, "open": True, "identity": "x"}
    journal.save([finished(number, f"rare{number}") for number in range(views.MOST_TOOLS + 5)])
    journal.save([finished(100 + number, "write", args={"text": "x" * 999}, **lost) for number in range(views.LATEST)])
    shown = views.overview(journal, Filters())
    assert (shown["unresolved"]["count"], len(shown["unresolved"]["calls"])) == (views.LATEST, views.MOST_LISTED)
    assert (len(shown["calls"]), shown["more_calls"]) == (views.MOST_LISTED, True)
    assert len(shown["calls"][0]["args"][0][1]) == views.LONGEST_PREVIEW
    assert (len(shown["tools"]), len(shown["tools"][-1]["points"])) == (views.MOST_TOOLS, views.PLOTTED)


def test_only_the_latest_runs_and_alerts_and_the_first_arguments_are_shown(journal):
    now = journal.now()
    runs = [RunRecord(id=f"r{n}", agent="bot", run="r", run_key="k", owner="", started=n, beat=n) for n in range(35)]
    journal.put([to_document(run, now + run.beat) for run in runs])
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


def test_a_run_holds_only_its_own_calls_although_its_name_is_used_again(guard, journal):
    made = []
    for tool in ("first", "second"):
        with guard.agent("bot", run="nightly") as agent:
            agent.step(f"the {tool} step")
            made.append(guard.call(tool, lambda: 1))
    eventually(lambda: [run["state"] for run in views.overview(journal, Filters())["runs"]] == ["finished"] * 2)
    for outcome in made:
        run = views.run_detail(journal, views.call_detail(journal, outcome.id)["run_id"])
        assert [call["id"] for call in run["calls"]] == [outcome.id]
        assert [step["name"] for step in run["steps"]] == [f"the {outcome.tool} step"]


def test_a_long_run_shows_its_latest_calls_and_says_so(guard, journal):
    with guard.agent("bot", run="long"):
        call_id = guard.call("read", lambda: 1).id
    run_id = eventually(lambda: views.call_detail(journal, call_id)["run_id"])
    assert not views.run_detail(journal, run_id)["is_cut"]
    with journal.reading() as store:
        first = store.call(call_id)
    journal.save([replace(first, id=f"{number:016x}") for number in range(views.MOST_IN_RUN)])
    run = views.run_detail(journal, run_id)
    assert (run["is_cut"], len(run["calls"]), run["calls"][0]["id"]) == (True, views.MOST_IN_RUN, "0" * 16)
