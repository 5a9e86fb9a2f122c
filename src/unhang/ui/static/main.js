// Keeps the page in step with the journal, and acts on what a person does.

import { ask } from "./api.js";
import { callPanel } from "./call.js";
import { h, show } from "./dom.js";
import { alertsSection, callsList, runsSection, serversSection } from "./lists.js";
import { goTo, linkTo, place } from "./place.js";
import { runPanel } from "./run.js";
import { runningSection } from "./running.js";
import { toolsSection } from "./tools.js";
import { resolve, unresolvedSection } from "./unresolved.js";

const REFRESH_EVERY = 1000;
const REFRESH_UNSEEN_EVERY = 15_000; // A tab in the background still shows in its title what needs a person.
const NOTICE_FOR = 6000;
const TYPING_PAUSE = 200;
const FILTERS = ["find", "tool", "status"];
const SECTIONS = {
  unresolved: unresolvedSection,
  running: runningSection,
  tools: toolsSection,
  runs: runsSection,
  alerts: alertsSection,
  servers: serversSection,
};

const $ = (id) => document.getElementById(id);
const [form, panel] = [$("filters"), $("panel")];
const timers = {};
let newest = 0; // The number of the last refresh. The answer to an earlier one is dropped.

function after(name, delay, action) {
  clearTimeout(timers[name]);
  timers[name] = setTimeout(action, delay);
}

// Refreshing

async function refresh() {
  clearTimeout(timers.refresh);
  const [number, began, here] = [++newest, performance.now(), place()];
  const filters = FILTERS.filter((name) => here[name]).map((name) => [name, here[name]]);
  const [overview] = await Promise.all([
    ask(`overview?${new URLSearchParams(filters)}`).catch((refusal) => refusal),
    detailFor(here).then((detail) => number === newest && showPanel(detail)),
  ]);
  if (number !== newest) return;
  // However large the journal, the page takes no more than a quarter of its server's time.
  const rest = 3 * (performance.now() - began);
  after("refresh", document.hidden ? REFRESH_UNSEEN_EVERY : Math.max(REFRESH_EVERY, rest), refresh);
  showTrouble(overview instanceof Error ? overview.message : null);
  if (!(overview instanceof Error)) showOverview(overview, here, filters.length > 0);
}

async function detailFor({ call, run }) {
  try {
    if (call) return callPanel(await ask(`calls/${encodeURIComponent(call)}`));
    return run ? runPanel(await ask(`runs/${encodeURIComponent(run)}`)) : null;
  } catch (refusal) {
    return h("article", h("h2", { id: "panel-title" }, "Nothing to show"), h("p.subtitle", refusal.message));
  }
}

function showTrouble(message) {
  show($("trouble"), message);
  $("trouble").hidden = !message;
  show($("pulse"), message ? "Out of date" : "Live");
  $("pulse").dataset.tone = message ? "failed" : "live";
}

function showOverview(overview, here, isFiltered) {
  const isEmpty = ["tools", "runs", "alerts", "servers"].every((name) => !overview[name].length);
  $("empty").hidden = !isEmpty;
  $("page").hidden = isEmpty;
  document.title = overview.unresolved.count ? `(${overview.unresolved.count}) unhang` : "unhang";
  show($("journal"), isEmpty ? overview.journal : overview.journal.split(/[\\/]/).at(-1));
  $("journal").title = overview.journal;
  for (const [id, section] of Object.entries(SECTIONS)) show($(id), section(overview));
  show($("calls"), callsList(overview, isFiltered));

  const names = new Set([...overview.tools.map((tool) => tool.name), here.tool].filter(Boolean));
  const option = (value, label = value) => h("option", { "data-key": value, value }, label);
  show(form.elements.tool, option("", "Any tool"), [...names].map((name) => option(name)));
  for (const name of FILTERS) {
    if (form.elements[name] !== document.activeElement) form.elements[name].value = here[name] ?? "";
  }
}

function showPanel(detail) {
  show($("detail"), detail);
  if (detail && !panel.open) panel.showModal();
  if (!detail && panel.open) panel.close();
  if (panel.open && !panel.contains(document.activeElement)) panel.querySelector(".close").focus();
}

// Acting

async function answer(button) {
  const outcome = await resolve(button.dataset.id, button.dataset.answer);
  await refresh();
  if (document.querySelector(".objection")) return; // If its row has gone meanwhile, the notice must say it.
  show($("notice"), outcome);
  after("notice", NOTICE_FOR, () => show($("notice")));
  // Not the next row's button: a key that is held down would settle them all.
  if (!panel.open) $("unresolved").focus({ preventScroll: true });
}

function closePanel() {
  goTo(linkTo({ call: null, run: null }));
}

// Only the field that changed: the others may not have caught up with a link that was just followed.
function applyFilter({ name, value }) {
  goTo(linkTo({ [name]: name === "find" ? value.trim() : value }), { replace: true });
}

function moveFocus(step) {
  const stops = [...(panel.open ? panel : $("page")).querySelectorAll("a.name, summary.row")];
  const row = document.activeElement.closest("li");
  stops[Math.max(stops.findIndex((stop) => row?.contains(stop)) + step, 0)]?.focus();
}

addEventListener("click", (event) => {
  const target = event.target.closest("a, button");
  const action = target?.dataset.action;
  if (event.target === panel || action === "close") {
    closePanel();
  } else if (action === "resolve") {
    if (event.detail <= 1) answer(target); // The second click of a double one would land on the next row.
  } else if (target?.matches("a") && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    goTo(target.getAttribute("href"));
    if (action === "filter") $("history").scrollIntoView();
  }
});

addEventListener("keydown", (event) => {
  if (event.target.matches("input, select") || event.ctrlKey || event.metaKey || event.altKey) return;
  const action = { j: () => moveFocus(1), k: () => moveFocus(-1), "/": () => form.elements.find.focus() }[event.key];
  if (action) {
    event.preventDefault();
    action();
  }
});

panel.addEventListener("cancel", closePanel);
form.elements.find.addEventListener("input", ({ target }) => after("typing", TYPING_PAUSE, () => applyFilter(target)));
form.addEventListener("change", ({ target }) => applyFilter(target));
form.addEventListener("submit", (event) => event.preventDefault());
addEventListener("popstate", refresh);
document.addEventListener("visibilitychange", refresh);
refresh();
