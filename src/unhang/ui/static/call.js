// All that is known about one call.

import { answers } from "./answers.js";
import { h } from "./dom.js";
import { dateAndTime, duration, words } from "./format.js";
import { facts, origin, status, tags, timeTaken } from "./parts.js";
import { linkToCall, linkToRun } from "./place.js";

const INNERMOST_FRAMES = 5;
const GUARDS_OWN = /unhang[\\/](guard|runners)[\\/]/;

export function callPanel(call) {
  const budget = call.budget === null ? "no budget" : `budget ${duration(call.budget)}`;
  const taken = timeTaken(call, call.now);
  return h(
    "article",
    { "data-key": call.id },
    h("h2", { id: "panel-title" }, call.tool),
    h("p.subtitle", status(call), tags(call), h("code.quiet", call.id)),
    call.resolvable && h("div.needs.question", h("p", question(call)), answers(call)),
    facts([
      ["Started", dateAndTime(call.started)],
      ["Elapsed", [taken === "?" ? "Not known: its process died" : taken, h("span.quiet", ` · ${budget}`)]],
      ["Effect", call.effect],
      ["Cut", call.cut_at ? `${call.cut}, at ${dateAndTime(call.cut_at)}` : call.cut],
      ["Run", call.run_id ? h("a", { href: linkToRun(call.run_id) }, origin(call)) : origin(call)],
      [call.is_replay ? "Replay of" : "Repeat of", call.repeat_of && idLink(call.repeat_of)],
      ["Replays", call.replays_go_to && replays(call)],
      ["Observed", call.would_refuse && 'It ran only because its tool has mode = "observe".'],
      ["Scope", call.scope !== "default" && call.scope],
      ["Host", call.host],
    ]),
    block("Arguments", call.args.length > 0 && call.arguments),
    block("Result", call.result),
    block(call.status === "failed" ? "Error" : "Detail", call.error),
    call.diagnosis && diagnosis(call.diagnosis),
  );
}

const idLink = (id) => h("a", { href: linkToCall(id) }, h("code", id));

function replays(call) {
  if (call.replays_go_to !== call.id) return ["Its call_id now stands for ", idLink(call.replays_go_to)];
  const fates = { ok: "gets this result, and is not listed", running: "waits for this call", unknown: "is a repeat" };
  return `It has a call_id. A replay ${fates[call.status] ?? "runs"}.`;
}

function question(call) {
  if (call.resolution) return `It is marked ${words(call.resolution)}. That can be changed until a repeat acts on it.`;
  return call.abandoned ? "It is still running. Has its work been done?" : "It gave no result. Was its work done?";
}

function block(title, text) {
  return text && h("section", { "data-key": title }, h("h3", title), h("pre", text));
}

function diagnosis({ verdict, summary, query, samples, notes }) {
  return h(
    "section.diagnosis",
    h("h3", "Why it hung"),
    h("p", h("strong", verdict), summary.startsWith(verdict) ? summary.slice(verdict.length) : `: ${summary}`),
    query && h("pre", query),
    h("ol.samples", samples.map((sample, index) => sampleCard(sample, index, samples[index - 1]))),
    notes.map((note) => h("p.quiet", note)),
  );
}

function sampleCard(sample, index, before) {
  const earlier = (thread) => before?.threads.find(({ pid, tid }) => pid === thread.pid && tid === thread.tid);
  return h(
    "li",
    h("h4", `Sample ${index + 1}`, h("span.quiet", index ? ` +${duration(sample.at)}` : "")),
    sample.loop_blocked && h("p", "The event loop is blocked."),
    sample.threads.map((thread) => threadCard(thread, earlier(thread), sample.threads.length > 1)),
  );
}

function threadCard(thread, before, isOneOfMany) {
  // Counters are running totals. What tells one kind of hang from another is how they grow.
  const growth = (read, format) => {
    const amount = before ? read(thread) - read(before) : NaN;
    return Number.isNaN(amount) ? "–" : format(Math.max(amount, 0));
  };
  const bytes = ({ moved = 0, wait }) => moved + (wait?.moved ?? 0);
  const waiting = thread.wait && `${thread.wait.kind} ${thread.wait.detail ?? ""}`;
  return h(
    "div.thread",
    isOneOfMany && h("p.name.clip", `${thread.name ?? "thread"} ${thread.tid || thread.pid}`),
    facts([
      ["State", thread.running ? "running" : "waiting"],
      ["On", waiting ?? "–"],
      ["CPU", growth(({ cpu }) => cpu, duration)],
      ["Wakeups", growth(({ wakeups }) => wakeups, String)],
      ["Moved", growth(bytes, (count) => `${count.toLocaleString()} B`)],
    ]),
    thread.stack && stack(thread.stack.toReversed()),
  );
}

function stack(frames) {
  const item = ({ file, line, function: name }) =>
    h("li", { title: file }, name, h("span.quiet", `${file.split(/[\\/]/).at(-1)}:${line}`));
  const toolsOwn = frames.findIndex(({ file }) => GUARDS_OWN.test(file));
  const shown = Math.min(toolsOwn > 0 ? toolsOwn : Infinity, INNERMOST_FRAMES);
  const outer = frames.slice(shown);
  return [
    h("ol.stack", frames.slice(0, shown).map(item)),
    outer.length > 0 && h("details", h("summary.quiet", `${outer.length} more`), h("ol.stack", outer.map(item))),
  ];
}
