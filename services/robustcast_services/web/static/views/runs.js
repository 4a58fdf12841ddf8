// The history of runs.

import { get } from "../api.js";
import * as format from "../format.js";
import {
  badge,
  card,
  empty,
  h,
  heading,
  link,
  name,
  pager,
  paging,
  table,
  when,
} from "../parts.js";

const FACTS = {
  skipped: (reason) => `skipped: ${reason}`,
  rows: (rows) => `${format.count(rows, "row")} stored`,
  revised: (rows) => `${format.number(rows)} revised`,
  blocks: (blocks) => format.count(blocks, "new block"),
  relearnt_blocks: (blocks) => `${format.number(blocks)} learnt again`,
  version: (version) => `model v${version}`,
  refused: (reason) => `refused: ${reason}`,
  issue: (issue) => `forecast #${issue}`,
  opened: (incidents) => `${format.count(incidents, "incident")} opened`,
  resolved: (incidents) => `${format.number(incidents)} resolved`,
};

function outcome({ error, details }) {
  if (error) return h("span.error", error);
  const facts = Object.entries(FACTS).flatMap(([key, say]) =>
    details[key] ? say(details[key]) : [],
  );
  return [
    facts.length ? facts.join(", ") : h("span.quiet", "nothing new"),
    details.notes?.map((note) => h("small", note)),
  ];
}

const status = (run) => [
  badge(run.status === "failed" ? "bad" : "good", format.words(run.status)),
  run.attempts > 1 && h("small", format.count(run.attempts, "attempt")),
];

async function history(route, stream) {
  const page = await get(["runs"], { stream: stream?.name, ...paging(route) });
  if (!page.items.length) {
    return empty(
      "Nothing has run yet",
      "Wait for the schedule, or start a cycle with “robustcast run”.",
    );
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
