// How one scope of a stream stands: its figures, its forecast, and its errors over time.

import { get } from "../api.js";
import { timeChart } from "../charts/lines.js";
import * as format from "../format.js";
import { banner, card, choice, empty, h, note, tile } from "../parts/elements.js";
import { choose, href } from "../route.js";
import { FORECAST_CARD, forecastCards } from "./forecast.js";
import { KINDS, incidentTone, unheardBanner } from "./incidents.js";
import { INVARIANCE, span, spanChoice } from "./invariance.js";
import { scopeBar, scopeOf } from "./scope.js";

const POOLED = "Errors and shares are those of the single series, taken together.";
const isIssued = (block) => block.replayed_rows === 0;
const rootOf = (key) => (row) => format.root(row[key]);

function incidentMarks(incidents, series) {
  return incidents
    .filter((i) => !i.by_clock && (series == null || i.series.includes(series)))
    .sort((a, b) => b.pages - a.pages)
    .map((incident) => ({
      from: format.seconds(incident.since),
      to: incident.closed ? format.seconds(incident.closed) : Infinity,
      tone: incidentTone(incident),
      text: KINDS[incident.kind],
      short: `#${incident.id}`,
      href: href(["incidents", incident.id]),
    }));
}

function errorChart(route, stream, blocks, marks) {
  if (!blocks.length) {
    return empty("No errors measured yet", "They appear once the model has some history.");
  }
  const unit = stream.block;
  const issued = (block) => Boolean(stream.watch) || isIssued(block);
  const riskIf = (wanted) => (block) => (issued(block) === wanted ? format.root(block.risk) : null);
  const lines = [
    { text: `Each ${unit}`, tone: "muted", width: 1, value: riskIf(true) },
    { text: "Replayed", tone: "muted", opacity: 0.6, width: 1, dash: true, value: riskIf(false) },
    { text: `Typical ${unit}`, tone: "good", value: rootOf("q50") },
    { text: `Bad ${unit} (1 in 10)`, tone: "accent", value: rootOf("q90") },
  ];
  const detail = route.query.lines === "all" && [
    { text: "1 in 20", tone: "violet", width: 1.25, value: rootOf("q95") },
    { text: "1 in 100", tone: "violet", opacity: 0.45, width: 1.25, value: rootOf("q99") },
  ];
  const pick = ({ time }) => {
    // A date stands for the whole day, whenever its forecast starts.
    choose({ at: unit === "day" ? time.slice(0, 10) : time });
    document.querySelector(`[aria-label="${FORECAST_CARD}"]`).scrollIntoView({ block: "nearest" });
  };
  return [
    timeChart({
      rows: blocks.toReversed(),
      lines: [...lines, ...(detail || [])],
      marks,
      pick,
      label: (time) => format.block(stream, time),
      log: route.query.scale === "log",
      timezone: stream.timezone,
      height: 240,
    }),
    note(
      (stream.watch
        ? ""
        : "Each value is scored against the last forecast that was issued for it. Before the first " +
          "forecast a replay stands in, which knows the inputs as they were observed. ") +
        `Errors follow actual values that are corrected or withdrawn within ` +
        `${format.blocks(stream, stream.quantile_blocks)}, but not later. A forecast that a wrong ` +
        "value misled keeps its error.",
    ),
    detail &&
      note(
        `Risk is the mean squared error of a block, here one ${unit}, and is drawn as its square ` +
          "root. The lines are its rolling 0.5, 0.9, 0.95 and 0.99 quantiles.",
      ),
  ];
}

