// Writes that may or may not have happened, and the buttons that settle them.

import { ask } from "./api.js";
import { h } from "./dom.js";
import { ago, words } from "./format.js";
import { args, callLink, heading, leftOut, mark, origin } from "./parts.js";

const CONFLICT = 409;
let order = []; // Of the rows on the page, by id.
let objection = null; // Why the last answer was not taken: {id, text, canForce}.

export function unresolvedSection({ unresolved, now }) {
  // A new row goes last. One that pushed the others down could slip its own button under a pointer.
  const byId = new Map(unresolved.calls.map((call) => [call.id, call]));
  order = [...new Set([...order.filter((id) => byId.has(id)), ...byId.keys()])];
  if (!order.length) return h("p.calm", mark("ok", "Nothing needs you.", "No write is in doubt."));
  const advice = "These writes gave no result, and may have happened. Check each, then say which.";
  return h(
    "div.needs",
    heading("Needs a person", unresolved.count, h("p.quiet", advice)),
    h("ul", order.map((id) => row(byId.get(id), now))),
    leftOut(unresolved),
  );
}

function row(call, now) {
  const why = call.why ?? words(call.reason);
  return h(
    "li.row",
    { "data-key": call.id },
    h("div.what", callLink(call), args(call)),
    h("div.why.quiet.clip", call.abandoned && h("strong", "Still running, "), why),
    h("div.whence.quiet", h("span", ago(call.started, now)), h("span.clip", origin(call))),
    answers(call),
  );
}

export function answers(call) {
  const button = (answer, label) => {
    const name = `${label}: ${call.tool} ${call.id.slice(0, 8)}`;
    const attributes = { "data-action": "resolve", "data-id": call.id, "data-answer": answer, "aria-label": name };
    return h("button", attributes, label);
  };
  return [
    h("div.answers", button("done", "Done"), button("not-done", "Not done")),
    objection?.id === call.id &&
      h(
        "p.objection",
        { role: "alert" },
        h("span", objection.text),
        objection.canForce && button("not-done?force=true", "Not done, all the same"),
      ),
  ];
}

/** Returns what became of it, in words. */
export async function resolve(id, answer) {
  objection = null;
  try {
    await ask(`calls/${id}/${answer}`, "POST");
  } catch (refusal) {
    const canForce = refusal.status === CONFLICT && answer === "not-done";
    // The second sentence names a flag of the command line, for which there is a button here.
    const text = canForce ? `${refusal.message.split(". ")[0]}. A repeat could do it twice.` : refusal.message;
    objection = { id, text, canForce };
    return text;
  }
  const meaning = answer === "done" ? "done. A repeat will be told so." : "not done. A repeat will run.";
  return `Call ${id.slice(0, 8)} is marked ${meaning}`;
}
