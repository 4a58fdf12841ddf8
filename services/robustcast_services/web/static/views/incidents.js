// Incidents: the list, one in full, and acknowledging and silencing them.

import { get } from "../api.js";
import * as format from "../format.js";
import { changeButton, field, options } from "../parts/dialog.js";
import {
  NOBODY_TOLD,
  badge,
  banner,
  card,
  choice,
  empty,
  h,
  heading,
  link,
  name,
  streamLink,
  tile,
  when,
} from "../parts/elements.js";
import { paged, paging, table } from "../parts/tables.js";
import { href, streamOf } from "../route.js";
import { changesTable, icpResult } from "./invariance.js";

export const KINDS = {
  invariance_rejected: "Relation changed",
  risk_high: "Errors are high",
  shock: "One-off shock",
  covariate_shift: "Inputs shifted",
  data_fault: "Bad or late data",
  job_failed: "Job failed",
};
const SILENCES = [
  [1, "1 hour"],
  [8, "8 hours"],
  [24, "1 day"],
  [168, "1 week"],
];
const NOT_TOLD = {
  sending: "its page is on its way",
  silenced: "silenced before anyone was told",
  acknowledged: "acknowledged before anyone was told",
  undelivered: "no message about it has been delivered",
  no_notifier: "no notifier covers this stream",
};
const LINKED_SERIES = 60;

export const incidentTone = (incident) => (incident.pages ? "bad" : "warn");

/** As loud as a failure, while a page about any of these streams has reached nobody. */
export function unheardBanner(streams) {
  const total = streams.reduce((sum, stream) => sum + stream.unheard_incidents, 0);
  const parts = streams.length > 1 ? ["incidents"] : ["streams", streams[0].name, "incidents"];
  const text = `No message about ${format.count(total, "open incident")} has reached anyone.`;
  return total > 0 && banner({ href: href(parts, { show: "open" }) }, NOBODY_TOLD, text);
}

function actions({ id, status, acknowledged_at }) {
  if (status === "resolved") return null;
  const silence = { path: ["incidents", id, "silence"] };
  return [
    !acknowledged_at &&
      changeButton("Acknowledge", {
        title: `Acknowledge incident #${id}?`,
        text: "Nothing but its resolution is sent from now on.",
        fields: field("Your name", { name: "by", maxLength: 100, autocomplete: "name" }),
        action: "Acknowledge",
        path: ["incidents", id, "acknowledge"],
        body: ({ by }) => ({ by: by.trim() || null }),
        objection: ({ acknowledged_by: first, acknowledged_at: at }, { by }) =>
          first !== (by.trim() || null) &&
          `${first ?? "Someone"} had already acknowledged it, on ${format.instant(at)}.`,
      }),
    status === "silenced"
      ? changeButton("End silence", {
          ...silence,
          title: `End the silence of incident #${id}?`,
          text: "Messages about it are sent again.",
          action: "End silence",
          body: () => ({ hours: 0 }),
        })
      : changeButton("Silence", {
          ...silence,
          title: `Silence incident #${id}?`,
          text: "Nothing but its resolution is sent meanwhile.",
          fields: options("For", "hours", SILENCES),
          action: "Silence",
          body: ({ hours }) => ({ hours: Number(hours) }),
        }),
  ];
}

function whoWasTold({ told, told_at, pages }) {
  if (told === "delivered") return ["page delivered ", when(told_at)];
  if (told !== "not_paged") return NOT_TOLD[told];
  return pages ? "found in past data, so nobody was paged" : "this kind pages nobody";
}

const dated = (route, incident, time) =>
  incident.by_clock ? format.instant(time) : format.block(streamOf(route, incident.stream), time);

