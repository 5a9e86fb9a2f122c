"""Real browsers. A test also fails on a script error, a broken policy or a request to another host."""

import re

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.hanging import LONG
from tests.support.tools import need

expect.set_options(timeout=LONG * 1000)
PHONE = {"width": 360, "height": 740}
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]

only_in_chromium = pytest.mark.parametrize("browser", ["chromium"], indirect=True)


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def browser(request):
    with sync_playwright() as playwright:
        if request.param == "chromium":
            yield playwright.chromium.launch(executable_path=need("chromium"), args=OFFLINE)
        else:
            yield playwright.firefox.launch(executable_path=need("firefox-esr"), channel="moz-firefox")


@pytest.fixture
def visit(browser):
    faults, contexts = [], []

    def visit(served, place="", **options):
        """In a browser that has never seen the page."""
        contexts.append(browser.new_context(**{"viewport": {"width": 1280, "height": 900}} | options))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog))
        page.on("console", lambda line: "Failed to load resource" in line.text or faults.append(line.text))
        page.on("request", lambda sent: sent.url.startswith(f"http://{served.address}/") or faults.append(sent.url))
        page.goto(served.link + place)
        return page

    yield visit
    for context in contexts:
        context.close()
    assert faults == []


def button(where, label):
    return where.get_by_role("button", name=re.compile(f"^{label}:"))


def scrolls_sideways(page):
    return page.evaluate("[document.documentElement, panel].some((box) => box.scrollWidth > box.clientWidth)")
