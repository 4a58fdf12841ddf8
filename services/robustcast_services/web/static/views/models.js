// A stream's model versions.

import { get } from "../api.js";
import * as format from "../format.js";
import { badge, card, empty, h, pager, paging, table, when } from "../parts.js";

function standing({ live, pinned, events }) {
  if (live) return [badge("good", "Live"), pinned && badge("info", "Pinned")];
  const last = events.at(-1)?.action ?? "stored";
  const wasLive = ["promoted", "pinned", "released"].includes(last);
  return badge(last === "refused" ? "warn" : "plain", wasLive ? "Replaced" : format.words(last));
}

const COLUMNS = [
  ["Version", (model) => `v${model.version}`],
  ["Status", standing],
  ["Fitted", (model) => when(model.created_at)],
  ["Data before", (model) => format.label(model.cutoff)],
  ["γ", (model) => format.number(model.gamma), "figure"],
  [
    "Why",
    ({ events }) => events.map((e) => h("div", `${format.words(e.action)}: ${e.reason}`)),
    "wide",
  ],
];

async function versions(route, stream) {
  const page = await get(["streams", stream.name, "models"], paging(route));
  if (!page.items.length) return empty("No model yet", "The first refit stores version 1.");
  return [table(COLUMNS, page.items), pager(route, page)];
}

export function modelsTab(route, stream) {
  const note =
    "A refit is compared with the live model first. “robustcast rollback” pins an earlier one.";
  return card("Model versions", note, versions(route, stream));
}
