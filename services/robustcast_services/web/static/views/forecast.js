// The forecast at any date: a chart beside what happened, and a table to download.

import { download, get } from "../api.js";
import { timeChart } from "../charts/lines.js";
import * as format from "../format.js";
import { report } from "../parts/dialog.js";
import { card, empty, h, note, showing } from "../parts/elements.js";
import { table } from "../parts/tables.js";
import { changed, go } from "../route.js";

export const FORECAST_CARD = "Forecast against actual";
const MOST_ROWS = 1000;
const PIXELS_A_PERIOD = 6;
const OWN_FIELDS = new Set("time actual forecast issue model lo_80 hi_80 lo_95 hi_95".split(" "));
const field = (key) => (row) => row[key];

/** Digits follow the width of the band or, with none, the movement of the values. */
function digits(rows) {
  const widths = rows.map((row) => row.hi_80 - row.lo_80).filter((width) => width > 0);
  const values = rows.map((row) => row.actual ?? row.forecast).filter((value) => value != null);
  const moves = values.slice(1).map((value, i) => Math.abs(value - values[i]));
  return format.resolving(widths.length ? widths : moves);
}

function chart(stream, { items: rows, issue }, incidentMarks) {
  const band = (level, opacity) => {
    const [low, high] = [field(`lo_${level}`), field(`hi_${level}`)];
    return { text: `${level}% band`, tone: "accent", opacity, low, high };
  };
  const forecastIf = (issued) => (row) => ((row.issue != null) === issued ? row.forecast : null);
  const own = rows.filter((row) => issue && row.issue === issue.id);
  const span = own.length > 0 && {
    from: format.seconds(own[0].time),
    to: format.seconds(own.at(-1).time),
    tone: "muted",
    text: issue.id === stream.forecast?.id ? "Forecast in force" : `Forecast #${issue.id}`,
    short: issue.id === stream.forecast?.id ? "In force" : "In the table",
  };
  const unissued = rows.some((row) => forecastIf(false)(row) != null);
  return [
    timeChart({
      rows,
      lines: [
        { text: "Forecast", tone: "accent", width: 2, value: forecastIf(true) },
        { text: "Reconstructed", tone: "accent", dash: true, value: forecastIf(false) },
        { text: "Actual", tone: "text", width: 1.25, value: field("actual") },
      ],
      bands: [band(80, 0.2), band(95, 0.12)],
      marks: [span, ...incidentMarks.map((mark) => ({ ...mark, unshaded: true }))].filter(Boolean),
      label: (time) => format.period(stream, time),
      show: digits(rows),
      facts: (row) => [row.issue != null && ["From forecast", `#${row.issue}`]],
      timezone: stream.timezone,
      height: 290,
    }),
    unissued &&
      note(
        "Reconstructed: this was not issued. It is what the model " +
          `would have said at the start of the ${stream.block}, before it saw the values.`,
      ),
  ];
}

/** The title and the format of a column that a forecast has beside the usual ones. */
function furtherColumn(key, show) {
  const [, quantile] = key.match(/^q_(.+)/) ?? [];
  const [, threshold] = key.match(/^p_above_(.+)/) ?? [];
  if (quantile) return [`${format.number(quantile * 100)}% quantile`, show];
  if (threshold) return [`Chance above ${threshold}`, format.percent];
  return [format.words(key), (value) => (typeof value === "string" ? value : show(value))];
}

