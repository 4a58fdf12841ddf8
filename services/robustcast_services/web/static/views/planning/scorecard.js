// How good the issued forecasts were, beside naive and external ones.

import * as format from "../../format.js";
import { card, empty, h, labelled, name, select, showing } from "../../parts/elements.js";
import { once, soon } from "../../parts/slow.js";
import { table } from "../../parts/tables.js";
import { choose } from "../../route.js";
import { scopeBar, scopeOf } from "../scope.js";

const OWN = "robustcast";
const CALENDAR_WINDOWS = 13;
const NO_DATES = { since: null, until: null };
const UNSORTED = { sort: null, descending: null };
const WORST_FIRST = { sort: "total_error", descending: true };
const WEEKDAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday".split(" ");
const GLOSSARY =
  "Total error is the sum of the median forecast's absolute errors, and Miss (WAPE) is that as a " +
  "share of the actual total. Bias is how far the means' total lay above it, and sorts by its " +
  "size. MASE is the typical error over that of a naive forecast " +
  "on past data. RMSE counts large errors most. Pinball also judges the 80% band. Lower is " +
  "better. Seasonal naive repeats the last week, or the last year of slower data.";

const perCent = (value) => (value == null ? format.ABSENT : `${value.toFixed(1)}%`);
const whose = (row) => h(row.forecast === OWN ? "strong" : "span", name(row.forecast));
/** The worst come first: the highest, or the lowest share in a band. */
const figure = (title, key, show) => {
  const order = key.startsWith("coverage") ? key : `-${key}`;
  return [title, (row) => show(row[key]), "figure", order];
};
const FIGURES = [
  figure("Total error", "total_error", format.number),
  figure("Miss (WAPE)", "wape", perCent),
  figure("Bias", "bias", (value) => format.signed(perCent, value)),
  figure("MASE", "mase", format.number),
  figure("RMSE", "rmse", format.number),
  figure("Pinball", "pinball", format.number),
  figure("In the 80% band", "coverage_80", perCent),
  figure("In the 95% band", "coverage_95", perCent),
  figure("Values", "rows", format.number),
];

function basis(stream, scope, by, card) {
  const { issues, issues_in_window: all, replays, series_count: count } = card;
  const of = scope.series == null ? format.count(count, "series", "series") : scope.text;
  const spaced = issues < all ? `, evenly spaced among ${format.number(all)}` : "";
  return [
    `${format.span(stream, card.since, card.until)}, for ${of}: ` +
      `${format.count(issues, "forecast")}${spaced}, as issued.`,
    replays > 0 && `Of them, ${format.number(replays)} came from a backfill or a replay.`,
    stream.watch &&
      !card.items.some((row) => row.forecast === stream.watch) &&
      `${stream.watch} is not scored here: its values came only after these forecasts.`,
    card.cumulative && "Figures are those of running totals.",
    scope.series == null &&
      stream.hierarchy.length > 0 &&
      `The hierarchy's totals are left out${by === "level" ? " of the first table" : ""}.`,
  ]
    .filter(Boolean)
    .join(" ");
}

function split(route, by, { by: rows, groups }) {
  const label = ({ group }) => (by === "weekday" ? WEEKDAYS[group - 1] : (group ?? format.ABSENT));
  const shown = new Set(rows.map((row) => row.group)).size;
  const part = shown < groups ? `, ${shown} of ${format.number(groups)}` : "";
  return [
    h("h3.subheading", `By ${by}${part}`),
    table(
      [[format.capital(by), (row) => name(label(row)), "wraps"], ["Forecast", whose], ...FIGURES],
      rows,
      route,
    ),
  ];
}

function scores(route, stream, scope, by, card) {
  if (!card.items.length) {
    const advice =
      "No forecast of this window has an actual value yet. Choose a longer " +
      "window, or issue past forecasts with “robustcast backfill”.";
    return empty("Nothing to score", advice);
  }
  return [
    h("p.prose.lead", card.verdict),
    h("p.prose.basis", basis(stream, scope, by, card)),
    table([["Forecast", whose, "wraps"], ...FIGURES], card.items),
    by && split(route, by, card),
    h("p.prose.quiet.footnote", GLOSSARY),
  ];
}

/** The calendar months up to the newest data or, for slower data, the years. */
function calendarWindows({ last_observed: last, block }) {
  const [year, month] = last.split("-").map(Number);
  const back = [...Array(CALENDAR_WINDOWS).keys()];
  if (!["day", "week"].includes(block)) return back.map((n) => String(year - n));
  return back.map((n) => new Date(Date.UTC(year, month - 1 - n)).toISOString().slice(0, 7));
}

/** The last periods, a month or a year, or any dates. */
function windowFields({ query }, stream, usual) {
  const { since, until, periods } = query;
  const counts = [...new Set([usual, 3 * usual, 12 * usual, Number(periods ?? usual)])];
  const named = calendarWindows(stream);
  const isNamed = since === until && named.includes(since);
  const chosen = isNamed ? since : since || until ? "dates" : `last ${periods ?? usual}`;
  const options = [
    ...counts.map((n) => [`last ${n}`, `Last ${format.periods(stream, n)}`]),
    ...named.map((each) => [each, each]),
    ...(chosen === "dates" ? [["dates", "These dates"]] : []),
  ];
  const onChange = ({ target: { value } }) => {
    const [, count] = value.match(/^last (.+)/) ?? [];
    const span = count ? null : value;
    choose({ periods: count, since: span, until: span });
  };
  const date = (key, label) => {
    // Typing a year passes through 0002, 0020 and 0202.
    const onChange = ({ target: { value } }) =>
      (!value || value >= "1000") && choose({ ...(isNamed && NO_DATES), [key]: value || null });
    const ref = showing(isNamed ? null : query[key]);
    return labelled(label, h("input", { type: "date", ref, onChange }));
  };
  return [
    labelled("Window", select(options, chosen, { onChange })),
    date("since", "From"),
    date("until", "Through"),
  ];
}

export async function scorecardTab(route, stream) {
  if (!stream.forecast) {
    return card("Scorecard", null, empty("No forecast yet", "The first cycle issues one."));
  }
  const scope = await scopeOf(route, stream);
  const usual = Math.max(4 * stream.horizon, 28);
  const splits = [
    "step",
    ...(stream.block === "day" ? ["weekday"] : []),
    ...(["second", "minute"].includes(stream.period) ? ["hour"] : []),
    ...(scope.series == null ? ["series", ...stream.splits] : []),
    ...(scope.series == null && stream.hierarchy.length ? ["level"] : []),
  ];
  const by = splits.find((each) => each === route.query.by);
  const onChange = ({ target }) => choose({ by: target.value || null, ...UNSORTED });
  const options = [["", "Nothing"], ...splits.map((each) => [each, each])];
  // Groups with no order of their own start with the worst.
  const isRanked = by === "series" || stream.splits.includes(by);
  const asked = { ...(isRanked && !route.query.sort && WORST_FIRST), ...route.query };
  const { periods = usual, since, until, sort } = asked;
  const order = { sort, descending: Boolean(asked.descending) };
  const query = { series: scope.series, periods, since, until, by, ...(sort && order) };
  return [
    scopeBar(route, stream, scope),
    await card(
      "Scorecard",
      "The forecasts that were issued, against what happened.",
      once(soon(["streams", stream.name, "scorecard"], query), (reply) =>
        scores({ ...route, query: asked }, stream, scope, by, reply),
      ),
      windowFields(route, stream, usual),
      labelled("Split by", select(options, by ?? "", { onChange })),
    ),
  ];
}
