"""The page in real browsers."""

import os
import re
import threading

from playwright.sync_api import expect

from tests.support import cli
from tests.support.hanging import SHORT, SilentServer
from tests.ui.browsers import PHONE, button, only_in_chromium, scrolls_sideways
from tests.ui.served import EARLIER, HOSTILE, finished, lose_a_write, serving, time_out
from unhang.agents.record import begin_run, to_document
from unhang.alerts import Alert
from unhang.config import ServerSettings
from unhang.core.diagnosis import Diagnosis, Verdict
from unhang.core.status import Reason, Status
from unhang.mcp.health import HealthWatch, Target
from unhang.system.owner import this_process


def test_an_empty_page_says_what_to_do_and_fills_by_itself(visit, served, guard, mailer):
    page = visit(served)
    expect(page.get_by_text("unhang demo --ui")).to_be_visible()
    threading.Thread(target=guard.call, args=("send_mail", mailer.send), kwargs={"budget": 90}).start()
    expect(page.locator("#running li")).to_contain_text("s of 90 s")
    expect(page.get_by_text("unhang demo --ui")).to_be_hidden()
    mailer.let_go.set()
    expect(page.locator("#running")).to_contain_text("No call is running")
    expect(page.locator("#calls .mark")).to_have_text("ok")

    served.stop()
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    expect(page.locator("#pulse")).to_have_text("Out of date")


def test_a_call_shows_what_was_cut_and_the_query_that_it_waited_for(visit, served, guard):
    diagnosis = Diagnosis(Verdict.BLOCKED, summary="blocked", query="UPDATE account SET note = ?")
    record = finished(1, cut="cancelled its query", cut_at=EARLIER + 2, diagnosis=diagnosis)
    guard.engine.journal.save([record])
    panel = visit(served, f"#call={record.id}").locator("#panel")
    expect(panel).to_contain_text("cancelled its query, at ")
    expect(panel).to_contain_text(diagnosis.query)


def test_done_and_not_done_decide_what_a_repeat_does(visit, served, guard):
    for to in ("ada", "bob"):
        lose_a_write(guard, to=to)
    page = visit(served)
    expect(page).to_have_title("(2) unhang")
    rows = page.locator("#unresolved li")
    button(rows.filter(has_text="bob"), "Done").dblclick(delay=150)  # Its second click must not settle the next row.
    expect(page).to_have_title("(1) unhang")
    assert lose_a_write(guard, to="bob").reason == "already_done"
    assert lose_a_write(guard, to="ada").reason == "unsafe_repeat"
    button(rows, "Not done").click()
    expect(page.get_by_role("status")).to_contain_text("send_mail (to ada) is marked not done")
    page.get_by_role("button", name="Dismiss").click()
    expect(page.locator("#unresolved")).to_contain_text("Nothing needs you")
    assert guard.call("send_mail", lambda **_: "sent", {"to": "ada"}).value == "sent"


def test_not_done_is_asked_twice_while_the_call_may_still_run(visit, served, location, guard, mailer):
    guard.call("send_mail", mailer.send, budget=SHORT * 3)
    page = visit(served)
    expect(page.locator("#running")).to_contain_text("caller left")
    button(page, "Not done").click()
    expect(page.get_by_role("status")).to_contain_text("may still be running")
    assert cli.json_lines("calls", "--journal", location)[0]["resolution"] is None
    button(page, "Not done, all the same").click()
    expect(page.locator("#calls")).to_contain_text("marked not done")


def test_a_refresh_keeps_focus_selection_an_open_panel_and_the_order_of_the_buttons(visit, served, guard):
    lose_a_write(guard, to="first", order=2**63 - 1)
    guard.engine.alerter.send(Alert("test", "Look here", "The details"))
    page = visit(served)
    page.locator("#alerts summary").click()
    button(page, "Done").focus()
    lose_a_write(guard, to="second")
    expect(page.locator("#unresolved .args")).to_have_text([f"to first order {2**63 - 1}", "to second"])
    expect(button(page, "Done").first).to_be_focused()
    expect(page.locator("#alerts .message")).to_be_visible()

    page.locator("#unresolved a").first.click()
    page.locator("dialog pre").first.select_text()
    guard.call("later", lambda: 1)
    expect(page.locator("#calls")).to_contain_text("later")
    expect(page.get_by_role("dialog")).to_be_visible()
    assert f'"order": {2**63 - 1}' in page.evaluate("getSelection().toString()")


def test_the_keyboard_alone_filters_opens_and_resolves(visit, served, guard):
    lost = lose_a_write(guard)
    guard.call("read", lambda: 1)
    page = visit(served)
    expect(page.locator("#calls li")).to_have_count(2)
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text(lost.id)
    page.keyboard.press("Escape")
    expect(page.locator("#unresolved a")).to_be_focused()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_contain_text("is marked done")
    expect(page.locator("#unresolved .left")).to_be_visible()
    expect(page.locator("#unresolved a")).to_be_focused()
    page.keyboard.press("j")
    expect(page.locator("#tools a").first).to_be_focused()
    page.keyboard.type(f"/{lost.id[:8]}")
    expect(page.locator("#calls a")).to_have_text(["send_mail"])


