// Modal dialogs. The browser traps and restores the focus.

import { element } from "./dom.js";
import { blockNavigation } from "./route.js";
import { button, form, note, submitButton, toast } from "./widgets.js";

const CHANGED_MEANWHILE = "Nothing was done, because this was changed elsewhere meanwhile. Here it is as it is now.";
let dialogCount = 0;

/** Opens a dialog, which closes when `signal` aborts. The returned `closed` promise resolves after it has closed. */
export function openDialog({ title, signal, wide = false }, ...content) {
  let onCloseAttempt = null;
  const close = () => (onCloseAttempt ? onCloseAttempt() : node.close());
  const heading = element("h2", { id: `dialog-${++dialogCount}`, tabindex: -1 }, title);
  const dismiss = button("×", close, "dismiss");
  dismiss.ariaLabel = "Close";
  const node = element(
    wide ? "dialog.wide" : "dialog",
    { "aria-labelledby": heading.id },
    element("header", heading, dismiss),
    element("div.stack", content),
  );

  /** Keeps the dialog open until `work` settles. Meanwhile Close, Escape and Back call `onAttempt`. */
  async function holdDuring(work, onAttempt = () => {}) {
    const release = blockNavigation((onCloseAttempt = onAttempt));
    try {
      return await work;
    } finally {
      onCloseAttempt = null;
      release();
    }
  }

  const end = () => node.close();
  const closed = new Promise((resolve) => {
    node.addEventListener("cancel", (event) => {
      if (!onCloseAttempt || !event.cancelable) return;
      event.preventDefault();
      onCloseAttempt();
    });
    node.addEventListener("close", () => {
      // Browsers do not let a page cancel a second Escape, so the dialog is opened again.
      if (onCloseAttempt && !signal.aborted) return node.showModal();
      signal.removeEventListener("abort", end);
      node.remove();
      resolve();
    });
  });
  signal.addEventListener("abort", end);
  document.body.append(node);
  node.showModal();
  return { node, heading, close, closed, holdDuring };
}

/**
 * Asks a question, and runs `action` on a yes. Resolves to whether the action succeeded. An `alternative`, as `{verb,
 * action}`, adds a third button that closes the dialog and runs its own action.
 */
export async function ask({ title, signal, verb, refusal = "Cancel", destructive, action, alternative }, ...content) {
  let succeeded = false;
  const cancel = button(refusal, () => dialog.close());
  function chooseAlternative() {
    if (cancel.disabled) return;
    dialog.close();
    alternative.action();
  }
  const question = form(
    async () => {
      cancel.disabled = true;
      try {
        await dialog.holdDuring(action?.());
      } finally {
        cancel.disabled = false;
      }
      succeeded = true;
      dialog.close();
    },
    ...content,
    element(
      "div.row.end",
      cancel,
      alternative && button(alternative.verb, chooseAlternative),
      submitButton(verb, destructive ? "destructive" : "primary"),
    ),
  );
  const dialog = openDialog({ title, signal }, question);
  const input = question.querySelector("input:not([type=radio])");
  (input ?? cancel).focus({ preventScroll: true }); // keep the question and its warnings in view
  input?.select();
  await dialog.closed;
  return succeeded;
}

/**
 * Confirms a change that carries the version that the user saw. `buildQuestion` returns the arguments of `ask`. If the
 * server refuses the version as stale, `buildQuestion` is called again with that error, and the user is asked again.
 */
export async function askWithVersion(buildQuestion, refusal = null) {
  let question, content, nextError;
  try {
    [question, ...content] = await buildQuestion(refusal);
  } catch (error) {
    if (error.name !== "AbortError") toast(error.message);
    return false;
  }
  async function action() {
    try {
      await question.action();
    } catch (error) {
      if (error.code !== "stale_revision") throw error;
      nextError = error;
    }
  }
  const succeeded = await ask({ ...question, action }, refusal && note(CHANGED_MEANWHILE), ...content);
  return nextError ? askWithVersion(buildQuestion, nextError) : succeeded;
}

export const isDialogOpen = () => document.querySelector("dialog[open]") !== null;
