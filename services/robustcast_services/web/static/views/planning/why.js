// Why a forecast moved since an earlier one, and what it is made of.

import { get } from "../../api.js";
import { timeChart } from "../../charts/lines.js";
import * as format from "../../format.js";
import { bar, card, empty, h, labelled, name, note, select } from "../../parts/elements.js";
import { once, soon } from "../../parts/slow.js";
import { table } from "../../parts/tables.js";
import { changed, choose } from "../../route.js";
import { scopeBar, scopeOf } from "../scope.js";

const LISTED_ISSUES = 100;
const LEAST_WEIGHT = 0.005;
const ORDER = "The causes are applied in this order, each on top of those before.";
const PARTS = {
  new_observations: "New observations",
  revisions: "Revisions",
  covariates: "Changed covariates",
  refit: "The refit",
  unexplained: "Unexplained",
};

const span = (stream, rows) => format.span(stream, rows[0].time, rows.at(-1).time);

/** A sum written downward. Each line is `[title, detail, value]`, and only parts have a sign. */
function sumTable(first, parts, last) {
  const sizes = parts.map(([, , value]) => Math.abs(value));
  const largest = Math.max(0, ...sizes);
  const show = format.resolving([largest || Math.abs(last[2])]);
  const isPart = (line) => parts.includes(line);
  const title = (line) => [h(isPart(line) ? "bdi" : "strong", line[0]), h("small", line[1])];
  const amount = (line) =>
    isPart(line)
      ? [format.signed(show, line[2]), bar(largest && line[2] / largest, "signed")]
      : [h("strong", show(line[2])), bar(0, "blank")];
  const columns = [
    ["Part", title, "wraps"],
    ["Sum of the means", amount, "figure"],
  ];
  return table(columns, [first, ...parts, last]);
}

function movement(route, stream, change) {
  const { before, after, total, reasons, items: rows, by_series: moved } = change;
  const keys = Object.keys(PARTS).filter((key) => key in reasons || total[key]);
  const end = (issue, value) => [
    `Forecast #${issue.id}`,
    `from ${format.period(stream, issue.origin)}`,
    value,
  ];
  const digitsOf = (some) => format.resolving(some.map((row) => Math.abs(row.change)));
  const show = digitsOf(rows);
  const bySeries = (as) => [
    ["Series", (row) => h("a", { href: scoped(row) }, name(row.series)), "wraps"],
    ["Before", (row) => as(row.before), "figure"],
    ["After", (row) => as(row.after), "figure"],
    ...keys.map((key) => [PARTS[key], (row) => format.signed(as, row[key]), "figure"]),
  ];
  const scoped = ({ series }) => changed(route, { series, all: null });
  const whole = format.resolving([Math.abs(total.change)]);
  const verb = total.change > 0 ? "rose" : "fell";
  const share = total.before > 0 ? ` (${format.signedPercent(total.change / total.before)})` : "";
  const moves = total.change ? `${verb} by ${whole(Math.abs(total.change))}${share}` : "held";
  return [
    h("p.prose.lead", `For ${span(stream, rows)}, which both cover, the total ${moves}.`),
    h(
      "div.pair",
      sumTable(
        end(before, total.before),
        keys.map((key) => [PARTS[key], reasons[key], total[key]]),
        end(after, total.after),
      ),
      h(
        "div",
        timeChart({
          rows,
          lines: [
            { text: `#${before.id}`, tone: "text", dash: true, value: (row) => row.before },
            { text: `#${after.id}`, tone: "accent", width: 2, value: (row) => row.after },
          ],
          label: (time) => format.period(stream, time),
          show,
          facts: (row) => keys.map((key) => [PARTS[key], format.signed(show, row[key])]),
          timezone: stream.timezone,
          height: 300,
        }),
      ),
    ),
    moved.length > 0 && [
      h("h3.subheading", `Largest moves, of ${format.number(change.series_count)} series`),
      table(bySeries(digitsOf(moved)), moved),
    ],
    h("p.prose.quiet.footnote", [ORDER, ...change.notes].join("\n")),
  ];
}

function shares(stream, { issue, total, items, notes }) {
  const parts = Object.entries(total.shares)
    .sort(([, a], [, b]) => Math.abs(b) - Math.abs(a))
    .map(([covariate, share]) => [covariate, null, share]);
  return [
    sumTable(["History and the calendar", "with covariates as usual", total.history], parts, [
      `Forecast #${issue.id}`,
      span(stream, items),
      total.forecast,
    ]),
    notes.length > 0 && note(notes.join("\n")),
  ];
}

const methods = ({ weights, safeguards }) => [
  safeguards.length > 0 && h("p.prose.lead", safeguards.join("\n")),
  table(
    [
      ["Method", (row) => [format.capital(row.meaning), h("small", row.candidate)], "wraps"],
      ["Weight", (row) => [format.percent(row.weight), bar(row.weight)], "figure"],
    ],
    weights.filter((row) => row.weight >= LEAST_WEIGHT),
  ),
];

function issueChoice(route, stream, issues, chosen) {
  const text = (issue) => `#${issue.id}, from ${format.period(stream, issue.origin)}`;
  const listed = new Map(issues.map((issue) => [String(issue.id), text(issue)]));
  const pick = (key, label, value, ...first) => {
    const unlisted = value && !listed.has(value) ? [[value, `#${value}`]] : [];
    const onChange = ({ target }) => choose({ [key]: target.value || null });
    return labelled(label, select([...first, ...unlisted, ...listed], value ?? "", { onChange }));
  };
  return [
    pick("forecast", "Forecast", chosen),
    pick("against", "Against", route.query.against, ["", "The one before"]),
  ];
}

export async function whyTab(route, stream) {
  const title = "Why did it move?";
  if (!stream.forecast) {
    return card(title, null, empty("No forecast yet", "The first cycle issues one."));
  }
  const [scope, { items: issues }] = await Promise.all([
    scopeOf(route, stream),
    get(["streams", stream.name, "forecasts"], { limit: LISTED_ISSUES }),
  ]);
  const { series } = scope;
  const { forecast = String(stream.forecast.id), against } = route.query;
  const path = ["streams", stream.name, "forecasts", forecast];
  const makeUp = soon([...path, "make-up"], { series });
  const nothing = (error) => {
    if (![404, 422].includes(error.status)) throw error;
    return empty("Nothing to compare", error.message);
  };
  const of = stream.series_count > 1 ? `, for ${scope.text}` : "";
  const averaged = scope.hasMembers ? " Weights are averaged over the series." : "";
  const [moved, ...pair] = await Promise.all([
    card(
      title,
      `The change in ${stream.target} between two forecasts${of}.`,
      once(soon([...path, "change"], { series, against }), (change) =>
        movement(route, stream, change),
      ).catch(nothing),
      issueChoice(route, stream, issues, forecast),
    ),
    card(
      "What it is made of",
      "What each covariate adds or takes away by differing from its usual value.",
      once(makeUp, (reply) => shares(stream, reply)),
    ),
    card(
      "The methods that it blends",
      `Methods that have forecast well lately get more weight.${averaged}`,
      once(makeUp, methods),
    ),
  ]);
  return [scopeBar(route, stream, scope), moved, h("div.pair", pair)];
}
