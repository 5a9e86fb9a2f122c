// One run, as a timeline of its steps and their calls.

import { h, svg } from "./dom.js";
import { dateAndTime, duration, percent, plural } from "./format.js";
import { runState } from "./lists.js";
import { args, callLink, elapsed, facts, status, tags, timeTaken, toneOf } from "./parts.js";

const THINNEST = 0.006; // Of the whole, so that an instant call still has a bar.

export function runPanel(run) {
  const endOf = (call) => call.started + elapsed(call, run.now);
  const runEnd = run.ended ?? (["running", "silent"].includes(run.state) ? run.now : run.beat);
  const start = Math.min(run.started, ...run.calls.map((call) => call.started));
  // A late result may come long after the run. Its bar is cut off, so that the others are not squeezed.
  const end = Math.max(runEnd, ...run.calls.map((call) => (call.late ? call.started : endOf(call))));
  const length = end - start || 1;

  const bar = (from, to, tone) => {
    const width = Math.max((Math.min(to, end) - from) / length, THINNEST);
    const x = Math.min((from - start) / length, 1 - width);
    return svg(
      "svg.lane",
      { "aria-hidden": "true" },
      svg("rect", { "data-tone": tone, x: percent(x), width: percent(width), rx: 2 }),
    );
  };
  const stepRow = (step, index) => {
    const next = run.steps[index + 1]?.started ?? runEnd;
    const cells = [h("span.name.clip", step.name), bar(step.started, next, "step"), h("span")];
    return h("li.span.step", { "data-key": step.started }, cells, h("span.figure", duration(next - step.started)));
  };
  const callRow = (call) => {
    const cells = [callLink(call), bar(call.started, endOf(call), toneOf(call)), status(call)];
    const rest = [h("span.figure", timeTaken(call, run.now)), h("div.about", args(call), tags(call))];
    return h("li.span.row", { "data-key": call.id }, cells, rest);
  };
  const rows = [
    ...run.steps.map((step, index) => [step.started, stepRow(step, index)]),
    ...run.calls.map((call) => [call.started, callRow(call)]),
  ].sort(([one], [other]) => one - other);
  const size = `${plural(run.steps.length, "step")}, ${plural(run.calls.length, "call")}`;
  const ruler = h("span.lane", h("span", "0"), h("span", duration(length)));

  return h(
    "article",
    { "data-key": run.id },
    h("h2", { id: "panel-title" }, run.agent ?? "Run", " ", h("span.quiet", run.run)),
    h("p.subtitle", runState(run), h("span.quiet", size)),
    facts([
      ["Started", dateAndTime(start)],
      ["Elapsed", duration(runEnd - start)],
      ["Entered", run.entries > 1 && `${run.entries} times`],
      ["Host", run.host],
    ]),
    h(
      "section",
      h("h3", "Timeline"),
      h("div.span.ruler.quiet", { "aria-hidden": "true" }, h("span"), ruler),
      rows.length ? h("ol.timeline", rows.map(([, row]) => row)) : h("p.none", "It has made no step or call."),
      run.is_cut && h("p.none", "Only its latest steps and calls are shown."),
    ),
  );
}
