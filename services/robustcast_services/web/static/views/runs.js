// The history of runs.

import { get } from "../api.js";
import * as format from "../format.js";
import { badge, card, empty, h, heading, link, name, pager, paging, table, when } from "../parts.js";

function outcome({ error, details }) {
  if (error) return h("span.error", error);
  const fact = ([key, value]) =>
    Array.isArray(value) ? value.join(" ") : value != null && `${format.words(key)} ${value}`;
  return h("span.quiet", Object.entries(details).map(fact).filter(Boolean).join(" · "));
}

const status = (run) => [
  badge(run.status === "failed" ? "bad" : "good", format.words(run.status)),
  run.attempts > 1 && h("small", format.count(run.attempts, "attempt")),
];

async function history(route, stream) {
  const page = await get(["runs"], { stream: stream?.name, ...paging(route) });
  if (!page.items.length) {
    return empty("Nothing has run yet", "Wait for the schedule, or start a cycle with “robustcast run”.");
  }
  const columns = [
    ["Started", (run) => when(run.started_at)],
    !stream && ["Stream", (run) => link(["streams", run.stream], {}, name(run.stream))],
    ["Job", (run) => format.words(run.job)],
    ["Status", status],
    ["Took", (run) => format.duration(run.seconds), "figure"],
    ["Outcome", outcome, "wide"],
  ];
  return [table(columns.filter(Boolean), page.items), pager(route, page)];
}

export const runsCard = (route, stream) => card("Newest first", null, history(route, stream));

export async function runsPage(route) {
  return [heading("Runs", "Each ingest, refit, forecast and monitor job."), await runsCard(route)];
}
