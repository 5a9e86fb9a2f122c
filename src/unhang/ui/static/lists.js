// The plain lists: calls, runs, alerts and servers.

import { h } from "./dom.js";
import { ago, clock, dateAndTime, duration, plural } from "./format.js";
import { args, callLink, heading, mark, status, tags, timeTaken } from "./parts.js";
import { linkTo, linkToRun } from "./place.js";

const RUN_TONES = { running: "running", finished: "ok", failed: "failed", killed: "failed", silent: "unknown" };
const ALERT_TONES = { sent: "ok", waiting: "unknown", rejected: "failed", expired: "failed" };

export function callsList({ calls, more_calls: more, search_is_partial: isPartial, now }, isFiltered) {
  const clear = h("a", { href: linkTo({ tool: null, status: null, find: null, having: null }) }, "Clear the filters");
  const partial = isPartial && h("p.none", "Of the older calls, words were looked for only in those still in doubt.");
  if (!calls.length) return [h("p.none", isFiltered ? ["No call matches. ", clear] : "No call has been made."), partial];
  const row = (call) =>
    h(
      "li.row.call",
      { "data-key": call.id },
      h("time.quiet", { title: dateAndTime(call.started) }, clock(call.started, now)),
      callLink(call),
      h("div.about", args(call), tags(call)),
      status(call),
      h("span.figure", call.status === "refused" ? "–" : timeTaken(call, now)),
    );
  const rest = more && h("p.none", `These are the latest ${calls.length}. Filter to see others.`);
  return [h("ul.list", calls.map(row)), rest || partial];
}

export function runState(run) {
  const state = run.session ? `session ${run.session}` : run.state;
  if (run.looping) return mark("unknown", "looping", state);
  return mark(run.session === "open" ? "running" : (RUN_TONES[run.state] ?? "refused"), state);
}

export function runsSection({ runs, now }) {
  const row = (run) =>
    h(
      "li.row.item",
      { "data-key": run.id },
      h("a.name.wrap", { href: linkToRun(run.id) }, run.agent ?? "Run", " ", h("span.quiet", run.run)),
      runState(run),
      h(
        "span.quiet.clip",
        run.entries > 1 && `Entered ${run.entries} times · `,
        run.step ?? `Began ${ago(run.started, now)}`,
      ),
      h("span.quiet", ago(run.ended ?? run.beat, now)),
    );
  return list("Runs", runs.map(row), ["Calls inside a ", h("code", "guard.agent(…)"), " block make a run."]);
}

export function alertsSection({ alerts, now }) {
  const delivery = ({ channel, state, detail }) => h("p.quiet", `${channel}: ${state}${detail ? `. ${detail}` : ""}`);
  const part = ([text, opens]) => (opens ? h("a", { href: linkTo({ call: null, run: null, ...opens }) }, text) : text);
  const row = (alert) =>
    h(
      "li",
      { "data-key": alert.id },
      h(
        "details",
        h(
          "summary.row.item",
          h("span.name.wrap", alert.title),
          mark(ALERT_TONES[alert.state] ?? "refused", alert.state),
          h("span.quiet.clip", alert.message.split("\n")[0]),
          h("span.quiet", ago(alert.created, now)),
        ),
        h(
          "div.message",
          h("p", alert.parts.map(part)),
          alert.deliveries.length ? alert.deliveries.map(delivery) : h("p.quiet", "No channel is set up."),
        ),
      ),
    );
  return list("Alerts", alerts.map(row), "None has been raised.");
}

export function serversSection({ servers, now }) {
  const state = ({ up, failures }) =>
    up ? (failures ? mark("unknown", plural(failures, "failure")) : mark("ok", "up")) : mark("failed", "down");
  const row = (server) =>
    h(
      "li.item",
      h("span.name.wrap", server.name),
      state(server),
      h("span.quiet.wrap", server.problem ?? `Checked in ${duration(server.seconds)}`),
      h("span.quiet", ago(server.checked, now)),
    );
  return list("Servers", servers.map(row), [h("code", "unhang watch"), " checks the MCP servers in your config."]);
}

function list(title, rows, none) {
  return [heading(title), rows.length ? h("ul.list.short", rows) : h("p.none", none)];
}
