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
export const capital = (text) => text[0].toUpperCase() + text.slice(1);
export const words = (code) => capital(code.replaceAll("_", " "));

/** A change as `show` writes it, with its sign unless it rounds to nothing. */
export function signed(show, value) {
  const text = show(value && Math.abs(value));
  return /[1-9]/.test(text) ? (value > 0 ? "+" : "−") + text : text;
}

export const signedPercent = (share) => signed((size) => `${size.toFixed(1)}%`, 100 * share);

export function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  return seconds < 120 ? `${number(seconds)} s` : `${number(seconds / 60)} min`;
}

/** Shows numbers with the decimals that give three digits of the median of `widths`. */
export function resolving(widths) {
  const sorted = widths.filter((width) => width > 0).sort((a, b) => a - b);
  if (!sorted.length) return number;
  const width = sorted[sorted.length >> 1];
  const decimals = Math.min(12, Math.max(0, 2 - Math.floor(Math.log10(width))));
  const digits = { minimumFractionDigits: decimals, maximumFractionDigits: decimals };
  const fixed = new Intl.NumberFormat("en", { ...digits, signDisplay: "negative" });
  return (value) => (value == null ? ABSENT : fixed.format(value));
}

/** For rows of a forecast: digits follow the width of the band or, with none, the values' moves. */
export function digits(rows) {
  const widths = rows.map((row) => row.hi_80 - row.lo_80).filter((width) => width > 0);
  const values = rows.map((row) => row.actual ?? row.forecast).filter((value) => value != null);
  const moves = values.slice(1).map((value, i) => Math.abs(value - values[i]));
  return resolving(widths.length ? widths : moves);
}

const zone = (time) => {
  const [offset] = time.match(/(Z|[+-]\d\d:\d\d)$/) ?? [];
  return !offset ? "" : ["Z", "+00:00"].includes(offset) ? " UTC" : ` UTC${offset}`;
};
const upTo = (length) => (time) => time.slice(0, length);
const clocked = (length) => (time) => time.slice(0, length).replace("T", " ") + zone(time);
const PERIODS = {
  second: clocked(19),
  minute: clocked(16),
  day: upTo(10),
  week: upTo(10),
  month: upTo(7),
  quarter: (time) => `${time.slice(0, 4)} Q${Math.ceil(time.slice(5, 7) / 3)}`,
  year: upTo(4),
};

/** The name of one of a stream's periods, on the data's own clock rather than the reader's. */
export const period = (stream, time) =>
  time == null ? ABSENT : PERIODS[stream?.period ?? "minute"](time);

/** The periods from one through another. */
export const span = (stream, first, last) =>
  [...new Set([first, last].map((time) => period(stream, time)))].join(" to ");

/** The name of one of a stream's blocks, which are at least a day long. */
export const block = (stream, time) =>
  period(stream?.block === "day" ? { period: "day" } : stream, time);

/** "7 days", or weeks or months, as the stream's blocks are. */
export const blocks = (stream, n) => count(n, stream.block ?? "period");

const UNITS = {
  hourly: "hour",
  daily: "day",
  weekly: "week",
  monthly: "month",
  quarterly: "quarter",
  yearly: "year",
};

/** "24 hours", or days or months, as the stream's periods are. */
export function periods({ frequency }, n) {
  const isDays = frequency === "hourly" && n > 48 && n % 24 === 0;
  return isDays ? count(n / 24, "day") : count(n, UNITS[frequency] ?? "period");
}

/** The window of a stream's recent figures. Not every block in it need have had a forecast. */
export function recent(stream) {
  const [first, last] = [stream.oldest_block, stream.newest_block].map((t) => block(stream, t));
  const all = `${blocks(stream, stream.recent_blocks)}, ${first} to ${last}`;
  return `${stream.recent_blocks > 1 ? all : last}${stream.replayed ? ", replayed" : ""}`;
}

/** A time in the data as a position on a chart. One with no zone is drawn as UTC. */
export const seconds = (time) =>
  Date.parse(/(Z|[+-]\d\d:\d\d)$/.test(time) ? time : `${time}Z`) / 1000;

/** A time by the service's clock, in the reader's zone, which it names. */
export const instant = (time) =>
  new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "long" });

export const clock = (time) => new Date(time).toLocaleTimeString(undefined, { timeStyle: "long" });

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
