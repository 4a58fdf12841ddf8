// What still holds: evidence by variable and time, ICP, and what gamma buys.

import { get } from "../api.js";
import { heatMap } from "../charts/heatmap.js";
import { curveChart } from "../charts/lines.js";
import * as format from "../format.js";
import { badge, card, choice, empty, h, link, name, note } from "../parts/elements.js";
import { table } from "../parts/tables.js";

const MOST_VARIABLES = 16;
const MOST_BREAKS = 3;

export const INVARIANCE = {
  holds: ["Steady", "no sign of a new break"],
  broken: ["Changed", "the level, the pattern or an input's effect has moved"],
  never_invariant: ["Never steady", "but no worse than before"],
  insufficient_evidence: ["Unknown", "too little evidence so far"],
};

export const span = (route) => route.query.blocks ?? "120";
export const spanChoice = (route, stream) =>
  choice(route, "blocks", [
    ["120", format.blocks(stream, 120)],
    ["365", "365"],
    ["1000", "1,000"],
  ]);

// Up to half the threshold is ordinary, above all for the strongest of thousands of series.
const LEVELS = [
  { below: 0.5, text: "No sign of change", tone: "good", opacity: 0.16 },
  { below: 0.75, text: "Slight doubt", tone: "amber", opacity: 0.28 },
  { below: 1, text: "Mounting evidence", tone: "amber", opacity: 0.8 },
  {
    below: Infinity,
    text: "Past the threshold, or named by an incident",
    tone: "bad",
    opacity: 0.9,
  },
];

/** From its onset, an incident marks its variables, or the level if that is its cause. */
function names({ since, closed, variables, details }, variable, time) {
  const end = closed ? format.seconds(closed) : Infinity;
  const during = format.seconds(since) <= format.seconds(time) && format.seconds(time) < end;
  // Incidents of the first release have no cause, and meant the level if they named nothing.
  const ofLevel = !variables.length && details.cause !== null && details.cause !== "noise";
  return during && (ofLevel ? variable == null : variables.includes(variable));
}

async function evidenceMap(route, stream, asked) {
  const [page, breaks] = await Promise.all([
    get(["streams", stream.name, "evidence"], { blocks: span(route), limit: MOST_VARIABLES }),
    asked,
  ]);
  const cell = (variable, { time, evidence, series }) => {
    const incident = breaks.items.find((each) => names(each, variable, time));
    // An alarm clears its series' evidence, so under an incident the strongest is another's.
    const facts = incident
      ? [
          ["Incident", `#${incident.id}`],
          ["Changed in", format.some(incident.series, 3)],
        ]
      : [
          ["Evidence", `${format.percent(evidence)} of the threshold`],
          stream.series_count > 1 && ["Strongest in", series ?? "all series together"],
        ];
    if (evidence == null && !incident) return null;
    const level = incident ? LEVELS.at(-1) : LEVELS.find(({ below }) => evidence < below);
    return [time, { level, facts }];
  };
  const rows = page.items.map(({ variable, blocks }) => ({
    text: variable ?? "(level)",
    cells: new Map(blocks.map((block) => cell(variable, block)).filter(Boolean)),
  }));
  if (!rows.some((row) => row.cells.size)) {
    return empty("Too little evidence", "The monitor needs more history to learn what is usual.");
  }
  const times = [...new Set(page.items.flatMap((row) => row.blocks.map((block) => block.time)))];
  times.sort((a, b) => format.seconds(a) - format.seconds(b));
  const unexplained = breaks.items.find((each) => !each.closed && each.details.cause === null);
  return [
    heatMap({
      times,
      rows,
      levels: LEVELS,
      timezone: stream.timezone,
      label: (time) => format.block(stream, time),
    }),
    unexplained &&
      note(
        `Incident #${unexplained.id} is open, but singles out no cause. The map need not show it: ` +
          "large errors alone can reveal a break.",
      ),
    rows.some((row) => row.cells.size < times.length) &&
      note(`A gap marks a ${stream.block} that was not tested, such as a holiday.`),
    page.next != null && note(`The ${MOST_VARIABLES} variables with the most evidence.`),
  ];
}

const isUnfound = ([low, high]) => low === 0 && high === 0;

function interval([low, high]) {
  if (low == null && high == null) return "Cannot tell";
  if (isUnfound([low, high])) return "None found";
  const reach = 1.15 * Math.max(Math.abs(low ?? 0), Math.abs(high ?? 0)) || 1;
  const [left, right] = [low ?? -reach, high ?? reach].map((end) => 50 + (50 * end) / reach);
  const fill = h("i", { style: { left: `${left}%`, width: `${right - left}%` } });
  const [from, to] = [
    low == null ? "−∞" : format.number(low),
    high == null ? "∞" : format.number(high),
  ];
  return [`${from} to ${to}`, h(`span.bar.signed.${low > 0 || high < 0 ? "info" : "plain"}`, fill)];
}

