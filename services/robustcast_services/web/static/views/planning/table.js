// One issued forecast as a table, with the quantiles that the reader chooses, and its downloads.

import { download, get } from "../../api.js";
import * as format from "../../format.js";
import { report } from "../../parts/dialog.js";
import { card, choice, empty, h, labelled, link, note, showing } from "../../parts/elements.js";
import { longTable } from "../../parts/tables.js";
import { choose } from "../../route.js";
import { keptScope } from "../scope.js";

const TITLE = "Forecast table";
const MOST_ROWS = 1000;
const NOT_KEPT = 410;

const words = (text) => text?.split(/[\s,;]+/).filter(Boolean);

/** The API's parameters for the choices in the address. Quantiles are typed in per cent. */
function shapeOf({ query }, issue) {
  const share = (word) => Number((Number(word.replace(/%$/, "")) / 100).toPrecision(12));
  const quantiles = words(query.quantiles)?.map(share);
  if (quantiles?.some((level) => !(level >= 0.0001 && level <= 0.9999))) {
    throw new Error("Give quantiles in per cent, from 0.01 to 99.99, such as 10, 90.");
  }
  return {
    point: issue.point === "mean" ? null : "mean",
    quantiles: quantiles?.join(),
    exceeds: words(query.exceeds)?.join(),
    cumulative: query.rows ? query.rows === "running" : null,
  };
}

/** `{ rows, shape, point, running, problem }`. What cannot be had leaves the rows as issued. */
async function reshaped(route, stream, issue, series) {
  const path = ["streams", stream.name, "forecasts", issue.id];
  const load = async (shape) => {
    const { items: rows } = await get(path, { series, limit: MOST_ROWS, ...shape });
    const [point, running] = [shape.point ?? issue.point, shape.cumulative ?? issue.cumulative];
    return { rows, shape, point, running };
  };
  try {
    return await load(shapeOf(route, issue));
  } catch ({ status, message }) {
    const old = "Only the newest few forecasts have other quantiles and sums. This is as issued.";
    return { ...(await load({})), problem: status === NOT_KEPT ? old : message };
  }
}

/** The sum of all series has no distribution, so its rows are the chart's. */
function summed(route, issue, points) {
  const running = route.query.rows ? route.query.rows === "running" : issue.cumulative;
  const means = runningIf(running, points, "forecast");
  const rows = points.map(({ time }, i) => ({ time, forecast: means[i] })).slice(0, MOST_ROWS);
  return { rows, shape: { cumulative: running }, point: "mean", running };
}

function runningIf(running, rows, key) {
  let sum = 0;
  const values = rows.map((row) => (running ? (sum += row[key] ?? NaN) : row[key]));
  return values.map((value) => (Number.isNaN(value) ? null : value));
}

/** The title and the format of a column that a forecast has beside the usual ones. */
function furtherColumn(key, show) {
  const [, quantile] = key.match(/^q_(.+)/) ?? [];
  const [, threshold] = key.match(/^p_above_(.+)/) ?? [];
  if (quantile) return [`${Number((quantile * 100).toPrecision(12))}% quantile`, show];
  return threshold && [`Chance above ${threshold}`, format.percent];
}

function rowsTable(stream, { rows, point, running }, points) {
  const actuals = runningIf(running, points, "actual");
  const actual = new Map(points.map(({ time }, i) => [time, actuals[i]]));
  const all = rows.map((row) => ({ ...row, actual: actual.get(row.time) }));
  const show = format.digits(all);
  const has = (key) => all.some((row) => row[key] != null);
  const figure = (key, title, as = show) => has(key) && [title, (row) => as(row[key]), "figure"];
  const further = Object.keys(all[0]).map((key) => [key, furtherColumn(key, show)]);
  const columns = [
    [running ? "Up to" : "Time", (row) => format.period(stream, row.time)],
    figure("forecast", format.words(point)),
    figure("actual", "Actual"),
    point === "mean" && figure("median", "Median"),
    has("lo_80") && ["80% band", (row) => `${show(row.lo_80)} to ${show(row.hi_80)}`, "figure"],
    ...further.map(([key, column]) => column && figure(key, ...column)),
  ];
  return longTable("Rows of the forecast", columns, all);
}

function choices(route, issue, hasDistribution) {
  const typed = (parameter, label, placeholder) => {
    const onChange = ({ target }) => choose({ [parameter]: target.value || null });
    const ref = showing(route.query[parameter]);
    return labelled(label, h("input", { placeholder, ref, onChange }));
  };
  const kinds = Object.entries({ each: "Each period", running: "Running total" });
  return h(
    "div.fields",
    choice(route, "rows", kinds, issue.cumulative ? "running" : "each"),
    hasDistribution && typed("quantiles", "Quantiles, %", "10, 90"),
    hasDistribution && typed("exceeds", "Chance above", "a value"),
  );
}

function provenance(stream, issue) {
  const made = issue.replay ? "made afterwards, on" : "issued";
  const asOf = issue.as_of ? `, as of ${format.period(stream, issue.as_of)}` : "";
  const time = format.instant(issue.issued_at);
  return `#${issue.id}, ${made} ${time} by model v${issue.model_version}${asOf}.`;
}

function downloads(stream, issue, query) {
  const save = (text, kind) => {
    const path = ["streams", stream.name, "forecasts", issue.id];
    const file = `${stream.name} forecast ${issue.id}.${kind}`;
    const failed = (error) => report("The download failed", error);
    const onClick = () => download(path, { ...query, format: kind }, file).catch(failed);
    return h("button", { onClick }, text);
  };
  return [save("CSV", "csv"), save("Workbook", "xlsx")];
}

function footnote(stream, count, { own }) {
  const show = format.resolving([own.hi_80 - own.lo_80 || Math.abs(own.total) / 100]);
  const band =
    own.lo_80 == null ? "" : `, with an 80% band of ${show(own.lo_80)} to ${show(own.hi_80)}`;
  const cut = count > MOST_ROWS ? ` The first ${format.number(MOST_ROWS)} are shown.` : "";
  return `Total of ${format.periods(stream, count)}: ${show(own.total)}${band}.${cut}`;
}

/** `chart` is the chart's reply, and `totals` a promise of the issue's sums for this scope. */
export async function tableCard(route, stream, series, { items, issue }, totals) {
  const points = items.filter((row) => issue && row.issue === issue.id);
  if (!points.length) {
    const advice =
      "“robustcast run” issues the next forecast, and “robustcast backfill” past ones.";
    return card(TITLE, null, empty("No issued forecast of this is kept", advice));
  }
  const own = series ?? (stream.hierarchy.length ? "total" : null);
  const loading = own == null ? summed(route, issue, points) : reshaped(route, stream, issue, own);
  const shown = await Promise.resolve(loading).catch(() => undefined);
  const why = { ...keptScope(route), forecast: issue.id };
  const content = Promise.all([loading, totals]).then(([loaded, sums]) => [
    choices(route, issue, own != null),
    loaded.problem && h("p.prose.error", { role: "alert" }, loaded.problem),
    rowsTable(stream, loaded, points),
    h("p.prose.footnote", footnote(stream, points.length, sums)),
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
    shown && downloads(stream, issue, { series, ...shown.shape }),
  );
}
