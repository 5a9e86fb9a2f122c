// Small pieces that several sections use.

import { h } from "./dom.js";
import { duration, words } from "./format.js";
import { linkToCall } from "./place.js";

const LONGEST_DESCRIBED = 64;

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

/** What the guard did about a call, beyond what its status says. */
export function tags(call) {
  const texts = [
    call.goes_on && "in the background",
    call.cut_at && "cut",
    call.would_refuse && `would be refused: ${words(call.would_refuse)}`,
  ];
  return texts.filter(Boolean).map((text) => h("span.tag", text));
}

export function callLink(call) {
  return h("a.name.wrap", { href: linkToCall(call.id) }, call.tool);
}

export function args(call) {
  const pair = ([name, value], index) =>
    h(index < call.differing ? "span.differs" : "span", h("span.quiet", name), " ", value, " ");
  return h("span.args", call.args.map(pair), call.more_args > 0 && h("span.quiet", `and ${call.more_args} more`));
}

/** A call in a few words, as a person knows it. */
export function describe(call) {
  const short = (text) => (text.length > LONGEST_DESCRIBED ? `${text.slice(0, LONGEST_DESCRIBED)}…` : text);
  const pairs = call.args.map(([name, value]) => `${short(name)} ${short(value)}`);
  return `${call.tool} (${pairs.join(", ") || call.id.slice(0, 8)})`;
}

export const origin = (call) => [call.agent, call.run, call.step].filter(Boolean).join(" · ");

export const elapsed = (call, now) => (call.status === "running" ? now - call.started : (call.elapsed ?? 0));

/** Nobody saw when a call crashed. */
export const timeTaken = (call, now) => (call.reason === "crashed" && !call.elapsed ? "?" : duration(elapsed(call, now)));

export function facts(pairs) {
  return h("dl", pairs.filter(([, value]) => value).map(([name, value]) => [h("dt", name), h("dd", value)]));
}

export function leftOut({ count, calls }) {
  const more = count - calls.length;
  return more > 0 && h("p.none", `And ${more.toLocaleString()} more. List them all with: unhang calls`);
}