export function icpResult(icp) {
  const title = (v) => [name(v), " ", icp.causes.includes(v) && badge("info", "Cause")];
  const sets = icp.accepted_sets.map((set) =>
    set.length ? `{${set.join(", ")}}` : "the empty set",
  );
  const columns = [
    ["Variable", title, "wraps"],
    ["p-value", (v) => format.number(icp.p_values[v]), "figure"],
    [
      "Effect of one unit",
      (v) => (Object.hasOwn(icp.intervals, v) ? interval(icp.intervals[v]) : format.ABSENT),
      "figure",
    ],
  ];
  return [
    h("p.prose", icp.summary),
    !icp.rejected &&
      icp.variables.length > 0 &&
      table(columns, [...new Set([...icp.variables, ...Object.keys(icp.intervals)])]),
    h(
      "p.prose.quiet.footnote",
      sets.length > 0 && `Smallest sets that hold: ${format.some(sets, 6)}.\n`,
      Object.values(icp.intervals).some(isUnfound) &&
        "None found: no set that holds has this input. It may still have an effect.\n",
      `Compared: ${format.some(icp.environments, 6)}.`,
    ),
  ];
}

export function changesTable({ changes, of_forecast }) {
  const added = of_forecast ? "One unit added to the forecast" : "One unit added";
  const columns = [
    ["Variable", (change) => name(change.variable), "wraps"],
    [added, (change) => format.number(change.before), "figure"],
    ["It now adds", (change) => format.number(change.before + change.slope), "figure"],
  ];
  return changes?.length > 0 && table(columns, changes);
}

const subheading = (text, icp) =>
  h("h3.subheading", h("span", text), icp?.rejected && badge("warn", "No set holds"));

/** What an open break has found comes first. Effects are then shown only from before it. */
async function newestIcp(stream, asked) {
  const [{ items }, breaks] = await Promise.all([
    get(["streams", stream.name, "invariance"]),
    asked,
  ]);
  const open = breaks.items.filter((incident) => !incident.closed).slice(0, MOST_BREAKS);
  const onset = Math.min(...open.map((incident) => format.seconds(incident.since)));
  const routine = items.filter((icp) => !icp.incident_id && format.seconds(icp.time) < onset);
  if (!open.length && !routine.length)
    return empty("No result yet", "This needs inputs, and enough history to compare.");
  const result = (lead, icp) =>
    icp && [
      subheading(`${lead}, ${icp.window || `as of ${format.block(stream, icp.time)}`}`, icp),
      icpResult(icp),
    ];
  const ofBreak = ({ id, series, since, details }) => [
    subheading(
      [
        link(["incidents", id], {}, `Incident #${id}`),
        ": ",
        name(format.some(series, 3)),
        `, since ${format.block(stream, since)}`,
      ],
      details.icp,
    ),
    changesTable(details),
    details.icp && icpResult(details.icp),
  ];
  // A rejected model has no intervals, so the last ones that there were follow it.
  const sized = routine.find((icp) => Object.keys(icp.intervals).length);
  if (open.length) return [open.map(ofBreak), result("Before the change", sized)];
  return [result("Newest", routine[0]), routine[0].rejected && result("The last intervals", sized)];
}

async function gammaCurve(stream) {
  if (!stream.model) return empty("No model yet", "The first refit chooses γ from forward scores.");
  const [
    { gamma, explanation },
    {
      items: [newest],
    },
  ] = await Promise.all([
    get(["streams", stream.name, "models", stream.model.version]),
    get(["streams", stream.name, "risk"], { limit: 1 }),
  ]);
  const rows = explanation.gamma_curve ?? [];
  const plain = rows.find((row) => row.gamma === 1);
  const change = (key) => (row) => row[key] / plain[key] - 1;
  const quantile = Object.keys(plain ?? {}).find((key) => key.startsWith("q"));
  const chosen = rows.findIndex((row) => row.gamma === gamma);
  return [
    h("p.prose", explanation.why),
    plain?.mean > 0 &&
      curveChart({
        rows,
        lines: [
          { text: "Mean squared error", tone: "good", value: change("mean") },
          {
            text: `On a bad ${stream.block} (${quantile})`,
            tone: "accent",
            value: change(quantile),
          },
        ],
        tick: (row) => format.number(row.gamma),
        axisLabel: "γ",
        marks: [{ from: chosen, tone: "muted", text: "In use" }],
        height: 250,
      }),
    // The shift in a watched forecast's errors says nothing of our model's γ.
    newest?.shift != null &&
      !stream.watch &&
      note(
        `The shift around ${format.block(stream, newest.time)} is ${format.number(newest.shift)}, ` +
          `where 1 is usual. The model guards against shifts up to its γ, ${format.number(gamma)}.`,
      ),
  ];
}

export async function invarianceTab(route, stream) {
  const breaks = get(["incidents"], { stream: stream.name, kind: "invariance_rejected" });
  const [map, ...pair] = await Promise.all([
    card(
      "What still holds",
      `Evidence that an input's effect on ${stream.target}, its pattern or its level has changed` +
        (stream.series_count > 1 ? ", in any series or in all together." : "."),
      evidenceMap(route, stream, breaks),
      spanChoice(route, stream),
    ),
    card(
      "Invariant causal prediction",
      "Which inputs have had the same effect in every series and stretch of time compared.",
      newestIcp(stream, breaks),
    ),
    card(
      "The γ trade-off",
      "γ (gamma) sets how much the model guards against shifts. This is what each value did to " +
        "the errors of all series, against no guard (γ = 1). Lower is better.",
      gammaCurve(stream),
    ),
  ]);
  return [map, h("div.pair", pair)];
}
