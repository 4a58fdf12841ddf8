// The history of runs.

import { get } from "../api.js";
import * as format from "../format.js";
import { badge, card, choice, empty, h, heading, streamLink, when } from "../parts/elements.js";
import { paged, paging, table } from "../parts/tables.js";
import { streamOf } from "../route.js";

const FACTS = {
  skipped: (reason) => `skipped: ${reason}`,
  rows: (rows) => `${format.count(rows, "row")} stored`,
  revised: (rows) => `${format.number(rows)} revised`,
  blocks: (blocks, stream, { relearnt_blocks: again = 0 }) =>
    blocks > again ? `${format.blocks(stream, blocks - again)} of new data` : [],
  relearnt_blocks: (blocks, stream) => `${format.blocks(stream, blocks)} learnt again`,
  version: (version) => `model v${version}`,
  refused: (reason) => `refused: ${reason}`,
  issue: (issue) => `forecast #${issue}`,
  opened: (incidents) => `${format.count(incidents, "incident")} opened`,
  resolved: (incidents) => `${format.number(incidents)} resolved`,
};

const nextTry = (time) =>
  Date.parse(time) > Date.now()
    ? `Next try: ${format.instant(time)}, if the scheduler is running.`
    : "The next try is due. It needs “robustcast serve” or “robustcast run”.";

function outcome({ error, details, earlier_failures, next_try }, stream = {}) {
  const facts = Object.entries(FACTS).flatMap(([key, say]) =>
    details[key] && (!details.idle || key === "refused") ? say(details[key], stream, details) : [],
  );
  const failure = (each) =>
    h("small", `Failed on ${format.instant(each.started_at)}: ${each.error}`);
  return [
    error ? h("span.error", error) : facts.join(", ") || h("span.quiet", "nothing new"),
    next_try && h("small", nextTry(next_try)),
    details.notes?.map((note) => h("small", note)),
    earlier_failures.filter((each) => each.error !== error).map(failure),
  ];
}

const status = (run) => [
  badge(run.status === "failed" ? "bad" : "good", format.words(run.status)),
  run.attempts > 1 && h("small", format.count(run.attempts, "attempt")),
];

async function history(route, stream) {
  const failed = route.query.show === "failed" || null;
  const page = await get(["runs"], { stream: stream?.name, failed, ...paging(route) });
  const columns = [
    ["Started", (run) => when(run.started_at)],
    !stream && ["Stream", (run) => streamLink(route, run.stream), "wraps"],
    ["Job", (run) => format.words(run.job)],
    ["Status", status],
    ["Took", (run) => format.duration(run.seconds), "figure"],
    ["Outcome", (run) => outcome(run, streamOf(route, run.stream)), "wide"],
  ];
  const advice = "Wait for the schedule, or start a cycle with “robustcast run”.";
  const nothing = failed ? empty("No run has failed") : empty("Nothing has run yet", advice);
  return paged(route, page, (runs) => table(columns, runs), nothing);
}

export function runsCard(route, stream) {
  const filter = choice(route, "show", Object.entries({ all: "All", failed: "Failures" }));
  return card("Newest first", null, history(route, stream), filter);
}

export async function runsPage(route) {
  return [heading("Runs", "Each ingest, refit, forecast and monitor job."), await runsCard(route)];
}