function tiles(stream, { figures }, blocks) {
  const [newest = {}] = blocks;
  const { invariance, model, series_count, block: unit = "period" } = stream;
  const unmeasured = blocks.length ? "nothing recent to score" : "not measured yet";
  const figure = (caption, value, show, window) =>
    tile(caption, show(value), value == null ? unmeasured : window);
  const rmse = (risk) => format.number(format.root(risk));
  const inWindow = blocks.slice(0, stream.quantile_blocks);
  const counted = newest.replayed_blocks === 0 ? inWindow.filter(isIssued) : inWindow;
  const replayed = newest.replayed_blocks > 0 ? ` (${newest.replayed_blocks} replayed)` : "";
  const until = format.block(stream, newest.time);
  const longer = `${format.blocks(stream, counted.length)} to ${until}${replayed}`;
  const inWider = `${format.percent(figures.coverage_95)} in the 95% band`;
  const standing = model?.pinned ? "pinned" : "follows each refit";
  return h(
    "div.tiles",
    figure("Recent error", figures.error, format.number, format.recent(stream)),
    figure("Typical error", newest.q50, rmse, `the median of ${longer}`),
    figure(`Bad-${unit ?? "period"} error`, newest.q90, rmse, `1 in 10 of ${longer} were worse`),
    stream.watch
      ? tile("Watched forecast", stream.watch, "the errors are its own; it has no bands")
      : figure(
          "In the 80% band",
          figures.coverage_80,
          format.percent,
          `${format.recent(stream)}; ${inWider}`,
        ),
    tile(`Relation${series_count > 1 ? ", all series" : ""}`, ...INVARIANCE[invariance]),
    tile("Live model", model ? `v${model.version}` : format.ABSENT, model ? standing : "none yet"),
  );
}

/** Said once missing or wrong plans make up a tenth of the squared error. */
function plansNote(stream, { figures: { error, informed_error: informed } }) {
  const share = 1 - (informed / error) ** 2;
  return (
    informed != null &&
    share >= 0.1 &&
    note(
      `${format.percent(share)} of the recent squared error came from missing or wrong plans. ` +
        `With ${format.some(stream.known, 4)} as later observed, the error would have been ` +
        `${format.number(informed)}. Load better future values, such as a weather forecast.`,
    )
  );
}

/** The open incident that is most to the point, and how many more there are. */
function incidentBanner(stream, incidents, series) {
  const urgent = incidents.filter((incident) => incident.pages && incident.status !== "resolved");
  if (!urgent.length) return null;
  const first = urgent.find((incident) => incident.series.includes(series)) ?? urgent[0];
  const more = stream.open_incidents - 1;
  // The first sentence has the place and the date.
  const [headline] = first.message.split(/(?<=\.) (?=[A-Z])/);
  const others = more > 0 && `${format.number(more)} more open`;
  return banner({ href: href(["incidents", first.id]) }, KINDS[first.kind], headline, others);
}

export async function summaryTab(route, stream) {
  const [scope, incidents] = await Promise.all([
    scopeOf(route, stream),
    get(["incidents"], { stream: stream.name, limit: 200 }),
  ]);
  const { series } = scope;
  const marks = incidentMarks(incidents.items, series);
  const [{ items: blocks }, forecast] = await Promise.all([
    get(["streams", stream.name, "risk"], { series, limit: span(route) }),
    forecastCards(route, stream, scope, marks),
  ]);
  const of = stream.series_count > 1 ? `, for ${scope.text}` : "";
  const scales = Object.entries({ linear: "Linear", log: "Log" });
  const details = Object.entries({ few: "Simple", all: "Detailed" });
  return [
    unheardBanner([stream]),
    incidentBanner(stream, incidents.items, series),
    scopeBar(route, stream, scope, POOLED),
    tiles(stream, scope, blocks),
    plansNote(stream, scope),
    forecast,
    await card(
      "Errors over time",
      blocks.length > 0 &&
        `The root mean squared error of each ${stream.block}${of}. Click one to see its forecast.`,
      errorChart(route, stream, blocks, marks),
      blocks.length > 0 && [
        choice(route, "lines", details),
        choice(route, "scale", scales),
        spanChoice(route, stream),
      ],
    ),
  ];
}
