// The buttons that settle a write, and the notice that says what became of a click.

import { ask } from "./api.js";
import { h } from "./dom.js";
import { describe } from "./parts.js";

const CONFLICT = 409;
const FORCED = "not-done?force=true";
const MEANINGS = {
  done: "is marked done. A repeat will be told so.",
  "not-done": "is marked not done. A repeat will run.",
  undo: "is in doubt again. A repeat is held back.",
};

export function answers(call) {
  const subject = { id: call.id, what: describe(call) };
  return h("div.answers", button(subject, "done", "Done"), button(subject, "not-done", "Not done"));
}

function button({ id, what }, answer, label) {
  const data = { "data-action": "answer", "data-id": id, "data-what": what, "data-answer": answer };
  return h("button", { ...data, "aria-label": `${label}: ${what}` }, label);
}

/** Takes the data of a button, and returns the notice. */
export async function give({ id, what, answer }) {
  const notice = (text, ...offer) => [
    h("span.wrap", h("b", what), " ", text),
    offer.length > 0 && button({ id, what }, ...offer),
    h("button", { "data-action": "dismiss" }, "Dismiss"),
  ];
  try {
    await ask(`calls/${id}/${answer}`, "POST");
  } catch ({ status, message }) {
    // The page's state gives the cause of any other refusal, for just as long as that lasts.
    if (status !== CONFLICT) return notice("may be unchanged: your answer was not confirmed.", answer, "Try again");
    // The second sentence is for the command line.
    const why = `is unchanged. ${message.split(". ")[0]}.`;
    const canForce = answer === "not-done" && message.includes("--force");
    return canForce ? notice(`${why} A repeat could do it twice.`, FORCED, "Not done, all the same") : notice(why);
  }
  const meaning = MEANINGS[answer.split("?")[0]];
  return answer === "undo" ? notice(meaning) : notice(meaning, "undo", "Undo");
}
