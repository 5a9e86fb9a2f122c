// Small pieces that several sections use.

import { h } from "./dom.js";
import { words } from "./format.js";
import { linkToCall } from "./place.js";

export function heading(title, count, ...aside) {
  return h("header", h("h2", title, count ? h("span.count", count.toLocaleString()) : null), aside);
}

/** A word with a mark before it. Each tone has a shape as well as a colour. */
export function mark(tone, text, remark) {
  return h("span.mark", { "data-tone": tone }, text, remark && h("span.quiet", ` ${remark}`));
}

export const toneOf = (call) => (call.late ? "late" : call.status);

export function status(call) {
  const remark = call.resolution ? `marked ${call.resolution}` : call.late ? "late" : call.reason;
  return mark(toneOf(call), call.status, remark && words(remark));
}

export function callLink(call) {
  return h("a.name.clip", { href: linkToCall(call.id) }, call.tool);
}

export function args(call) {
  return h("span.args.clip", call.args.map(([name, value]) => h("span", h("span.quiet", name), " ", value, " ")));
}

export const origin = (call) => [call.agent, call.run, call.step].filter(Boolean).join(" · ");

export const elapsed = (call, now) => (call.status === "running" ? now - call.started : (call.elapsed ?? 0));

export function facts(pairs) {
  return h("dl", pairs.filter(([, value]) => value).map(([name, value]) => [h("dt", name), h("dd", value)]));
}

export function leftOut({ count, calls }) {
  const more = count - calls.length;
  return more > 0 && h("p.none", `And ${more.toLocaleString()} more. List them all with: unhang calls`);
}
