// Calls that are running now, each against its budget.

import { h, svg } from "./dom.js";
import { duration, percent } from "./format.js";
import { args, callLink, heading, leftOut, tags } from "./parts.js";

const NEARLY = 0.8; // Of the time allowed.
const QUICK = 1;

export function runningSection({ running, now }) {
  // Quick calls come and go between two refreshes. A row for each would keep the page below jumping.
  const lasting = running.calls.filter((call) => now - call.started >= QUICK);
  const quick = running.calls.length - lasting.length;
  const none = quick ? "None has taken a second yet." : "No call is running.";
  return [
    heading("Running now", running.count - quick, quick > 0 && h("p.quiet", `and ${quick} just started`)),
    lasting.length ? h("ul.list.short", lasting.map((call) => row(call, now))) : h("p.none", none),
    leftOut(running),
  ];
}

function row(call, now) {
  const spent = now - call.started;
  // Progress and pauses move a deadline, so the time allowed may be more than the budget.
  const allowed = call.abandoned || call.deadline === null ? call.budget : call.deadline - call.started;
  const share = call.abandoned ? 1 : allowed ? spent / allowed : 0;
  const limit = call.abandoned ? ", caller left" : allowed ? ` of ${duration(allowed)}` : ", no budget";
  return h(
    "li.row.flight",
    { "data-key": call.id, "data-tone": share >= NEARLY ? "unknown" : "running" },
    callLink(call),
    h("div.about", args(call), tags(call)),
    svg(
      "svg.meter",
      { "aria-hidden": "true" },
      svg("rect.track", { width: "100%", height: "100%", rx: 3 }),
      svg("rect.fill", { width: percent(share), height: "100%", rx: 3 }),
    ),
    h("span.figure", duration(spent), h("span.quiet", limit)),
  );
}
