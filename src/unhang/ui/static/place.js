// The filters and the open panel live in the address, so that Back and reload work.

export function place() {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

/** The link to here with `changes`. An empty value is left out. */
export function linkTo(changes) {
  const given = Object.entries({ ...place(), ...changes }).filter(([, value]) => value);
  return `#${new URLSearchParams(given)}`;
}

export const linkToCall = (id) => linkTo({ call: id, run: null });
export const linkToRun = (id) => linkTo({ call: null, run: id });

/** Unlike a change of `location.hash`, this never scrolls. */
export function goTo(link, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", link);
  dispatchEvent(new PopStateEvent("popstate"));
}
