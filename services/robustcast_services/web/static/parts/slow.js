// Answers that take the model a while. The rest of the page does not wait for them.

import { work } from "../api.js";
import { refresh } from "../route.js";
import { h } from "./elements.js";

const PATIENCE_MILLISECONDS = 700;
const UNCLAIMED_MILLISECONDS = 5000;
const pending = new Map();

/** The reply, or undefined if it is not here soon. The page is then refreshed when it comes. */
export async function soon(parts, query) {
  const key = JSON.stringify([parts, query]);
  const isNew = !pending.has(key);
  const reply = pending.get(key) ?? work(parts, query);
  const forget = () => pending.get(key) === reply && pending.delete(key);
  const settled = reply.then(Boolean, Boolean);
  const late = new Promise((resolve) => setTimeout(resolve, PATIENCE_MILLISECONDS, false));
  pending.set(key, reply);
  if (await Promise.race([settled, late])) {
    forget();
    return reply;
  }
  if (isNew) {
    settled.then(() => {
      refresh();
      setTimeout(forget, UNCLAIMED_MILLISECONDS);
    });
  }
}

/** What `show` makes of a reply from `soon`, or a sign that it is on its way. */
export const once = (reply, show) =>
  reply.then((found) =>
    found
      ? show(found)
      : h(
          "div.empty.working",
          { role: "status" },
          h("strong", "Working it out…"),
          h("p", "It appears here by itself. One series is quicker than many."),
        ),
  );