def test_filters_are_in_the_address_and_can_be_cleared(visit, served, guard):
    guard.call("read", lambda: 1)
    guard.call("divide", lambda: 1 / 0)
    page = visit(served)
    page.get_by_label("Status").select_option("failed")
    expect(page.locator("#calls a")).to_have_text(["divide"])
    page.locator("#tools").get_by_text("read", exact=True).click()
    page.reload()
    expect(page.get_by_label("Tool", exact=True)).to_have_value("read")
    page.get_by_text("Clear the filters").click()
    expect(page.locator("#calls a")).to_have_text(["divide", "read"])


def test_a_hang_shows_at_its_budget_with_its_samples_and_its_place_in_the_run(visit, served, guard):
    with SilentServer() as server, guard.agent("bot", run="ticket-7") as agent:
        agent.step("warm up")
        guard.call("query", lambda: 1, effect="read", budget=2)
        agent.step("ask")
        samples = guard.call("query", server.ask, effect="read", budget=2).diagnosis.samples
    page = visit(served)
    expect(page.locator('#tools circle[data-tone="unknown"]')).to_be_visible()
    quick, hung = (float(dot.get_attribute("cx")[:-1]) for dot in page.locator("#tools circle").all())
    budget = float(page.locator("#tools line.budget").get_attribute("x1")[:-1])
    assert quick < budget <= hung

    page.locator("#tools circle").last.click()
    expect(page.locator(".samples > li")).to_have_count(len(samples))  # A busy machine takes fewer than three.
    expect(page.locator(".samples > li").last).to_contain_text(f"socket 127.0.0.1:{server.address[1]}")
    page.get_by_role("dialog").get_by_role("link", name="ticket-7").click()
    expect(page.locator(".timeline .name")).to_have_text(["warm up", "query", "ask", "query"])
    page.go_back()
    expect(page.locator(".samples")).to_be_visible()


def test_the_time_of_a_call_that_crashed_is_not_made_up(visit, served, guard):
    crashed = finished(1, status=Status.UNKNOWN, reason=Reason.CRASHED, elapsed=None)
    guard.engine.journal.save([crashed])
    page = visit(served, f"#call={crashed.id}")
    expect(page.locator("dialog dd").nth(1)).to_have_text("Not known: its process died · no budget")


def test_markup_and_terminal_escapes_show_as_text_everywhere(visit, served, location, guard):
    output = f"\x1b[2J\x1b]0;title\x07\u202e{HOSTILE}"
    with guard.agent(HOSTILE, run=HOSTILE) as agent:
        agent.step(HOSTILE)
        said = guard.call(HOSTILE, lambda **_: output, {HOSTILE: output})
        lose_a_write(guard, HOSTILE, text="x" * 500)
    guard.engine.alerter.send(Alert("test", HOSTILE, output))
    missing = Target(HOSTILE, ServerSettings(("no-such-server",)))
    HealthWatch(guard.engine.journal, guard.engine.alerter.send).check([missing])

    page = visit(served, f"#call={said.id}")
    page.set_viewport_size({"width": 360, "height": 740})
    for section in ("unresolved", "tools", "filters", "calls", "runs", "alerts", "servers", "panel-title"):
        expect(page.locator(f"#{section}")).to_contain_text(HOSTILE)
    expect(page.get_by_role("dialog")).to_contain_text(rf"\x1b[2J\x1b]0;title\x07\u202e{HOSTILE}")
    assert not scrolls_sideways(page)
    page.get_by_role("dialog").get_by_role("link").click()
    expect(page.locator(".timeline .name")).to_have_text([HOSTILE] * 3)
    assert page.locator("img").count() == 1  # The logo.

    for command in (["calls"], ["show", said.id]):
        printed = cli.unhang(*command, "--journal", location).stdout
        assert HOSTILE in printed
        assert not set(printed) & {"\x1b", "\x07", "\u202e"}


@only_in_chromium  # Firefox cannot be told which colours to prefer.
def test_the_demo_fills_every_section_in_light_and_dark_and_on_a_phone(visit, private_home, tmp_path):
    with serving("demo", "--ui", env=os.environ | {"TMPDIR": str(tmp_path)}) as demo:
        page = visit(demo)
        for section in ("unresolved", "running", "tools", "calls", "runs", "alerts", "servers"):
            expect(page.locator(f"#{section} li").first).to_be_visible()
        assert "correct-horse" not in page.content()

        def brightness(scheme, colour):
            page.emulate_media(color_scheme=scheme)
            return int(re.search(r"\d+", page.evaluate(f"getComputedStyle(document.body).{colour}"))[0])

        assert brightness("light", "color") < 64 < 192 < brightness("light", "backgroundColor")
        assert brightness("dark", "backgroundColor") < 64 < 192 < brightness("dark", "color")
        for width in (320, 390, 740, 1100):
            page.set_viewport_size({"width": width, "height": 800})
            assert not scrolls_sideways(page)
            box = button(page, "Not done").first.bounding_box()
            assert box["x"] + box["width"] <= width
        assert demo.stop() == 0
    assert (os.listdir(tmp_path), os.listdir(private_home)) == ([], [])


