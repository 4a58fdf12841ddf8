// How good the issued forecasts were, beside naive and external ones.

import * as format from "../../format.js";
import { card, choice, empty, h, labelled, name, select } from "../../parts/elements.js";
import { once, soon } from "../../parts/slow.js";
import { table } from "../../parts/tables.js";
import { choose } from "../../route.js";
import { scopeBar, scopeOf } from "../scope.js";

const OWN = "robustcast";
const WEEKDAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday".split(" ");
const GLOSSARY =
  "Miss (WAPE) is the sum of the absolute errors, as a share of the actual total. Bias is how far " +
  "the forecasts' total lay above it. MASE is the typical error over that of a naive forecast " +
  "on past data. RMSE counts large errors most. Pinball also judges the 80% band. Lower is " +
  "better. Seasonal naive repeats the last week, or the last year of slower data.";

const perCent = (value) => (value == null ? format.ABSENT : `${value.toFixed(1)}%`);
const whose = (row) => h(row.forecast === OWN ? "strong" : "span", name(row.forecast));
const figure = (title, key, show) => [title, (row) => show(row[key]), "figure"];
const FIGURES = [
  figure("Miss (WAPE)", "wape", perCent),
  figure("Bias", "bias", (value) => format.signed(perCent, value)),
  figure("MASE", "mase", format.number),
  figure("RMSE", "rmse", format.number),
  figure("Pinball", "pinball", format.number),
  figure("In the 80% band", "coverage_80", perCent),
  figure("In the 95% band", "coverage_95", perCent),
  figure("Values", "rows", format.number),
];

function basis(stream, scope, card) {
  const { issues, issues_in_window: all, replays, series_count: count } = card;
  const of = scope.series == null ? format.count(count, "series", "series") : scope.text;
  const spaced = issues < all ? `, evenly spaced among ${format.number(all)}` : "";
  return [
    `${format.period(stream, card.since)} to ${format.period(stream, card.until)}, for ${of}: ` +
      `${format.count(issues, "forecast")}${spaced}, as issued.`,
    replays > 0 && `Of them, ${format.number(replays)} came from a backfill or a replay.`,
    stream.watch &&
      !card.items.some((row) => row.forecast === stream.watch) &&
      `${stream.watch} is not scored here: its values came only after these forecasts.`,
    card.cumulative && "Figures are those of running totals.",
    scope.series == null && stream.hierarchy.length > 0 && "The hierarchy's totals are left out.",
  ]
    .filter(Boolean)
    .join(" ");
}

function split(by, { by: rows, groups }) {
  const label = ({ group }) => (by === "weekday" ? WEEKDAYS[group - 1] : (group ?? format.ABSENT));
  const shown = new Set(rows.map((row) => row.group)).size;
  const part = shown < groups ? `, ${shown} of ${format.number(groups)}` : "";
  const order = by === "series" ? ", the largest total error first" : "";
  return [
    h("h3.subheading", `By ${by}${part}${order}`),
    table(
      [[format.capital(by), (row) => name(label(row)), "wraps"], ["Forecast", whose], ...FIGURES],
      rows,
    ),
  ];
}

function scores(stream, scope, by, card) {
  if (!card.items.length) {
    const advice =
      "No forecast that was issued in this window has an actual value yet. Choose a longer " +
      "window, or issue past forecasts with “robustcast backfill”.";
    return empty("Nothing to score", advice);
  }
  return [
    h("p.prose.lead", card.verdict),
    h("p.prose.basis", basis(stream, scope, card)),
    table([["Forecast", whose, "wraps"], ...FIGURES], card.items),
    by && split(by, card),
    h("p.prose.quiet.footnote", GLOSSARY),
  ];
}

export async function scorecardTab(route, stream) {
  if (!stream.forecast) {
    return card("Scorecard", null, empty("No forecast yet", "The first cycle issues one."));
  }
  const scope = await scopeOf(route, stream);
  const usual = Math.max(4 * stream.horizon, 28);
  const windows = [1, 3, 12].map((n) => [String(n * usual), format.periods(stream, n * usual)]);
  const splits = [
    "step",
    ...(stream.block === "day" ? ["weekday"] : []),
    ...(["second", "minute"].includes(stream.period) ? ["hour"] : []),
    ...(scope.series == null ? ["series", ...stream.splits] : []),
    ...(scope.series == null && stream.hierarchy.length ? ["level"] : []),
  ];
  const by = splits.find((each) => each === route.query.by);
  const onChange = ({ target }) => choose({ by: target.value || null });
  const options = [["", "Nothing"], ...splits.map((each) => [each, each])];
  const query = { series: scope.series, periods: route.query.periods ?? usual, by };
  return [
    scopeBar(route, stream, scope),
    await card(
      "Scorecard",
      "The forecasts that were issued, against what happened.",
      once(soon(["streams", stream.name, "scorecard"], query), (reply) =>
        scores(stream, scope, by, reply),
      ),
      choice(route, "periods", windows),
      labelled("Split by", select(options, by ?? "", { onChange })),
    ),
  ];
}
