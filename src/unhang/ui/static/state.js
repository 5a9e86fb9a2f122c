// Whether the page can be believed, and whether the journal takes writes. Both stay in view, and move nothing.

import { show } from "./dom.js";
import { dateAndTime } from "./format.js";

export function showOutOfDate(message) {
  showState("Out of date", message);
  document.body.classList.add("stale");
}

export function showJournalState({ unwritable, moved_at: movedAt }) {
  document.body.classList.remove("stale");
  if (unwritable) {
    showState("Not recording", `${unwritable} Until then, writes may be refused, and none can be resolved here.`);
  } else if (movedAt) {
    const loss = "Calls that are only in the old file are not shown, and block no repeat.";
    showState("Journal replaced", `The journal was found moved or deleted on ${dateAndTime(movedAt)}. ${loss}`);
  } else {
    showState("Live");
  }
}

function showState(word, trouble) {
  const [pulse, banner] = ["pulse", "trouble"].map((id) => document.getElementById(id));
  show(pulse, word);
  pulse.dataset.tone = trouble ? "failed" : "live";
  show(banner, trouble);
  banner.hidden = !trouble;
}
