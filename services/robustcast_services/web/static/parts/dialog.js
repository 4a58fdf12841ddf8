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

export const field = (label, properties) => h("label", label, h("input", properties));

export const tokenField = (label) =>
  field(label, { name: "token", type: "password", required: true, pattern: "\\s*[!-~]+\\s*" });

/** Radio buttons for `[value, text]` pairs. The first is chosen. */
export function options(legend, name, pairs) {
  const option = ([value, text], index) =>
    h("label", h("input", { type: "radio", name, value, defaultChecked: !index }), text);
  return h("fieldset", h("legend", legend), pairs.map(option));
}

function show({ title, text, fields, action }, { onSubmit, error, needsToken, busy }) {
  const close = () => dialog.close();
  const form = h(
    "form.question",
    { onSubmit },
    h("h2", { id: "question" }, title),
    h("p", text),
    fields,
    error && h("p.error", { role: "alert" }, error),
    needsToken && tokenField("Write token"),
    h(
      "div.controls",
      action && h("button.primary", { disabled: busy }, action),
      h("button", { type: "button", onClick: close }, action ? "Cancel" : "Close"),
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

/**
 * A button that asks `{ title, text, fields, action }`, and then posts `body(answers)` to `path`.
 * A token that is entered replaces the one that is kept only if the service accepts it.
 */
export function changeButton(label, { path, body = () => undefined, ...question }) {
  const onSubmit = async (event) => {
    event.preventDefault();
    const answers = Object.fromEntries(new FormData(event.target));
    const entered = answers.token?.trim();
    const state = { onSubmit, needsToken: Boolean(entered) };
    // The dialog may be closed, or reused, before the answer comes.
    const isShown = () => dialog.open && event.target.isConnected;
    show(question, { ...state, busy: true });
    try {
      await post(path, body(answers), entered);
      if (entered) token.set(entered);
      if (isShown()) dialog.close();
    } catch ({ status, message }) {
      if (!isShown()) return;
      const refused = status in TOKEN_REFUSALS;
      const error = refused ? TOKEN_REFUSALS[entered ? status : "first"] : message;
      show(question, { ...state, error, needsToken: refused || state.needsToken });
      dialog.querySelector(refused ? "[name=token]" : "button").focus();
      if (refused) dialog.querySelector("[name=token]").select();
    } finally {
      refresh();
    }
  };
  return h("button", { key: label, onClick: () => open(question, { onSubmit }) }, label);
}
