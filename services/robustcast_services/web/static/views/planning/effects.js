// What each covariate does to the forecast, and how the model would stand up to shifts.

import { responseChart } from "../../charts/lines.js";
import * as format from "../../format.js";
import { badge, card, empty, h, name } from "../../parts/elements.js";
import { once, soon } from "../../parts/slow.js";
import { table } from "../../parts/tables.js";
import { scopeBar, scopeOf } from "../scope.js";

const MOST_CURVES = 12;
const ICP = {
  cause: "A cause",
  "not shown": "Not shown to be a cause",
  "every set rejected": "No set holds",
  "too little data": "Too little data",
};

const signed = (value) => (value == null ? format.ABSENT : format.signed(format.number, value));
const footnote = (notes) => notes.length > 0 && h("p.prose.quiet.footnote", notes.join("\n"));

function step(row) {
  if (row.label != null) return `“${row.label}”, against the commonest label`;
  if (row.to_value == null) return "has not varied";
  return `per unit, from ${format.number(row.from_value)} to ${format.number(row.to_value)}`;
}

function effectsTable(stream, { items, notes }) {
  const interval = (row) =>
    row.lo_95 == null ? "None found" : `${signed(row.lo_95)} to ${signed(row.hi_95)}`;
  const delay = (row) =>
    row.delay == null ? format.ABSENT : row.delay ? format.periods(stream, row.delay) : "None";
  const held = ({ invariant }) =>
    invariant == null
      ? format.ABSENT
      : badge(...(invariant ? ["good", "Steady"] : ["warn", "Changed"]));
  const columns = [
    ["Covariate", (row) => [name(row.covariate), h("small", step(row))], "wraps"],
    ["Effect", (row) => signed(row.effect), "figure"],
    ["95% interval", (row) => (row.effect == null ? format.ABSENT : interval(row)), "figure"],
    ["Elasticity", (row) => signed(row.elasticity), "figure"],
    ["Delay", delay, "figure"],
    ["Over time", held],
    ["ICP", (row) => ICP[row.icp] ?? format.ABSENT, "wraps"],
  ];
  return [table(columns, items), footnote(notes)];
}

function curves(stream, reply) {
  const covariates = [...new Set(reply.curves.map((point) => point.covariate))];
  const chart = (covariate) => {
    const rows = reply.curves.filter((point) => point.covariate === covariate);
    return h("div", { key: covariate }, responseChart({ rows, x: covariate, y: stream.target }));
  };
  if (!covariates.length) return empty("No curve", "No covariate has varied yet.");
  return [
    h("div.curves", covariates.slice(0, MOST_CURVES).map(chart)),
    covariates.length > MOST_CURVES && footnote([`The first ${MOST_CURVES} covariates.`]),
  ];
}

function stressTable({ items, notes }) {
  const figure = (title, key) => [title, (row) => format.number(row[key]), "figure"];
  const columns = [
    ["Shift", (row) => `${format.number(row.shift)} × as much`],
    figure("RMSE", "rmse"),
    figure("RMSE in a bad spell", "tail_rmse"),
    figure("Best γ", "gamma"),
    figure("RMSE with it", "rmse_at_gamma"),
  ];
  return [table(columns, items), footnote(notes)];
}

export async function effectsTab(route, stream) {
  if (!stream.model) {
    return card("Effects", null, empty("No model yet", "The first cycle fits one."));
  }
  const scope = await scopeOf(route, stream);
  const ask = (what) => soon(["streams", stream.name, what], { series: scope.series });
  const effects = ask("effects");
  const unless = (title) => (error) => {
    if (error.status !== 422) throw error;
    return empty(title, error.message);
  };
  const cards = await Promise.all([
    card(
      "Effects",
      `What each covariate adds to ${stream.target} in one period` +
        (scope.hasMembers ? ", if it changes in every series." : "."),
      once(effects, (reply) => effectsTable(stream, reply)).catch(unless("No effects")),
    ),
    effects.then(
      () =>
        card(
          "Curves",
          "The forecast for a period, had the covariate long stood at each value. " +
            "The shade is the doubt about a move from its usual one.",
          once(effects, (reply) => curves(stream, reply)),
        ),
      () => null,
    ),
    card(
      "Stress test",
      "One series' error without its recent values, if the world shifted more than it has. " +
        "4 × stands for shifts of twice the size.",
      once(ask("stress"), stressTable).catch(unless("No stress test")),
    ),
  ]);
  return [scopeBar(route, stream, scope), cards];
}