def test_a_search_finds_arguments_tools_agents_and_what_an_alert_says(visit, served, guard):
    with guard.agent("billing-bot", run="march"):
        lost = lose_a_write(guard, "pay", invoice="INV-2041")
    guard.call("read", lambda **_: 1, {"invoice": "INV-2042"})
    message = f"Called by: agent billing-bot, run march, host here\nSee: unhang show {lost.id}"
    guard.engine.alerter.send(Alert("test", "Tool pay is hanging (3 timeouts)", message))
    page = visit(served)
    for text in ("inv-2041", "pay", "billing-bot", f"See: unhang show {lost.id}", "pay is hanging (3 timeouts)"):
        page.get_by_label("Search").fill("INV-2043")
        expect(page.locator("#calls")).to_contain_text("No call matches")
        page.get_by_label("Search").fill(text)
        expect(page.locator("#calls li a")).to_have_text(["pay"])

    page.locator("#alerts summary").click()
    page.locator("#alerts").get_by_role("link", name="march").click()
    expect(page.locator(".timeline .name")).to_have_text(["pay"])
    page.keyboard.press("Escape")
    page.locator("#alerts").get_by_role("link", name=lost.id).click()
    expect(page.get_by_role("dialog")).to_contain_text('"invoice": "INV-2041"')


def test_overdue_tools_get_advice_and_no_tool_or_name_is_left_out_in_silence(visit, served, journal):
    long = "mcp__company_internal_billing_server__create_"
    hung = {"status": Status.UNKNOWN, "reason": Reason.DEADLINE, "elapsed": 1.0, "ended": EARLIER + 100, "budget": 1.0}
    journal.save([finished(100 + n, f"rare{n}") for n in range(39)])
    journal.save([finished(200 + n, f"{long}invoice", elapsed=1.4, late=True, budget=1.0) for n in range(20)])
    journal.save(
        [*(finished(n, f"{long}refund", budget=1.0) for n in range(20)), finished(20, f"{long}refund", **hung)]
    )
    page = visit(served)
    expect(page.locator("#tools li", has_text="create_invoice")).to_contain_text("too tight: set 3 s")
    expect(page.locator("#tools li", has_text="create_refund")).to_contain_text("a longer budget would not help")
    expect(page.locator("#tools")).to_contain_text("And 1 more tool")
    expect(page.get_by_label("Tool", exact=True).locator("option")).to_have_count(1 + 41)
    for size in (page.viewport_size, PHONE):
        page.set_viewport_size(size)
        assert page.locator("a.name").evaluate_all("(all) => all.every((name) => name.scrollWidth <= name.clientWidth)")
        assert not scrolls_sideways(page)


def test_a_run_that_is_entered_again_and_again_is_one_looping_run_that_stays_in_reach(visit, served, guard, journal):
    for _ in range(7):
        with guard.agent("bot", run="ticket-9"):
            stuck = guard.call("lookup", lambda: "not found", effect="read")
    page = visit(served)
    expect(page.locator("#runs li")).to_have_text([re.compile("looping.*Entered 7 times")])

    now = journal.now()
    journal.put([to_document(begin_run("other", str(n), f"key{n}", this_process(), now), now) for n in range(520)])
    expect(page.locator("#runs")).not_to_contain_text("ticket-9")
    page.locator("#calls a").first.click()
    expect(page.get_by_role("dialog")).to_contain_text(stuck.id)
    page.get_by_role("dialog").get_by_role("link", name="ticket-9").click()
    expect(page.locator(".timeline .name")).to_have_text(["lookup"] * 7)
    expect(page.locator("dialog .subtitle")).to_contain_text("looping")


def test_it_shows_background_jobs_cuts_replays_observed_refusals_and_sessions(visit, served, guard, journal, mailer):
    guard.call("export", mailer.send, budget=SHORT * 3, background="30m")
    lost = guard.call("refund", time_out, call_id="task-1")
    replay = guard.call("refund", time_out, call_id="task-1")
    for _ in range(2):
        guard.call("notify", time_out, mode="observe")
    now = journal.now()
    cut = {"status": Status.UNKNOWN, "reason": Reason.DEADLINE, "ended": now, "cut_at": now}
    journal.save([finished(1, "fetch", cut="Its socket was shut down", **cut)])
    journal.put([to_document(begin_run("codex", "session-1", "key", this_process(), now), now)])

    page = visit(served, f"#call={replay.id}")
    expect(page.get_by_role("dialog")).to_contain_text(f"Replay of{lost.id}")
    page.get_by_role("dialog").get_by_role("link", name=lost.id).first.click()
    expect(page.get_by_role("dialog")).to_contain_text("A replay is a repeat")
    page.keyboard.press("Escape")
    expect(page.locator("#running .tag")).to_have_text("in the background")
    expect(page.locator("#runs li")).to_contain_text("session open")
    for kind, tag in (("would_refuse", "would be refused: unsafe repeat"), ("cut_at", "cut")):
        page.get_by_label("Kind").select_option(kind)
        expect(page.locator("#calls .about")).to_have_text([tag])
