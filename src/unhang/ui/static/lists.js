// The plain lists: calls, runs, alerts and servers.

import { h } from "./dom.js";
import { ago, clock, dateAndTime, duration, plural } from "./format.js";
import { args, callLink, elapsed, heading, mark, status } from "./parts.js";
import { linkTo, linkToRun } from "./place.js";

const RUN_TONES = { running: "running", finished: "ok", failed: "failed", killed: "failed", silent: "unknown" };
const ALERT_TONES = { sent: "ok", waiting: "unknown", rejected: "failed", expired: "failed" };

export function callsList({ calls, more_calls: more, now }, isFiltered) {
  const clear = h("a", { href: linkTo({ tool: null, status: null, find: null }) }, "Clear the filters");
  if (!calls.length) return h("p.none", isFiltered ? ["No call matches. ", clear] : "No call has been made.");
  const row = (call) =>
    h(
      "li.row.call",
      { "data-key": call.id },
      h("time.quiet", { title: dateAndTime(call.started) }, clock(call.started, now)),
      callLink(call),
      args(call),
      status(call),
      h("span.figure", call.status === "refused" ? "–" : duration(elapsed(call, now))),
    );
  const rest = more && h("p.none", `These are the latest ${calls.length}. Filter to see others.`);
  return [h("ul.list", calls.map(row)), rest];
}

export const runState = (run) => mark(RUN_TONES[run.state] ?? "refused", run.state);

export function runsSection({ runs, now }) {
  const row = (run) =>
    h(
      "li.row.item",
      { "data-key": run.id },
      h("a.name.clip", { href: linkToRun(run.id) }, run.agent ?? "Run", " ", h("span.quiet", run.run)),
      runState(run),
      h("span.quiet.clip", run.step ?? `Began ${ago(run.started, now)}`),
      h("span.quiet", ago(run.ended ?? run.beat, now)),
    );
  return list("Runs", runs.map(row), ["Calls inside a ", h("code", "guard.agent(…)"), " block make a run."]);
}

export function alertsSection({ alerts, now }) {
  const delivery = ({ channel, state, detail }) => h("p.quiet", `${channel}: ${state}${detail ? `. ${detail}` : ""}`);
  const row = (alert) =>
    h(
      "li",
      { "data-key": alert.id },
      h(
        "details",
        h(
          "summary.row.item",
          h("span.name.clip", alert.title),
          mark(ALERT_TONES[alert.state] ?? "refused", alert.state),
          h("span.quiet.clip", alert.message.split("\n")[0]),
          h("span.quiet", ago(alert.created, now)),
        ),
        h(
          "div.message",
          h("p", alert.message),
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
      h("span.name.clip", server.name),
      state(server),
      h("span.quiet.wrap", server.problem ?? `Checked in ${duration(server.seconds)}`),
      h("span.quiet", ago(server.checked, now)),
    );
  return list("Servers", servers.map(row), [h("code", "unhang watch"), " checks the MCP servers in your config."]);
}

function list(title, rows, none) {
  return [heading(title), rows.length ? h("ul.list.short", rows) : h("p.none", none)];
}