function entry(route, incident) {
  const { id, status, closed, acknowledged_at, acknowledged_by } = incident;
  const tone = { open: incidentTone(incident), resolved: "good" }[status] ?? "info";
  const by = acknowledged_by ? ` by ${acknowledged_by}` : "";
  const facts = [
    streamLink(route, incident.stream),
    `opened ${dated(route, incident, incident.opened)}`,
    closed && `closed ${dated(route, incident, closed)}`,
    whoWasTold(incident),
    acknowledged_at && `acknowledged${by} on ${format.instant(acknowledged_at)}`,
    status === "silenced" && `silenced until ${format.instant(incident.silenced_until)}`,
  ];
  const joined = facts.filter(Boolean).map((fact, index) => [index > 0 && " · ", fact]);
  return h(
    "article.incident",
    { key: id },
    h(
      "header",
      h(
        "div",
        h("h3", link(["incidents", id], {}, KINDS[incident.kind], h("span.quiet", ` #${id}`))),
        badge(tone, format.words(status)),
        incident.unheard && badge("loud", NOBODY_TOLD),
        h("p", joined),
      ),
      h("div.controls", actions(incident)),
    ),
    incident.has_outdated_message
      ? h("p.quiet", `It is over. Its last report read: ${incident.message}`)
      : h("p", incident.message),
  );
}

export const incidentList = (route, incidents) => incidents.map((each) => entry(route, each));

async function listing(route, stream) {
  const resolved = { open: false, resolved: true }[route.query.show];
  const page = await get(["incidents"], { stream: stream?.name, resolved, ...paging(route) });
  const which = resolved == null ? "" : `${route.query.show} `;
  const advice = "Breaks, shocks, bad data and failed jobs are recorded here.";
  const nothing = empty(`No ${which}incidents`, advice);
  return paged(route, page, (items) => incidentList(route, items), nothing);
}

export function incidentsCard(route, stream) {
  const filters = Object.entries({ all: "All", open: "Open", resolved: "Resolved" });
  const scope = stream?.series_count > 1 && "Of all series.";
  const filter = choice(route, "show", filters);
  return card("Open first, then newest", scope, listing(route, stream), filter);
}

export async function incidentsPage(route) {
  const advice = "Acknowledging stops every message but the resolution. Silencing does so for a while.";
  return [heading("Incidents", advice), await incidentsCard(route)];
}

function deliveryStatus({ status, error }) {
  if (error) return badge("bad", status === "pending" ? "Failing, will retry" : "Failed");
  return status === "sent" ? badge("good", "Delivered") : badge("plain", format.words(status));
}

const DELIVERY_COLUMNS = [
  ["Notifier", (delivery) => name(delivery.notifier)],
  ["Message", (delivery) => format.words(delivery.event)],
  ["Status", deliveryStatus],
  ["Queued", (delivery) => when(delivery.queued_at)],
  ["Last error", (delivery) => delivery.error ?? format.ABSENT, "wide"],
];

function seriesLinks(route, { stream, series }) {
  const rest = series.length - LINKED_SERIES;
  const links = series.slice(0, LINKED_SERIES).map((each) => streamLink(route, stream, each));
  return h("p.prose.links", links, rest > 0 && h("span.quiet", `and ${format.number(rest)} more`));
}

export async function incidentPage(route, id) {
  const incident = await get(["incidents", id]);
  const { details, deliveries } = incident;
  const stream = streamOf(route, incident.stream);
  const onset = { series: incident.series[0], at: incident.since };
  return Promise.all([
    heading(
      `Incident #${incident.id}`,
      `Onset: ${dated(route, incident, incident.since)} · kind: ${incident.kind}`,
      stream && !incident.by_clock && link(["streams", stream.name], onset, "See it in the chart"),
    ),
    h("section.card", entry(route, incident)),
    details.error != null &&
      h(
        "div.tiles",
        tile("Error (RMSE)", format.number(details.error), details.window || "when it was reported"),
        tile(
          "Usual error",
          format.number(details.usual_error),
          `over ${format.blocks(stream ?? {}, details.reference_blocks)}`,
        ),
        tile("Bias", format.number(details.bias), "actual minus forecast, in that time"),
      ),
    incident.series.length > 0 && card("Series", null, seriesLinks(route, incident)),
    details.changes?.length > 0 && card("What changed", null, changesTable(details)),
    details.icp && card("Invariant causal prediction", null, icpResult(details.icp)),
    incident.paged_at &&
      card(
        "Notifications",
        null,
        deliveries.length
          ? table(DELIVERY_COLUMNS, deliveries)
          : empty(NOBODY_TOLD, "No notifier covers this stream. Add one to robustcast.toml."),
      ),
  ]);
}