function forecastTable(stream, { items, issue }) {
  const rows = items.filter((row) => issue && row.issue === issue.id);
  if (!rows.length) {
    const advice =
      "“robustcast run” issues the next forecast, and “robustcast backfill” past ones.";
    return empty("No issued forecast of this is kept", advice);
  }
  const show = digits(items);
  const has = (key) => rows.some((row) => row[key] != null);
  const figure = (title, key, as = show) => has(key) && [title, (row) => as(row[key]), "figure"];
  const band = (level, classes) => {
    const range = (row) => `${show(row[`lo_${level}`])} to ${show(row[`hi_${level}`])}`;
    return has(`lo_${level}`) && [`${level}% band`, range, classes];
  };
  const further = Object.keys(rows[0]).filter((key) => !OWN_FIELDS.has(key));
  const columns = [
    ["Time", (row) => format.period(stream, row.time)],
    figure("Forecast", "forecast"),
    figure("Actual", "actual"),
    band(80, "figure"),
    ...further.map((key) => {
      const [title, as] = furtherColumn(key, show);
      return figure(title, key, as);
    }),
  ];
  const sum = rows.reduce((total, row) => total + row.forecast, 0);
  const cut = rows.length > MOST_ROWS ? ` The first ${format.number(MOST_ROWS)} are shown.` : "";
  const region = { tabIndex: 0, role: "group", "aria-label": "Rows of the forecast" };
  return [
    h("div.rows", region, table(columns, rows.slice(0, MOST_ROWS))),
    h("p.prose.footnote", `Total of ${format.count(rows.length, "period")}: ${show(sum)}.${cut}`),
    issue.notes.length > 0 && note(`Notes when it was issued:\n${issue.notes.join("\n")}`),
  ];
}

function provenance(stream, issue) {
  const made = issue.replay ? "made afterwards, on" : "issued";
  const asOf = issue.as_of ? `, as of ${format.period(stream, issue.as_of)}` : "";
  const time = format.instant(issue.issued_at);
  return `#${issue.id}, ${made} ${time} by model v${issue.model_version}${asOf}.`;
}

function downloads(stream, issue, series) {
  const save = (text, kind) => {
    const path = ["streams", stream.name, "forecasts", issue.id];
    const file = `${stream.name} forecast ${issue.id}.${kind}`;
    const failed = (error) => report("The download failed", error);
    const onClick = () => download(path, { series, format: kind }, file).catch(failed);
    return h("button", { onClick }, text);
  };
  return [save("CSV", "csv"), save("Workbook", "xlsx")];
}

function dateControls(route, { earlier, later } = {}) {
  const { at } = route.query;
  const open = (time) => go(changed(route, { at: time }));
  const step = (text, to, disabled) => h("button", { disabled, onClick: () => open(to) }, text);
  // Typing a year passes through 0002, 0020 and 0202.
  const onChange = ({ target: { value } }) => value >= "1000" && open(value);
  return [
    h("input", {
      type: "date",
      "aria-label": "Date",
      ref: showing(at?.slice(0, 10)),
      onChange,
    }),
    step("Earlier", earlier, !earlier),
    step("Later", later, !at),
    step("Latest", null, !at),
  ];
}

export async function forecastCards(route, stream, { series, text }, incidentMarks) {
  if (!stream.frequency) {
    const advice = "Add a source to robustcast.toml and run “robustcast run”, or push to the API.";
    return card(FORECAST_CARD, null, empty("No data yet", advice));
  }
  const room = Math.round(innerWidth / PIXELS_A_PERIOD) - stream.horizon;
  const wanted = Math.min(Math.max(60, 7 * stream.horizon), Math.max(room, stream.horizon));
  const query = { series, at: route.query.at, periods: Math.min(2000, wanted) };
  const loading = get(["streams", stream.name, "chart"], query);
  const loaded = await loading.catch(() => undefined);
  const scope =
    series == null ? `The total of ${text}, where none lacks a value. It has no bands.` : text;
  const cards = await Promise.all([
    card(
      FORECAST_CARD,
      stream.series_count > 1 && scope,
      loading.then((reply) => chart(stream, reply, incidentMarks)),
      dateControls(route, loaded),
    ),
    loaded &&
      card(
        "Forecast table",
        loaded.issue &&
          provenance(stream, loaded.issue) +
            (series == null ? " The files list every series." : ""),
        forecastTable(stream, loaded),
        loaded.issue && downloads(stream, loaded.issue, series),
      ),
  ]);
  return h("div.beside", cards);
}
