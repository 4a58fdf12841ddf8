// One issued forecast as a table, with the quantiles that the reader chooses, and its downloads.

import { download, get } from "../../api.js";
import * as format from "../../format.js";
import { report } from "../../parts/dialog.js";
import {
  card,
  choice,
  h,
  labelled,
  link,
  name,
  note,
  select,
  showing,
} from "../../parts/elements.js";
import { longTable } from "../../parts/tables.js";
import { choose } from "../../route.js";
import { keptScope } from "../scope.js";
import { overrideButton } from "./overrides.js";

const TITLE = "Forecast table";
const MOST_ROWS = 1000;
const UNITS = ["week", "month", "quarter", "year"];
const NOT_KEPT = 410;
const NUMBER = /^-?(\d*\.?\d+|[1-9]\d{0,2}(,\d{3})+(\.\d+)?)$/;
const PER_CENT = /^(\d*\.?\d+) ?(%?)$/;

/** A comma only separates if a space follows, as it may belong to a number. */
const entries = (text) =>
  text
    ?.split(/,\s+|;/)
    .map((entry) => entry.trim())
    .filter(Boolean);

function threshold(entry) {
  if (NUMBER.test(entry)) return entry.replaceAll(",", "");
  throw new Error(`“${entry}” is unclear. Write values as 7000, 7,000 or 2.5, with “; ” between.`);
}

function quantile(entry) {
  const [, digits, sign] = entry.match(PER_CENT) ?? [];
  const scaled = (factor) => Number((digits * factor).toPrecision(12));
  if (!(digits >= 0.01 && digits <= 99.99)) {
    throw new Error("Give quantiles in per cent, from 0.01 to 99.99, such as “10, 97.5”.");
  }
  if (digits < 1 && !sign) {
    throw new Error(`Quantiles are in per cent. Write ${scaled(100)}, or ${digits}% if meant.`);
  }
  return scaled(0.01);
}

const isRunning = ({ query }, issue) => (query.rows ? query.rows === "running" : issue.cumulative);

/** The API's parameters for the choices in the address. */
const shapeOf = (route, issue) => ({
  point: issue.point === "mean" ? null : "mean",
  quantiles: entries(route.query.quantiles)?.map(quantile).join(),
  exceeds: entries(route.query.exceeds)?.map(threshold).join(),
  cumulative: isRunning(route, issue),
  totals: route.query.totals,
});

/**
 * `{ rows, shape, point, running }`. What cannot be had leaves the rows as issued, with the
 * `problem`. `isRefused` says that the reader can mend it.
 */
async function reshaped(route, stream, issue, series) {
  const path = ["streams", stream.name, "forecasts", issue.id];
  const load = async (shape) => {
    const { items: rows, notes } = await get(path, { series, limit: MOST_ROWS, ...shape });
    const [point, running] = [shape.point ?? issue.point, shape.cumulative ?? issue.cumulative];
    return { rows, notes, shape, point, running };
  };
  try {
    return await load(shapeOf(route, issue));
  } catch ({ status, message }) {
    const old = "Only the newest few forecasts have other quantiles and sums. This is as issued.";
    const isOld = status === NOT_KEPT;
    return { ...(await load({})), problem: isOld ? old : message, isRefused: !isOld };
  }
}

/** The sum of all series has no distribution, so its rows are the chart's. */
function summed(route, issue, points) {
  const running = isRunning(route, issue);
  const means = runningIf(running, points, "forecast");
  const rows = points.map(({ time }, i) => ({ time, forecast: means[i] })).slice(0, MOST_ROWS);
  return { rows, shape: { cumulative: running }, point: "mean", running };
}

function runningIf(running, rows, key) {
  let sum = 0;
  const values = rows.map((row) => {
    sum += row[key] ?? NaN;
    return running ? sum : row[key];
  });
  return values.map((value) => (Number.isNaN(value) ? null : value));
}

/** The title and the format of a column that a forecast has beside the usual ones. */
function furtherColumn(key, show) {
  const [, level] = key.match(/^q_(.+)/) ?? [];
  const [, limit] = key.match(/^p_above_(.+)/) ?? [];
  if (level) return [`${Number((level * 100).toPrecision(12))}% quantile`, show];
  return limit && [`Chance above ${limit}`, format.percent];
}

/** The rows of one series or sum, with its chart's `points`, or with none those of each series. */
function rowsTable(stream, { rows, shape, point, running }, points) {
  const unit = shape.totals && { period: shape.totals };
  const actuals = runningIf(running, points, "actual");
  const actual = new Map(points.map(({ time }, i) => [time, actuals[i]]));
  const all = rows.map((row) => ({ ...row, actual: unit ? null : actual.get(row.time) }));
  const show = format.digits(all);
  const has = (key) => all.some((row) => row[key] != null);
  const figure = (key, title, as = show) => has(key) && [title, (row) => as(row[key]), "figure"];
  const further = Object.keys(all[0]).map((key) => [key, furtherColumn(key, show)]);
  const [isChanged, hasBegun] = [has("model_forecast"), all.some((row) => row.actual_so_far)];
  const band = (row) => `${show(row.lo_80)} to ${show(row.hi_80)}`;
  const columns = [
    !points.length && ["Series", (row) => name(row.series)],
    [
      running ? "Up to" : format.capital(shape.totals ?? "time"),
      (row) => format.period(unit ?? stream, row.time),
    ],
    figure("forecast", format.words(point)),
    figure("model_forecast", "Before overrides"),
    hasBegun && figure("actual_so_far", "Actual so far"),
    figure("actual", "Actual"),
    // The band matters more than the median, and there is seldom room for both beside these.
    point === "mean" && !isChanged && !hasBegun && figure("median", "Median"),
    has("lo_80") && ["80% band", band, "figure"],
    ...further.map(([key, column]) => column && figure(key, ...column)),
  ];
  return longTable("Rows of the forecast", columns, all);
}

