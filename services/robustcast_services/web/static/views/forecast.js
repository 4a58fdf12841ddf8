// The forecast at any date: a chart beside what happened, its table, and its totals.

import { get } from "../api.js";
import { timeChart } from "../charts/lines.js";
import * as format from "../format.js";
import { card, empty, h, note, showing } from "../parts/elements.js";
import { paging } from "../parts/tables.js";
import { choose } from "../route.js";
import { overridesCard } from "./planning/overrides.js";
import { tableCard } from "./planning/table.js";
import { totalsCard, trail } from "./planning/totals.js";

export const FORECAST_CARD = "Forecast against actual";
const PIXELS_A_PERIOD = 6;
const field = (key) => (row) => row[key];

function chart(stream, { items: rows, issue, absence, notes }, incidentMarks, key) {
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
  const dashed = stream.watch ?? "Reconstructed";
  // It also takes in the whole sums beside a partial one, so that the two lines join.
  const partial = new Map(
    rows.map((row, i) => {
      const isBeside = rows[i - 1]?.missing || rows[i + 1]?.missing;
      return [row, row.partial ?? (isBeside ? row.actual : null)];
    }),
  );
  return [
    absence && h("p.prose.lead", absence),
    timeChart({
      key,
      rows,
      lines: [
        { text: "Forecast", tone: "accent", width: 2, value: forecastIf(true) },
        { text: dashed, tone: "accent", dash: true, value: forecastIf(false) },
        { text: "Actual", tone: "text", width: 1.25, value: field("actual") },
        {
          text: "Actual, of some series",
          tone: "muted",
          dash: true,
          value: (row) => partial.get(row),
        },
      ],
      bands: [band(80, 0.2), band(95, 0.12)],
      marks: [span, ...incidentMarks.map((mark) => ({ ...mark, unshaded: true }))].filter(Boolean),
      label: (time) => format.period(stream, time),
      show: format.digits(rows),
      facts: (row) => [
        row.missing && ["Series with no value", format.number(row.missing)],
        row.issue != null && ["From forecast", `#${row.issue}`],
      ],
      timezone: stream.timezone,
      height: innerWidth > 800 ? 380 : 290,
    }),
    unissued &&
      note(
        stream.watch
          ? `${dashed}: the forecast that is watched. The solid line and the table are robustcast's.`
          : `${dashed}: this was not issued. It is what the model ` +
              `would have said at the start of the ${stream.block}, before it saw the values.`,
      ),
    notes.length > 0 && note(`Notes on forecast #${issue.id}:\n${notes.join("\n")}`),
  ];
}

function dateControls(route, { earlier, later } = {}) {
  const { at } = route.query;
  const open = (time) => choose({ at: time });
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
  const bands = stream.hierarchy.length ? "." : ". It has no bands.";
  const issue = loaded && !loaded.absence && loaded.issue;
  const parts = { series, by: route.query.down, ...paging(route) };
  const summing = issue && get(["streams", stream.name, "forecasts", issue.id, "totals"], parts);
  const [totals, overrides, ...cards] = await Promise.all([
    issue && summing.catch(() => undefined),
    overridesCard(stream, series).catch(() => undefined),
    card(
      FORECAST_CARD,
      stream.series_count > 1 && (series == null ? `The total of ${text}${bands}` : text),
      loading.then((reply) => chart(stream, reply, incidentMarks, `${series} ${query.at}`)),
      dateControls(route, loaded),
    ),
    loaded && tableCard(route, stream, series, loaded, summing),
  ]);
  return [
    totals && trail(route, totals),
    h("div.beside", { key: "forecast" }, cards),
    overrides,
    totals && (await totalsCard(route, issue, totals)),
  ];
}
