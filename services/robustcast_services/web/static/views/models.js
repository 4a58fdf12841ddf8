// A stream's model versions, with rollback and release.

import { get } from "../api.js";
import * as format from "../format.js";
import { changeButton } from "../parts/dialog.js";
import { badge, card, empty, h, when } from "../parts/elements.js";
import { paged, paging, table } from "../parts/tables.js";

// The stored reasons of these were written in the present tense, and may no longer hold.
const EVENTS = {
  held: "Held back, as another version was pinned at the time.",
  released: "Released from its pin.",
};

function standing({ live, pinned, events }) {
  if (live) return [badge("good", "Live"), pinned && badge("info", "Pinned")];
  // A version that was rolled back from is held at the next refit, but has been live.
  if (events.some(({ action }) => action === "promoted" || action === "pinned")) {
    return badge("plain", "Replaced");
  }
  const last = events.at(-1)?.action;
  const text = { replayed: "Replay", refused: "Refused" }[last] ?? "Never live";
  return badge(last === "refused" ? "warn" : "plain", text);
}

const event = ({ action, reason, happened_at }) =>
  h(
    "div",
    EVENTS[action] ?? `${format.words(action)}: ${reason}`,
    h("small", format.instant(happened_at)),
  );

export const shortfall = (stream, version, horizon) =>
  `Version ${version} forecasts only ${format.periods(stream, horizon)} ahead, where the ` +
  `settings ask for ${format.periods(stream, stream.horizon)}.`;

function change(stream, { version, live, pinned }) {
  if (pinned) {
    return changeButton("Release", {
      title: `Release version ${version}?`,
      text: "It goes on forecasting until the next refit, which may then replace it.",
      action: "Release",
      path: ["streams", stream.name, "release"],
    });
  }
  const action = live ? "Pin" : "Roll back";
  return changeButton(live ? action : `Roll back to v${version}`, {
    title: live ? `Pin version ${version}?` : `Roll back to version ${version}?`,
    text: `It forecasts every series of ${stream.name} at once, and stays live until it is released.`,
    action,
    path: ["streams", stream.name, "rollback"],
    body: () => ({ version, wait: false }),
    warn: async () => {
      const { horizon } = await get(["streams", stream.name, "models", version]);
      return horizon < stream.horizon && shortfall(stream, version, horizon);
    },
  });
}

const versionTable = (stream, models) =>
  table(
    [
      ["Version", (model) => `v${model.version}`],
      ["Status", standing],
      ["Fitted", (model) => when(model.created_at)],
      ["Learnt from before", (model) => format.period(stream, model.cutoff)],
      ["History", (model) => model.events.map(event), "wide"],
      ["Change", (model) => change(stream, model)],
    ],
    models,
  );

async function liveVersion(stream) {
  return versionTable(stream, [
    await get(["streams", stream.name, "models", stream.model.version]),
  ]);
}

async function versions(route, stream) {
  const page = await get(["streams", stream.name, "models"], paging(route));
  const nothing = empty("No model yet", "The first refit stores version 1.");
  return paged(route, page, (models) => versionTable(stream, models), nothing);
}

export function modelsTab(route, stream) {
  const rule =
    "Newest first. A refit goes live unless it is clearly worse, or a version is pinned.";
  return Promise.all([
    stream.model && card("Live version", "It forecasts all series.", liveVersion(stream)),
    card("All versions", rule, versions(route, stream)),
  ]);
}
