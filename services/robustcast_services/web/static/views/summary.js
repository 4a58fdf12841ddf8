// Forecast against actual, and conditional risk over time.

import { get } from "../api.js";
import { timeChart } from "../charts.js";
import * as format from "../format.js";
import { card, changed, choice, empty, go, h, href, link, tile } from "../parts.js";
import { KINDS, incidentTone } from "./incidents.js";
import { INVARIANCE, SPANS, span } from "./invariance.js";

const LISTED_SERIES = 50;
const field = (key) => (row) => row[key];
const rootOf = (key) => (row) => format.root(row[key]);

function incidentMarks(incidents, series) {
  const concerned = (i) => i.kind !== "job_failed" && (series == null || i.series.includes(series));
  return incidents
    .filter(concerned)
    .sort((a, b) => b.pages - a.pages)
    .map((incident) => ({
      from: format.seconds(incident.since),
      to: incident.closed ? format.seconds(incident.closed) : Infinity,
      tone: incidentTone(incident),
      text: KINDS[incident.kind],
      fact: [KINDS[incident.kind], `#${incident.id}`],
    }));
}

async function forecastChart(stream, series) {
  if (series == null) {
    return empty(
      "No data yet",
      "Add a source to robustcast.toml and run “robustcast run”, or push observations to the API.",
    );
  }
  const periods = Math.min(2000, Math.max(60, 6 * stream.horizon));
  const { items: rows } = await get(["streams", stream.name, "timeline"], { series, periods });
  if (!rows.length)
    return empty("Nothing recent", "This series has no recent values and no forecast.");
  const band = (level, opacity) => {
    const [low, high] = [field(`lo_${level}`), field(`hi_${level}`)];
    return { text: `${level}% band`, tone: "accent", opacity, low, high };
  };
  const origin = stream.forecast && format.seconds(stream.forecast.origin);
  const notes = stream.forecast?.notes ?? ["No forecast has been issued yet."];
  return [
    timeChart({
      rows,
      lines: [
        { text: "Forecast", tone: "accent", width: 2, value: field("forecast") },
        { text: "Actual", tone: "text", width: 1.25, value: field("actual") },
      ],
      bands: [band(80, 0.2), band(95, 0.12)],
      marks: stream.forecast
        ? [{ from: origin, to: Infinity, tone: "muted", text: "Forecast in force" }]
        : [],
      timezone: stream.timezone,
      height: 260,
    }),
    notes.length > 0 && h("p.prose.quiet", notes.join("\n")),
  ];
}

function riskChart(stream, blocks, marks, log) {
  if (!blocks.length) {
    return empty(
      "No blocks scored yet",
      "Each block is scored before it is learnt, once the model has some history.",
    );
  }
  return timeChart({
    rows: blocks.toReversed(),
    lines: [
      { text: "Each block", tone: "muted", opacity: 0.55, width: 1, value: rootOf("risk") },
      { text: "Median", tone: "good", value: rootOf("q50") },
      { text: "q90", tone: "accent", value: rootOf("q90") },
      {
        text: "q90 at γ = 1",
        tone: "accent",
        dash: true,
        width: 1.25,
        value: rootOf("unanchored_q90"),
      },
      { text: "q95", tone: "violet", width: 1.25, value: rootOf("q95") },
      { text: "q99", tone: "violet", opacity: 0.45, width: 1.25, value: rootOf("q99") },
    ],
    marks,
    log,
    timezone: stream.timezone,
    height: 240,
  });
}

function tiles({ invariance, model, series_count }, newest = {}) {
  const figure = (caption, value, show, note) =>
    tile(caption, show(value), value == null ? "not measured yet" : note);
  const rmse = (risk) => format.number(format.root(risk));
  const guarded = `1 is usual; γ guards up to ${format.number(newest.gamma)}`;
  return h(
    "div.tiles",
    tile(series_count > 1 ? "Invariance of the stream" : "Invariance", ...INVARIANCE[invariance]),
    figure(
      "Error of a bad block (q90)",
      newest.q90,
      rmse,
      `${rmse(newest.unanchored_q90)} at γ = 1`,
    ),
    figure(
      "In the 80% band",
      newest.coverage_80,
      format.percent,
      `${format.percent(newest.coverage_95)} in the 95% band`,
    ),
    figure("Present shift", newest.shift, format.number, guarded),
    model
      ? tile(
          "Live model",
          `v${model.version}`,
          model.pinned ? "pinned by a rollback" : "follows each refit",
        )
      : tile("Live model", format.ABSENT, "none fitted yet"),
  );
}

/** The open incident that is most to the point, and how many more there are. */
function banner(stream, incidents, series) {
  const urgent = incidents.filter((incident) => incident.pages && incident.status !== "resolved");
  if (!urgent.length) return null;
  const first = urgent.find((incident) => incident.series.includes(series)) ?? urgent[0];
  const more = stream.open_incidents - 1;
  return h(
    "a.banner.bad",
    { href: href(["incidents", first.id]) },
    h("strong", KINDS[first.kind]),
    h("span", first.message),
    more > 0 && h("small", `${format.number(more)} more open`),
  );
}

function seriesPicker(route, stream, ranked, series) {
  if (stream.series_count < 2) return null;
  const names = [...new Set([...ranked.map((row) => row.name), series])];
  const picker = h(
    "select",
    { ariaLabel: "Series", onchange: () => go(changed(route, { series: picker.value })) },
    names.map((value) => h("option", { value, selected: value === series }, value)),
  );
  const more = stream.series_count > LISTED_SERIES;
  return [more && link(["streams", stream.name, "series"], {}, "Search all"), picker];
}

export async function summaryTab(route, stream) {
  const chosen = route.query.series;
  const [ranked, blocks, incidents] = await Promise.all([
    get(["streams", stream.name, "series"], { limit: LISTED_SERIES }),
    get(["streams", stream.name, "risk"], { series: chosen, limit: span(route) }),
    get(["incidents"], { stream: stream.name, limit: 200 }),
  ]);
  const series = chosen ?? ranked.items[0]?.name;
  const scope = stream.series_count > 1 ? ` for ${chosen ?? "all series"}` : "";
  const log = route.query.scale === "log";
  return Promise.all([
    banner(stream, incidents.items, series),
    tiles(stream, blocks.items[0]),
    card(
      "Forecast against actual",
      "Up to the forecast in force, each block is shown as it was forecast before it was learnt.",
      forecastChart(stream, series),
      seriesPicker(route, stream, ranked.items, series),
    ),
    card(
      "Conditional risk",
      `Each block's RMSE and its rolling quantiles${scope}.`,
      riskChart(stream, blocks.items, incidentMarks(incidents.items, chosen), log),
      chosen != null &&
        stream.series_count > 1 &&
        h("a", { href: changed(route, { series: null }) }, "All series"),
      blocks.items.length > 0 && [
        choice(route, "scale", [
          ["linear", "Linear"],
          ["log", "Log"],
        ]),
        choice(route, "blocks", SPANS),
      ],
    ),
  ]);
}