function choices(route, stream, issue) {
  const typed = (parameter, label, placeholder) => {
    const onChange = ({ target }) => choose({ [parameter]: target.value || null });
    const ref = showing(route.query[parameter]);
    return labelled(label, h("input", { placeholder, ref, onChange }));
  };
  const kinds = Object.entries({ each: "Each period", running: "Running total" });
  const units = UNITS.slice(UNITS.indexOf(stream.period) + 1).map((unit) => [unit, `By ${unit}`]);
  const onChange = ({ target }) => choose({ totals: target.value || null });
  return h(
    "div.fields",
    choice(route, "rows", kinds, issue.cumulative ? "running" : "each"),
    units.length > 0 &&
      labelled("Calendar totals", select([["", "None"], ...units], route.query.totals, { onChange })),
    typed("quantiles", "Quantiles, %", "10, 90"),
    typed("exceeds", "Chance above", "a value"),
  );
}

function provenance(stream, issue) {
  const made = issue.replay ? "made afterwards, on" : "issued";
  const asOf = issue.as_of ? `, as of ${format.period(stream, issue.as_of)}` : "";
  const time = format.instant(issue.issued_at);
  return `#${issue.id}, ${made} ${time} by model v${issue.model_version}${asOf}.`;
}

/** The files hold what the table shows and, for a total, each of its members too. */
function downloads(stream, issue, series, { shape, running, problem, isRefused }) {
  const path = ["streams", stream.name, "forecasts", issue.id];
  const from = format.period(stream, issue.origin);
  const by = shape.totals && `by ${shape.totals}`;
  const title = [stream.name, series, running ? "running totals" : "forecast", by, `from ${from}`];
  const file = `${title.filter(Boolean).join(" ")} #${issue.id}`.replace(/ ?[\\/:*?"<>|] ?/g, "-");
  const save = async (kind) => {
    if (isRefused) throw new Error(problem);
    await download(path, { series, members: true, ...shape, format: kind }, `${file}.${kind}`);
  };
  const failed = (error) => report("The download failed", error);
  const button = (text, kind) => h("button", { onClick: () => save(kind).catch(failed) }, text);
  return [button("CSV", "csv"), button("Workbook", "xlsx")];
}

function footnote(stream, count, { own }, rows) {
  const show = format.resolving([own.hi_80 - own.lo_80 || Math.abs(own.total) / 100]);
  const band =
    own.lo_80 == null ? "" : `, with an 80% band of ${show(own.lo_80)} to ${show(own.hi_80)}`;
  const cut =
    rows.length === MOST_ROWS ? ` The first ${format.number(MOST_ROWS)} rows are shown.` : "";
  return `Total of ${format.periods(stream, count)}: ${show(own.total)}${band}.${cut}`;
}

/** `chart` is the chart's reply, and `totals` a promise of the issue's sums for this scope. */
export async function tableCard(route, stream, series, { items, issue }, totals) {
  const points = items.filter((row) => issue && row.issue === issue.id);
  if (!points.length) return null;
  const own = series ?? (stream.hierarchy.length ? "total" : null);
  // The sum of all series has no quantiles, so each series shows its own.
  const { quantiles, exceeds, totals: unit } = route.query;
  const isEach = own == null && Boolean(quantiles || exceeds || unit);
  const loading =
    own == null && !isEach ? summed(route, issue, points) : reshaped(route, stream, issue, own);
  const shown = await Promise.resolve(loading).catch(() => undefined);
  const why = { ...keptScope(route), forecast: issue.id };
  const content = Promise.all([loading, totals]).then(([loaded, sums]) => [
    choices(route, stream, issue),
    loaded.problem && h("p.prose.error", { role: "alert" }, loaded.problem),
    rowsTable(stream, loaded, isEach ? [] : points),
    loaded.notes?.length > 0 && note(loaded.notes.join("\n")),
    h("p.prose.footnote", footnote(stream, points.length, sums, loaded.rows)),
    note(
      "The mean is what adds up. Half of outcomes fall below the median, and 9 in 10 below a 90% " +
        "quantile. ",
      link(["streams", stream.name, "why"], why, "Why this forecast?"),
    ),
  ]);
  return card(
    TITLE,
    provenance(stream, issue) + (series == null ? " The files list every series." : ""),
    content,
    issue.id === stream.forecast?.id &&
      overrideButton(
        stream,
        own,
        points.map(({ time }) => time),
      ),
    shown && downloads(stream, issue, series, shown),
  );
}
