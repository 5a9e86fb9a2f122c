"""The page must never lead a person to settle the wrong payment."""

from playwright.sync_api import expect

from tests.ui.browsers import PHONE, button, only_in_chromium
from tests.ui.served import lose_a_write

# Whether the text is on the screen whole, with nothing cutting it off.
IS_READABLE = """(row, text) => {
  const walker = document.createTreeWalker(row, NodeFilter.SHOW_TEXT), range = new Range();
  while (!walker.currentNode.data?.includes(text)) if (!walker.nextNode()) return false;
  const node = walker.currentNode, start = node.data.indexOf(text);
  range.setStart(node, start);
  range.setEnd(node, start + text.length);
  row.scrollIntoView({block: "center"});
  const inner = range.getBoundingClientRect();
  for (let box = node.parentElement; box !== document.body; box = box.parentElement) {
    const outer = box.getBoundingClientRect();
    if (outer.width && (inner.right > outer.right + 1 || inner.bottom > outer.bottom + 1)) return false;
  }
  return true;
}"""


def lose_payments(guard, *invoices):
    return [lose_a_write(guard, "pay", invoice=invoice, amount=250) for invoice in invoices]


def resolutions(guard):
    return {call.args["invoice"]: call.resolution for call in guard.calls() if call.resolution}


def middle_of_not_done(page, invoice):
    box = button(page.locator("#unresolved li", has_text=invoice), "Not done").bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_rows_hold_still_under_the_pointer_and_the_notice_names_the_call(visit, served, guard):
    *_, top = lose_payments(guard, "INV-1", "INV-2", "INV-3")
    page = visit(served)
    spot = middle_of_not_done(page, "INV-2")
    page.mouse.move(*spot)
    guard.resolve(top.id, done=True)
    expect(page).to_have_title("(2) unhang")
    lose_payments(guard, "INV-4")
    expect(page).to_have_title("(3) unhang")
    assert middle_of_not_done(page, "INV-2") == spot
    page.mouse.click(*spot)
    expect(page.get_by_role("status")).to_contain_text("pay (invoice INV-2, amount 250) is marked not done")
    assert resolutions(guard) == {"INV-3": "done", "INV-2": "not_done"}
    page.mouse.move(0, 0)
    expect(page.locator("#unresolved li")).to_contain_text(["INV-1", "INV-4"])
    expect(page.locator("#unresolved li")).to_have_count(2)


@only_in_chromium  # Firefox cannot be made a phone.
def test_on_a_touch_screen_rows_hold_still_until_they_are_cleared(visit, served, guard):
    _, top = lose_payments(guard, "INV-1", "INV-2")
    page = visit(served, viewport=PHONE, has_touch=True, is_mobile=True)
    spot = middle_of_not_done(page, "INV-1")
    guard.resolve(top.id, done=True)
    expect(page).to_have_title("(1) unhang")
    assert middle_of_not_done(page, "INV-1") == spot
    page.get_by_text("Clear the settled rows").tap()
    expect(page.locator("#unresolved li")).to_have_count(1)


def test_an_answer_can_be_undone_until_a_repeat_has_acted_on_it(visit, served, guard):
    [lost] = lose_payments(guard, "INV-1")
    page = visit(served)
    button(page, "Not done").click()
    button(page, "Undo").click()
    expect(page.get_by_role("status")).to_contain_text("is in doubt again")
    assert lose_payments(guard, "INV-1")[0].reason == "unsafe_repeat"

    page.locator("#unresolved a").click()
    button(page.get_by_role("dialog"), "Not done").click()
    expect(button(page, "Undo")).to_be_visible()
    assert guard.call("pay", lambda **_: "paid", {"invoice": "INV-1", "amount": 250}).value == "paid"
    button(page, "Undo").click()
    expect(page.get_by_role("status")).to_contain_text(f"{lost.id} can no longer be resolved: it was already repeated")


def test_the_focus_comes_back_to_a_row_that_was_settled_in_its_panel(visit, served, guard):
    lose_payments(guard, "INV-1", "INV-2", "INV-3")
    page = visit(served)
    links = page.locator("#unresolved a")
    expect(links).to_have_count(3)
    for key in ("j", "j", "Enter"):
        page.keyboard.press(key)
    button(page.get_by_role("dialog"), "Done").press("Enter")
    expect(button(page, "Undo")).to_be_visible()  # The title may change first, by a refresh.
    expect(page).to_have_title("(2) unhang")
    page.keyboard.press("Escape")
    expect(links.nth(1)).to_be_focused()
    page.keyboard.press("j")
    expect(links.nth(2)).to_be_focused()
    page.keyboard.press("n")
    expect(button(page, "Undo")).to_be_focused()


def test_what_differs_between_rows_can_be_read_at_any_width(visit, served, guard):
    shared = {f"detail_{number}": "Acme Industrial Holdings International GmbH" for number in range(9)}
    for invoice, amount in (("INV-7001", 1250), ("INV-7002", 1290)):
        lose_a_write(guard, "pay", **shared, memo=f"{'As agreed. ' * 30}{invoice}", amount=amount)
    page = visit(served)
    for size in (page.viewport_size, PHONE):
        page.set_viewport_size(size)
        for section in ("unresolved", "calls"):
            for text in ("INV-7002", "1290"):
                assert page.locator(f"#{section} li").first.evaluate(IS_READABLE, text), (size, section, text)
