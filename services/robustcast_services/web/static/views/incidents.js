// Incidents: the list, one in full, and acknowledging and silencing them.

import { get, post } from "../api.js";
import * as format from "../format.js";
import {
  badge,
  card,
  choice,
  empty,
  h,
  heading,
  link,
  name,
  pager,
  paging,
  refresh,
  table,
  tile,
  tokenForm,
  when,
} from "../parts.js";
import { icpResult } from "./invariance.js";

export const KINDS = {
  invariance_rejected: "Invariance rejected",
  risk_high: "Risk high",
  shock: "Shock",
  covariate_shift: "Covariate shift",
  data_fault: "Data fault",
  job_failed: "Job failed",
};
const SILENCES = { "1 hour": 1, "8 hours": 8, "1 day": 24, "1 week": 168 };
const LINKED_SERIES = 60;

export const incidentTone = (incident) => (incident.pages ? "bad" : "warn");

function actions({ id, status, acknowledged_at }, feedback) {
  if (status === "resolved") return null;
  const act = async (action, body) => {
    try {
      await post(["incidents", id, action], body);
      refresh();
    } catch (error) {
      feedback.replaceChildren(
        [401, 403].includes(error.status)
          ? tokenForm(error.message, () => act(action, body))
          : h("p.error", { role: "alert" }, error.message),
      );
    }
  };
  const silence = h(
    "select",
    { ariaLabel: "Silence", onchange: () => act("silence", { hours: Number(silence.value) }) },
    h("option", { disabled: true, selected: true }, "Silence…"),
    Object.entries(SILENCES).map(([text, value]) => h("option", { value }, `For ${text}`)),
  );
  return [
    !acknowledged_at && h("button", { onclick: () => act("acknowledge") }, "Acknowledge"),
    status === "silenced"
      ? h("button", { onclick: () => act("silence", { hours: 0 }) }, "End silence")
      : silence,
  ];
}

function entry(incident) {
  const { id, stream, status, closed, acknowledged_by } = incident;
  const tone = { open: incidentTone(incident), resolved: "good" }[status] ?? "info";
  const facts = [
    link(["streams", stream], {}, name(stream)),
    `opened ${format.label(incident.opened)}`,
    closed && `closed ${format.label(closed)}`,
    incident.paged_at ? ["paged ", when(incident.paged_at)] : "paged nobody",
    acknowledged_by && `acknowledged by ${acknowledged_by}`,
    status === "silenced" && `silenced until ${format.instant(incident.silenced_until)}`,
  ];
  const feedback = h("div.feedback");
  return h(
    "article.incident",
    h(
      "header",
      h(
        "div",
        h("h3", link(["incidents", id], {}, KINDS[incident.kind], h("span.quiet", ` #${id}`))),
        badge(tone, format.words(status)),
        h(
          "p",
          facts.filter(Boolean).map((fact, index) => [index > 0 && " · ", fact]),
        ),
      ),
      h("div.controls", actions(incident, feedback)),
    ),
    h("p", incident.message),
    feedback,
  );
}

export const incidentList = (incidents) => incidents.map(entry);

async function listing(route, stream) {
  const resolved = { open: false, resolved: true }[route.query.show];
  const page = await get(["incidents"], { stream: stream?.name, resolved, ...paging(route) });
  if (page.items.length) return [incidentList(page.items), pager(route, page)];
  const which = resolved == null ? "" : `${route.query.show} `;
  return empty(
    `No ${which}incidents`,
    "Breaks, shocks, bad data and failed jobs are recorded here.",
  );
}

export function incidentsCard(route, stream) {
  const filters = [
    ["all", "All"],
    ["open", "Open"],
    ["resolved", "Resolved"],
  ];
  return card(
    "Open first, then newest",
    null,
    listing(route, stream),
    choice(route, "show", filters),
  );
}

export async function incidentsPage(route) {
  const advice = "Acknowledging stops reminders. Silencing stops every message but the resolution.";
  return [heading("Incidents", advice), await incidentsCard(route)];
}

const CHANGE_COLUMNS = [
  ["Variable", (change) => name(change.variable)],
  ["One unit added", (change) => format.number(change.before), "figure"],
  ["It now adds", (change) => format.number(change.before + change.slope), "figure"],
];
const DELIVERY_COLUMNS = [
  ["Notifier", (delivery) => name(delivery.notifier)],
  ["Message", (delivery) => format.words(delivery.event)],
  ["Status", (delivery) => format.words(delivery.status)],
  ["Queued", (delivery) => when(delivery.queued_at)],
  ["Last error", (delivery) => delivery.error, "wide"],
];

function seriesLinks({ stream, series }) {
  const rest = series.length - LINKED_SERIES;
  const links = series
    .slice(0, LINKED_SERIES)
    .map((s) => link(["streams", stream], { series: s }, name(s)));
  return h("p.prose.links", links, rest > 0 && h("span.quiet", `and ${format.number(rest)} more`));
}

export async function incidentPage(id) {
  const incident = await get(["incidents", id]);
  const { details, deliveries } = incident;
  return Promise.all([
    heading(`Incident #${incident.id}`, `It most likely began on ${format.label(incident.since)}.`),
    h("section.card", entry(incident)),
    details.error != null &&
      h(
        "div.tiles",
        tile("Error since it began", format.number(details.error), "RMSE"),
        tile(
          "Usual error",
          format.number(details.usual_error),
          `over ${format.count(details.reference_blocks, "block")}`,
        ),
        tile("Bias", format.number(details.bias), "actual minus forecast"),
      ),
    incident.series.length > 0 && card("Series", null, seriesLinks(incident)),
    details.changes?.length > 0 &&
      card("What changed", null, table(CHANGE_COLUMNS, details.changes)),
    details.icp && card("Invariant causal prediction", null, icpResult(details.icp)),
    incident.paged_at &&
      card(
        "Notifications",
        null,
        deliveries.length
          ? table(DELIVERY_COLUMNS, deliveries)
          : empty("Nobody was told", "No notifier covers this stream. Add one to robustcast.toml."),
      ),
  ]);
}
