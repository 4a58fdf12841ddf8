// Change a known covariate, and see both forecasts and their difference.

import { get } from "../../api.js";
import { timeChart } from "../../charts/lines.js";
import * as format from "../../format.js";
import {
  card,
  empty,
  h,
  labelled,
  name,
  note,
  select,
  showing,
  tile,
} from "../../parts/elements.js";
import { once, soon } from "../../parts/slow.js";
import { longTable, table } from "../../parts/tables.js";
import { choose } from "../../route.js";
import { scopeBar, scopeOf } from "../scope.js";

const MOST_ROWS = 1000;
const WAYS = { percent: "Change by, %", add: "Add", set: "Set to" };
const CAUTION =
  "The difference is what the model has learnt to expect with those values. It is the effect of " +
  "changing them only if the covariate causes the target.";

const stated = (value) => (typeof value === "string" ? value : format.number(value));

/** The change that the address describes, as the API takes it. */
function changeOf({ query }, { covariates, times }, hasMembers) {
  const covariate = covariates.find((each) => each.name === query.covariate) ?? covariates[0];
  const isFlag = covariate.values.every((value) => value === 0 || value === 1);
  return {
    covariate: covariate.name,
    how: covariate.labels ? "set" : (query.how ?? (isFlag ? "set" : "percent")),
    value: query.value,
    since: query.since ?? times[0],
    until: query.until ?? times.at(-1),
    search: hasMembers ? query.search : null,
  };
}

function planned({ name: covariate, values, labels }) {
  const given = values.filter((value) => value != null);
  if (!given.length) return `No future value of ${covariate} is stored.`;
  const ends = labels ? given : [Math.min(...given), Math.max(...given)];
  const range = [...new Set(ends.map(stated))].join(labels ? ", " : " to ");
  return `The stored plan has ${covariate} at ${range}.`;
}

function form(stream, plan, change, hasMembers) {
  const covariate = plan.covariates.find((each) => each.name === change.covariate);
  const onChange = ({ target: { name: key, value } }) => {
    const forgotten = key === "covariate" && { how: null, value: null };
    choose({ ...forgotten, [key]: value || null });
  };
  const pick = (key, label, pairs) => labelled(label, select(pairs, change[key], { name: key }));
  const typed = (key, label, properties) =>
    labelled(label, h("input", { name: key, ref: showing(change[key]), ...properties }));
  const twice = (texts) => texts.map((text) => [text, text]);
  // A link may name a period that has since passed.
  const times = [...new Set([change.since, ...plan.times, change.until])];
  const periods = times.map((time) => [time, format.period(stream, time)]);
  return [
    h(
      "form.fields",
      { onChange, onSubmit: (event) => event.preventDefault() },
      pick("covariate", "Covariate", twice(stream.known)),
      covariate.labels
        ? pick("value", "Set to", [["", "Choose…"], ...twice(covariate.labels)])
        : [
            pick("how", "How", Object.entries(WAYS)),
            typed("value", "Value", { type: "number", step: "any" }),
          ],
      pick("since", "From", periods),
      pick("until", "Through", periods),
      hasMembers && typed("search", "Only names with", { placeholder: "any words" }),
      h("button.primary", "Compare"),
    ),
    note(planned(covariate), hasMembers && " That is the average over the series."),
  ];
}

/** Of the periods that were changed and, where those are not all, of the whole forecast. */
function figures(stream, { total, span, items }, show) {
  const window = format.span(stream, span.since, span.until);
  const difference = (caption, { difference: size, baseline }, when) =>
    tile(
      caption,
      format.signed(show, size),
      baseline > 0 ? `${format.signedPercent(size / baseline)}, ${when}` : when,
    );
  const isPart = span.since !== items[0].time || span.until !== items.at(-1).time;
  return h(
    "div.tiles.inset",
    tile("As planned", show(span.baseline), `total of ${window}`),
    tile("With the change", show(span.forecast), `total of ${window}`),
    difference("Difference", span, window),
    isPart && difference("Over the horizon", total, `all ${format.periods(stream, items.length)}`),
  );
}

const differences = (show) => [
  ["As planned", (row) => show(row.baseline), "figure"],
  ["With the change", (row) => show(row.forecast), "figure"],
  ["Difference", (row) => format.signed(show, row.difference), "figure"],
];

function outcome(stream, covariate, effect) {
  const { items: rows, by_series: moved, series_count: count } = effect;
  const show = format.resolving([
    ...rows.map((row) => row.hi_80 - row.lo_80),
    ...rows.map((row) => Math.abs(row.difference)).filter((size) => size > 1e-6),
  ]);
  const input = (row) =>
    row.planned === row.supposed
      ? stated(row.planned)
      : `${stated(row.planned)} → ${stated(row.supposed)}`;
  const source = `Both are means from model v${effect.model_version}.`;
  const [low, high] = [(row) => row.lo_80, (row) => row.hi_80];
  const byPeriod = [
    ["Time", (row) => format.period(stream, row.time)],
    [covariate, input, "figure"],
    ...differences(show),
  ];
  return [
    figures(stream, effect, show),
    timeChart({
      rows,
      lines: [
        { text: "As planned", tone: "text", dash: true, value: (row) => row.baseline },
        { text: "With the change", tone: "accent", width: 2, value: (row) => row.forecast },
      ],
      bands: [{ text: "Its 80% band", tone: "accent", opacity: 0.15, low, high }],
      label: (time) => format.period(stream, time),
      show,
      facts: (row) => [[covariate, input(row)]],
      timezone: stream.timezone,
      height: 260,
    }),
    longTable("Rows of the what-if", byPeriod, rows.slice(0, MOST_ROWS)),
    moved.length > 0 && [
      h(
        "h3.subheading",
        `Largest differences over the horizon, of ${format.number(count)} series changed`,
      ),
      table([["Series", (row) => name(row.series), "wraps"], ...differences(show)], moved),
    ],
    h("p.prose.quiet.footnote", [`${source} ${CAUTION}`, ...effect.notes].join("\n")),
  ];
}

function refusal(error) {
  if (error.status !== 422) throw error;
  return h("p.prose.error", { role: "alert" }, error.message);
}

export async function whatIfTab(route, stream) {
  if (!stream.known.length || !stream.model) {
    const [title, advice] = stream.known.length
      ? ["No model yet", "The first refit stores one."]
      : ["Nothing to vary", "List columns that are known ahead, such as prices, under “known”."];
    return card("What if", null, empty(title, advice));
  }
  const scope = await scopeOf(route, stream);
  const { series, text, hasMembers } = scope;
  const plan = await get(["streams", stream.name, "plan"], { series });
  const change = changeOf(route, plan, hasMembers);
  const which = change.search ? `those of ${text} with “${change.search}” in their name` : text;
  return Promise.all([
    scopeBar(route, stream, scope),
    card(
      "What if",
      "Change a covariate that is known ahead. Nothing is stored.",
      form(stream, plan, change, hasMembers),
    ),
    change.value != null &&
      card(
        "Both forecasts",
        `${stream.target}${stream.series_count > 1 ? `, for ${which}` : ""}, from the newest data.`,
        once(soon(["streams", stream.name, "what-if"], { ...change, series }), (effect) =>
          outcome(stream, change.covariate, effect),
        ).catch(refusal),
      ),
  ]);
}
