"""The page tells the truth while its journal or its server is in trouble, and recovers by itself."""

import os
import signal
import sqlite3
from contextlib import closing, contextmanager

from playwright.sync_api import expect

from tests.ui.browsers import button, only_in_chromium
from tests.ui.served import finished, lose_a_write, serving


@contextmanager
def locked(location):
    """Against writers only."""
    if location.startswith("postgres"):
        import psycopg

        connection, statement = psycopg.connect(location), "LOCK TABLE unhang.calls IN EXCLUSIVE MODE"
    else:
        connection, statement = sqlite3.connect(location), "BEGIN IMMEDIATE"
    with closing(connection):
        connection.execute(statement)
        yield


def test_a_locked_journal_is_said_to_be_so_in_view_and_only_while_it_is(visit, served, location, guard, journal):
    journal.save([finished(number) for number in range(100)])
    lose_a_write(guard)
    page = visit(served)
    expect(page.locator("#pulse")).to_have_text("Live")
    with locked(location):
        expect(page.locator("#pulse")).to_have_text("Not recording")
        button(page, "Done").click()
        page.locator("#calls li").last.scroll_into_view_if_needed()
        for box in (page.locator("#pulse").bounding_box(), page.get_by_role("alert").bounding_box()):
            assert 0 < box["y"] < page.viewport_size["height"]
        expect(page.get_by_role("alert")).to_contain_text("lock")
        expect(page.get_by_role("status")).to_contain_text("your answer was not confirmed")
    expect(page.locator("#pulse")).to_have_text("Live")
    assert "lock" not in page.locator("#messages").inner_text()
    button(page, "Try again").click()
    expect(page.get_by_role("status")).to_contain_text("is marked done")


@only_in_chromium  # Which has the SQLite journal.
def test_a_journal_that_was_moved_away_is_not_taken_for_an_empty_one(visit, served, location, guard):
    lose_a_write(guard)
    page = visit(served)
    expect(page).to_have_title("(1) unhang")
    os.rename(location, f"{location}.old")
    expect(page.locator("#pulse")).to_have_text("Journal replaced")
    expect(page.get_by_role("alert")).to_contain_text("block no repeat")


def test_the_open_page_and_a_bookmark_outlast_a_restart_in_the_first_browser_only(visit, served, location, guard):
    lose_a_write(guard)
    pages = []
    for _ in range(2):
        pages.append(visit(served))
        expect(pages[-1].locator("#pulse")).to_have_text("Live")
    ours, with_a_leaked_link = pages
    served.stop()
    expect(ours.locator("#pulse")).to_have_text("Out of date")
    with serving("ui", "--journal", location, "--listen", served.address):
        expect(ours.locator("#pulse")).to_have_text("Live")
        ours.reload()
        button(ours, "Done").click()
        expect(ours.get_by_role("status")).to_contain_text("is marked done")
        expect(with_a_leaked_link.get_by_role("alert")).to_contain_text("Open the link that")


@only_in_chromium  # Which can move the page's clock.
def test_after_a_pause_of_the_server_the_page_is_back_within_seconds(visit, served, guard):
    page = visit(served)
    page.clock.install(time=0)
    page.clock.pause_at(3600)
    page.reload()
    expect(page.locator("#pulse")).to_have_text("Live")
    served.process.send_signal(signal.SIGSTOP)
    page.clock.run_for(8000)
    expect(page.locator("#pulse")).to_have_text("Out of date")
    served.process.send_signal(signal.SIGCONT)
    expect(page.locator("#pulse")).to_have_text("Live")
    guard.call("later", lambda: 1)
    page.clock.run_for(5000)
    expect(page.locator("#calls")).to_contain_text("later")
