// Writes that may or may not have happened. A row that moved could slip another's button under the pointer, so while
// the list is in use a new row goes last, and one that has left keeps its place and its size.

import { answers } from "./answers.js";
import { h } from "./dom.js";
import { ago, words } from "./format.js";
import { args, callLink, heading, leftOut, mark, origin } from "./parts.js";

const MOST_ROWS = 1000;
let rows = new Map(); // Each call on the page by its id, in order, as it was when its row was last laid out.

export function unresolvedSection({ unresolved, now }, isInUse) {
  const listed = new Map(unresolved.calls.map((call) => [call.id, call]));
  if (!isInUse || rows.size > MOST_ROWS) {
    rows = new Map([...rows.keys()].filter((id) => listed.has(id)).map((id) => [id, listed.get(id)]));
  }
  rows = new Map([...rows, ...[...listed].filter(([id]) => !rows.has(id))]);
  if (!rows.size) return h("p.calm", mark("ok", "Nothing needs you.", "No write is in doubt."));
  const advice = "These writes gave no result, and may have happened. Check each, then say which.";
  const parting = unresolved.count > listed.size ? "No longer listed" : "No longer in doubt";
  return h(
    "div.needs",
    heading("Needs a person", String(unresolved.count), h("p.quiet", advice)),
    h("ul", [...rows].map(([id, call]) => row(call, listed.get(id), parting, now))),
    leftOut(unresolved),
    rows.size > listed.size && h("p.none", h("button", { "data-action": "tidy" }, "Clear the settled rows")),
  );
}

/** `current` is missing once the call has left the list. */
function row(call, current, parting, now) {
  const { why, reason } = current ?? call;
  return h(
    current ? "li.row" : "li.row.left",
    { "data-key": call.id },
    h("div.what", callLink(call), args(call)),
    h("div.why.quiet.clip", current?.abandoned && h("strong", "Still running, "), why ?? words(reason)),
    h("div.whence.quiet", h("span", ago(call.started, now)), h("span.clip", origin(call))),
    current ? answers(call) : h("div.answers.quiet", parting),
  );
}
