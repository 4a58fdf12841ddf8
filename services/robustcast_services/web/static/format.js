// Numbers, times and codes, as people read them.

export const ABSENT = "–";

const precise = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 4 });
const relative = new Intl.RelativeTimeFormat("en");

export function number(value) {
  if (value == null) return ABSENT;
  const size = Math.abs(value);
  if (size >= 1e15 || (size > 0 && size < 1e-4)) return value.toExponential(1);
  return (size >= 1e7 ? compact : size >= 100 ? whole : precise).format(value);
}

/** With the digits that it takes to tell neighbouring ticks apart. */
export function ticks(values) {
  const notation = values.some((value) => Math.abs(value) >= 1e5) ? "compact" : "standard";
  const format = new Intl.NumberFormat("en", { notation, maximumSignificantDigits: 8 });
  return values.map((value) => (value == null ? "" : format.format(value)));
}

export const percent = (share) => (share == null ? ABSENT : `${Math.round(share * 100)}%`);
export const root = (value) => (value == null ? null : Math.sqrt(value));
export const count = (n, one, many = `${one}s`) => `${whole.format(n)} ${n === 1 ? one : many}`;
export const words = (code) => code[0].toUpperCase() + code.slice(1).replaceAll("_", " ");

export function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  return seconds < 120 ? `${number(seconds)} s` : `${number(seconds / 60)} min`;
}

/** A time in the data, on the data's own clock rather than the reader's. */
export const label = (time) =>
  time == null ? ABSENT : time.slice(0, 16).replace("T00:00", "").replace("T", " ");

/** A time in the data as a position on a chart. One with no zone is drawn as UTC. */
export const seconds = (time) =>
  Date.parse(/(Z|[+-]\d\d:\d\d)$/.test(time) ? time : `${time}Z`) / 1000;

export const instant = (time) =>
  new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "long" });

export function ago(time) {
  const elapsed = (Date.parse(time) - Date.now()) / 1000;
  for (const [unit, size] of [
    ["day", 86400],
    ["hour", 3600],
    ["minute", 60],
  ]) {
    const units = Math.round(elapsed / size);
    if (Math.abs(elapsed) >= size) return relative.format(units, unit);
  }
  return "just now";
}

export function some(names, most = 3) {
  const rest = names.length - most;
  return names.slice(0, most).join(", ") + (rest > 0 ? ` and ${whole.format(rest)} more` : "");
}
