// Every change is confirmed in one dialog, which also asks for the write token when it must.

import { post, token } from "../api.js";
import { refresh } from "../route.js";
import { render } from "../vendor/preact/preact.module.js";
import { h } from "./elements.js";

const dialog = document.querySelector("dialog");
const TOKEN_REFUSALS = {
  first: "Changes need the write token.",
  401: "That token was not accepted.",
  403: "That token was not accepted: it can only read.",
};
const LOCKED = 423;
const RETRY_MILLISECONDS = 1000;
const QUICK_MILLISECONDS = 300;
const WAITING = "Waiting for a running refit or forecast. Nothing changes if you cancel.";
const BEGUN = "This has begun, and goes on if you close it.";

export const field = (label, properties) => h("label", label, h("input", properties));

export const tokenField = (label) =>
  field(label, { name: "token", type: "password", required: true, pattern: "\\s*[!-~]+\\s*" });

/** Radio buttons for `[value, text]` pairs. The first is chosen. */
export function options(legend, name, pairs) {
  const option = ([value, text], index) =>
    h("label", h("input", { type: "radio", name, value, defaultChecked: !index }), text);
  return h("fieldset", h("legend", legend), pairs.map(option));
}

function show({ title, text, fields, action, warning }, state) {
  const { onSubmit, error, needsToken, busy, progress } = state;
  const canCancel = action && progress !== BEGUN;
  const close = () => dialog.close();
  const form = h(
    "form.question",
    { onSubmit },
    h("h2", { id: "question" }, title),
    h("p", text),
    warning && h("p.error", warning),
    fields,
    progress && h("p", { role: "status" }, progress),
    error && h("p.error", { role: "alert" }, error),
    needsToken && tokenField("Write token"),
    h(
      "div.controls",
      action && h("button.primary", { disabled: busy }, action),
      h("button", { type: "button", onClick: close }, canCancel ? "Cancel" : "Close"),
    ),
  );
  render(form, dialog);
  if (!dialog.open) dialog.showModal();
}

function open(question, state) {
  render(null, dialog);
  show(question, state);
}

/** Says why something that needed no confirmation has failed. */
export const report = (title, error) => open({ title }, { error: error.message });

/** Posts once the service is free. It waits here and not there, so that closing cancels it. */
async function postWhenFree(send, isShown, tell) {
  while (isShown()) {
    const slow = setTimeout(tell, QUICK_MILLISECONDS, BEGUN);
    try {
      return await send();
    } catch (error) {
      if (error.status !== LOCKED) throw error;
    } finally {
      clearTimeout(slow);
    }
    tell(WAITING);
    await new Promise((resolve) => setTimeout(resolve, RETRY_MILLISECONDS));
  }
}

/**
 * A button that asks `{ title, text, fields, action }`, and then posts `body(answers)` to `path`.
 * `warn()` may give a warning to show first, and `objection(reply, answers)` a reason why the
 * change was not made. A token that is entered is kept only if the service accepts it.
 */
export function changeButton(label, { path, body = () => undefined, warn, objection, ...asked }) {
  let question = asked;
  const onSubmit = async (event) => {
    event.preventDefault();
    const answers = Object.fromEntries(new FormData(event.target));
    const entered = answers.token?.trim();
    const state = { onSubmit, needsToken: Boolean(entered) };
    // The dialog may be closed, or reused, before the answer comes.
    const isShown = () => dialog.open && event.target.isConnected;
    const tell = (progress) => isShown() && show(question, { ...state, busy: true, progress });
    tell();
    try {
      const reply = await postWhenFree(() => post(path, body(answers), entered), isShown, tell);
      if (reply && entered) token.set(entered);
      if (!isShown()) return;
      const error = objection?.(reply, answers);
      if (error) open({ title: question.title }, { error });
      else dialog.close();
    } catch ({ status, message, wantsToken }) {
      if (!isShown()) return;
      const error = wantsToken ? TOKEN_REFUSALS[entered ? status : "first"] : message;
      show(question, { ...state, error, needsToken: wantsToken || state.needsToken });
      dialog.querySelector(wantsToken ? "[name=token]" : "button").focus();
      if (wantsToken) dialog.querySelector("[name=token]").select();
    } finally {
      refresh();
    }
  };
  const onClick = async () => {
    if (warn) question = { ...asked, warning: await warn().catch((error) => error.message) };
    open(question, { onSubmit });
  };
  return h("button", { key: path.join(), onClick }, label);
}
