// Numbers and moments as words.

const UNITS = [["d", 86400], ["h", 3600], ["min", 60], ["s", 1]];

export function duration(seconds) {
  if (seconds <= 0) return "0 s";
  if (seconds < 0.001) return "<1 ms";
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 119.5) return `${Number(seconds.toFixed(seconds < 10 ? 1 : 0))} s`;
  const whole = Math.round(seconds);
  const index = UNITS.findIndex(([, size]) => whole >= size);
  const [[large, size], [small, part]] = UNITS.slice(index);
  const rest = Math.floor((whole % size) / part);
  return `${Math.floor(whole / size)} ${large}${rest ? ` ${rest} ${small}` : ""}`;
}

export function ago(moment, now) {
  const [unit, size] = UNITS.find(([, size]) => now - moment >= size) ?? [];
  return unit ? `${Math.floor((now - moment) / size)} ${unit} ago` : "just now";
}

/** The time of day, or the date if it is not today's. */
export function clock(moment, now) {
  const date = new Date(moment * 1000);
  if (date.toDateString() === new Date(now * 1000).toDateString()) {
    return date.toLocaleTimeString([], { hourCycle: "h23" });
  }
  return date.toLocaleDateString([], { month: "short", day: "numeric" });
}

export function dateAndTime(moment) {
  return new Date(moment * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" });
}

export const words = (name) => name.replaceAll("_", " ");
export const plural = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;
export const percent = (share) => `${(Math.min(Math.max(share, 0), 1) * 100).toFixed(2)}%`;
