// A strip of dots for each tool: its latest calls by duration, on one logarithmic scale, with its budget marked.

import { h, svg } from "./dom.js";
import { duration, percent, plural } from "./format.js";
import { heading, mark } from "./parts.js";
import { linkTo, linkToCall } from "./place.js";

const TICKS = [0.001, 0.01, 0.1, 1, 10, 60, 600, 3600, 86400];
const MARGIN = 1.6; // A factor, kept free at each end.
const TONES = { ok: "ok", failed: "failed", late: "late", unknown: "no result" };

export function toolsSection({ tools, tool_names: names }) {
  if (!tools.length) return [heading("Tools"), h("p.none", "No tool has been called.")];
  const scale = scaleFor(tools.flatMap((tool) => [tool.budget, ...tool.points.map(([, seconds]) => seconds)]));
  const more = names.length - tools.length;
  const legend = [...Object.entries(TONES).map(([tone, label]) => mark(tone, label)), mark("budget", "budget")];
  const tickLabel = (tick) => svg("text", { x: scale.x(tick), y: 12 }, tick === 60 ? "1 min" : duration(tick));
  return [
    heading("Tools", 0, h("p.legend.quiet", legend)),
    h(
      "div.strips",
      h(
        "div.strip.axis.quiet",
        { "aria-hidden": "true" },
        h("span.name", "Latest calls"),
        svg("svg.plot", scale.ticks.map(tickLabel)),
        ["Median", "Budget", "Overdue"].map((label) => h("span.figure", label)),
      ),
      h("ul", tools.map((tool) => strip(tool, scale))),
    ),
    more > 0 && h("p.none", `And ${plural(more, "more tool")}, which the filter of Calls lists.`),
  ];
}

function scaleFor(values) {
  const known = values.filter((value) => value !== null);
  const low = TICKS.findLast((tick) => tick <= Math.min(...known, 0.1)) ?? TICKS[0];
  const [from, to] = [low / MARGIN, Math.max(...known, 1) * MARGIN].map(Math.log);
  return {
    x: (seconds) => percent((Math.log(Math.max(seconds, low)) - from) / (to - from)),
    ticks: TICKS.filter((tick) => tick >= low && Math.log(tick * MARGIN) <= to + 1e-9),
  };
}

function strip(tool, scale) {
  const budget = tool.budget === null ? "off" : duration(tool.budget);
  const median = tool.median === null ? "–" : duration(tool.median);
  const line = (kind, seconds, y1, y2) => svg(`line.${kind}`, { x1: scale.x(seconds), x2: scale.x(seconds), y1, y2 });
  const summary = `${plural(tool.points.length, "call")}: median ${median}, budget ${budget}, ${tool.overdue} overdue`;
  return h(
    "li.strip",
    { "data-key": tool.name },
    h("a.name.wrap", { href: linkTo({ tool: tool.name }), "data-action": "filter" }, tool.name),
    svg(
      "svg.plot",
      { role: "img", "aria-label": summary },
      scale.ticks.map((tick) => line("grid", tick, 0, "100%")),
      tool.budget !== null && line("budget", tool.budget, "14%", "86%"),
      tool.points.map((point) => dot(point, scale)),
    ),
    h("span.figure", { "aria-hidden": "true" }, median),
    h("span.figure.quiet", { "aria-hidden": "true" }, budget),
    h(
      "span.figure",
      { "aria-hidden": "true" },
      h(tool.overdue ? "strong" : "span.quiet", tool.overdue),
      h("span.quiet", ` / ${tool.points.length}`),
    ),
    tool.advice && advice(tool),
  );
}

function advice({ advice: { finding, suggested }, budget }) {
  const text = {
    too_tight: budget !== null && suggested > budget && `Its budget is too tight: set ${duration(suggested)}.`,
    hangs: "It hangs: a longer budget would not help.",
    cut_short: "Its calls are stopped at their deadline, so they may be slow or hung. To see which, give it a grace.",
    too_few_calls: "Too few of its calls have succeeded to judge its budget.",
  }[finding];
  return text && h(finding === "too_few_calls" ? "p.advice.quiet" : "p.advice", text);
}

function dot([id, seconds, tone], scale) {
  // Its height only spreads the dots. It comes from the id, so that a dot never jumps.
  const height = 0.26 + ((parseInt(id.slice(0, 2), 16) || 0) / 255) * 0.48;
  const [x, y] = [scale.x(seconds), percent(height)];
  const shape =
    tone === "failed"
      ? svg("rect.dot", { "data-tone": tone, x, y, width: 6, height: 6, transform: "translate(-3 -3)" })
      : svg("circle.dot", { "data-tone": tone, cx: x, cy: y, r: tone === "ok" ? 2.5 : 3.5 });
  const title = svg("title", `${duration(seconds)}, ${TONES[tone]}`);
  return svg("a", { "data-key": id, href: linkToCall(id), tabindex: -1 }, title, shape);
}
