// Keeps the page in step with the journal, and acts on what a person does.

import { give } from "./answers.js";
import { ask, pair } from "./api.js";
import { callPanel } from "./call.js";
import { h, show } from "./dom.js";
import { alertsSection, callsList, runsSection, serversSection } from "./lists.js";
import { goTo, linkTo, place } from "./place.js";
import { runPanel } from "./run.js";
import { runningSection } from "./running.js";
import { showJournalState, showOutOfDate } from "./state.js";
import { toolsSection } from "./tools.js";
import { unresolvedSection } from "./unresolved.js";

const REFRESH_EVERY = 1000;
const REFRESH_UNSEEN_EVERY = 15_000; // A tab in the background still shows in its title what needs a person.
const LONGEST_REST = 4000;
const OUT_OF_DATE_AFTER = 4000;
const NOTICE_FOR = 60_000;
const TYPING_PAUSE = 200;
const FILTERS = ["find", "tool", "status", "having"];
const SECTIONS = {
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
let latest; // The overview on the page.

function after(name, delay, action) {
  clearTimeout(timers[name]);
  timers[name] = setTimeout(action, delay);
}

// Refreshing

async function refresh() {
  clearTimeout(timers.refresh);
  const [number, began, here] = [++newest, performance.now(), place()];
  const filters = FILTERS.filter((name) => here[name]).map((name) => [name, here[name]]);
  after("patience", OUT_OF_DATE_AFTER, () => showOutOfDate("unhang ui is slow to answer."));
  const [overview] = await Promise.all([
    ask(`overview?${new URLSearchParams(filters)}`).catch((refusal) => refusal),
    detailFor(here).then((detail) => number === newest && showPanel(detail)),
  ]);
  if (number !== newest) return;
  clearTimeout(timers.patience);
  // A large journal is read less often. The limit is for a server that was only paused.
  const rest = Math.min(Math.max(REFRESH_EVERY, 3 * (performance.now() - began)), LONGEST_REST);
  const hasFailed = overview instanceof Error;
  after("refresh", document.hidden ? REFRESH_UNSEEN_EVERY : hasFailed ? REFRESH_EVERY : rest, refresh);
  if (hasFailed) return showOutOfDate(overview.message);
  showJournalState(overview);
  showOverview(overview, here, filters.length > 0);
}

async function detailFor({ call, run }) {
  try {
    if (call) return callPanel(await ask(`calls/${encodeURIComponent(call)}`));
    return run ? runPanel(await ask(`runs/${encodeURIComponent(run)}`)) : null;
  } catch (refusal) {
    return h("article", h("h2", { id: "panel-title" }, "Nothing to show"), h("p.subtitle", refusal.message));
  }
}

function showOverview(overview, here, isFiltered) {
  const isEmpty = ["tools", "runs", "alerts", "servers"].every((name) => !overview[name].length);
  $("empty").hidden = !isEmpty;
  $("page").hidden = isEmpty;
  document.title = overview.unresolved.count ? `(${overview.unresolved.count}) unhang` : "unhang";
  show($("journal"), isEmpty ? overview.journal : overview.journal.split(/[\\/]/).at(-1));
  $("journal").title = overview.journal;
  latest = overview;
  showUnresolved(isListInUse());
  for (const [id, section] of Object.entries(SECTIONS)) show($(id), section(overview));
  show($("calls"), callsList(overview, isFiltered));

  const names = new Set([...overview.tool_names, here.tool].filter(Boolean));
  const option = (value, label = value) => h("option", { "data-key": value, value }, label);
  show(form.elements.tool, option("", "Any tool"), [...names].map((name) => option(name)));
  for (const name of FILTERS) {
    if (form.elements[name] !== document.activeElement) form.elements[name].value = here[name] ?? "";
  }
}

/** A finger cannot be seen until it lands, and an open panel gives the focus back to its row. */
function isListInUse() {
  const isPointedAt = $("unresolved").matches(":hover, :has(:focus-visible)");
  return isPointedAt || panel.open || matchMedia("(any-pointer: coarse)").matches;
}

function showUnresolved(isInUse) {
  keepingFocus(() => show($("unresolved"), unresolvedSection(latest, isInUse)));
}

/** Focus that the change takes away goes to its row, or else to the list. */
function keepingFocus(change) {
  const [focused, row] = [document.activeElement, document.activeElement.closest("li")];
  change();
  if (focused.isConnected) return;
  // Never to a button: a key that is held down would settle them all.
  const heir = panel.open ? panel.querySelector(".close") : row?.isConnected ? row.querySelector("a") : $("unresolved");
  heir.focus({ preventScroll: true });
}

function showPanel(detail) {
  show($("detail"), detail);
  if (detail && !panel.open) panel.showModal();
  if (!detail && panel.open) panel.close();
  const front = panel.open ? panel : document.body; // What is behind a dialog cannot be clicked.
  if ($("messages").parentNode !== front) front.append($("messages"));
  if (panel.open && !panel.contains(document.activeElement)) panel.querySelector(".close").focus();
}

/** Its buttons are always new ones, so that the focus never passes from one meaning to another. */
function showNotice(...content) {
  keepingFocus(() => $("notice").replaceChildren(...content.filter(Boolean)));
  if (content.length) after("notice", NOTICE_FOR, showNotice);
}

// Acting

async function answer(button) {
  showNotice(...(await give(button.dataset)));
  refresh();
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
  } else if (action === "answer") {
    if (event.detail <= 1) answer(target); // The second click of a double one could land on another button.
  } else if (action === "dismiss") {
    showNotice();
  } else if (action === "tidy") {
    showUnresolved(false);
  } else if (target?.matches("a") && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    goTo(target.getAttribute("href"));
    if (action === "filter") $("history").scrollIntoView();
  }
});

addEventListener("keydown", (event) => {
  if (event.target.matches("input, select") || event.ctrlKey || event.metaKey || event.altKey) return;
  const action = {
    j: () => moveFocus(1),
    k: () => moveFocus(-1),
    n: () => $("notice").querySelector("button")?.focus(),
    "/": () => form.elements.find.focus(),
  }[event.key];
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
pair().then(refresh);
