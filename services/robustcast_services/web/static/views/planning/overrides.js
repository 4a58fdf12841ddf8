// A planner's own numbers: the button that adds one, and the list of those in force.

import { get } from "../../api.js";
import * as format from "../../format.js";
import { changeButton, field, options } from "../../parts/dialog.js";
import { card, h, name, select, when } from "../../parts/elements.js";
import { table } from "../../parts/tables.js";

const WHO = "robustcast-who";
const NUMBER = { type: "number", step: "any", required: true };

const signature = () =>
  field("Your name", { name: "who", required: true, defaultValue: sessionStorage.getItem(WHO) });

function signed({ who }) {
  sessionStorage.setItem(WHO, who);
  return { who, wait: false };
}

/** For a series, a total or, with none, each series. `times` are those that can be chosen. */
export function overrideButton(stream, series, times) {
  const periods = times.map((time) => [time, format.period(stream, time)]);
  const period = (label, name, pairs) =>
    h("label", label, select(pairs, null, { name, value: undefined }));
  return changeButton("Override", {
    title: `Override ${series ?? "each series"}?`,
    text: "It holds through refits until it is past or withdrawn. The model does not learn from it.",
    fields: [
      period("From", "since", periods),
      period("Through", "until", [["", "That period only"], ...periods]),
      options("How", "how", [
        ["value", "Set each period to"],
        ["scale", "Change by per cent"],
      ]),
      field("Number", { name: "number", ...NUMBER }),
      field("Why", { name: "why", required: true }),
      signature(),
    ],
    action: "Override",
    path: ["streams", stream.name, "overrides"],
    body: ({ since, until, how, number, why, ...rest }) => ({
      series,
      since,
      until: until || null,
      [how]: how === "scale" ? 1 + number / 100 : Number(number),
      why,
      ...signed(rest),
    }),
  });
}

const withdrawal = (stream, { id }) =>
  changeButton("Withdraw", {
    title: `Withdraw override ${id}?`,
    text: "The forecast is issued again without it. It stays on record.",
    fields: signature(),
    action: "Withdraw",
    path: ["streams", stream.name, "overrides", id, "withdraw"],
    body: signed,
  });

const change = ({ how, value }) =>
  how === "set" ? `Set to ${format.number(value)}` : format.signedPercent(value - 1);

export async function overridesCard(stream, series) {
  const query = { series, in_force: true };
  const { items, next } = await get(["streams", stream.name, "overrides"], query);
  const columns = [
    ["Series", (row) => name(row.series ?? "Each series"), "wraps"],
    ["Periods", (row) => format.span(stream, row.since, row.until)],
    ["Override", change],
    ["Why", (row) => name(row.why ?? format.ABSENT), "wide"],
    ["By", (row) => [name(row.who), ", ", when(row.made_at)]],
    ["Change", (row) => withdrawal(stream, row)],
  ];
  const cut = next == null ? "" : ` The newest ${items.length} are shown.`;
  const text = `Those in force that can change this forecast.${cut}`;
  return items.length > 0 && card("Overrides", text, table(columns, items));
}
