// Modal dialogs. The browser traps and restores the focus.

import { element } from "./dom.js";
import { holdPage } from "./route.js";
import { button, form, note, submitButton, toast } from "./widgets.js";

const CHANGED_MEANWHILE = "Nothing was done, because this was changed elsewhere meanwhile. Here it is as it is now.";
let dialogCount = 0;

/** The dialog closes with the view that `signal` belongs to. `closed` resolves when it has gone. */
export function openDialog({ title, signal, wide = false }, ...content) {
  let onHeld = null;
  const close = () => (onHeld ? onHeld() : node.close());
  const heading = element("h2", { id: `dialog-${++dialogCount}`, tabindex: -1 }, title);
  const dismiss = button("×", close, "dismiss");
  dismiss.ariaLabel = "Close";
  const node = element(
    wide ? "dialog.wide" : "dialog",
    { "aria-labelledby": heading.id },
    element("header", heading, dismiss),
    element("div.stack", content),
  );

  /** Until `work` settles, Close, Escape and Back call `onAttempt` instead, so that its outcome is seen. */
  async function holdDuring(work, onAttempt = () => {}) {
    const release = holdPage((onHeld = onAttempt));
    try {
      return await work;
    } finally {
      onHeld = null;
      release();
    }
  }

  const end = () => node.close();
  const closed = new Promise((resolve) => {
    node.addEventListener("cancel", (event) => {
      if (!onHeld || !event.cancelable) return;
      event.preventDefault();
      onHeld();
    });
    node.addEventListener("close", () => {
      if (onHeld && !signal.aborted) return node.showModal(); // a second Escape cannot be refused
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
 * Asks a question, and runs `action` on a yes. Resolves to whether the action succeeded. An `alternative`, as
 * `{verb, action}`, is a third answer, which counts as a no.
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
  (input ?? cancel).focus({ preventScroll: true }); // the question and its warnings are at the top
  input?.select();
  await dialog.closed;
  return succeeded;
}

/**
 * For a change that carries the version that the user saw. `look` gives the arguments of `ask`. If the server finds
 * them out of date, `look` is called again, with that refusal, and the user is asked anew.
 */
export async function askAsSeen(look, refusal = null) {
  let question, content, nextRefusal;
  try {
    [question, ...content] = await look(refusal);
  } catch (error) {
    if (error.name !== "AbortError") toast(error.message);
    return false;
  }
  async function action() {
    try {
      await question.action();
    } catch (error) {
      if (error.code !== "stale_revision") throw error;
      nextRefusal = error;
    }
  }
  const succeeded = await ask({ ...question, action }, refusal && note(CHANGED_MEANWHILE), ...content);
  return nextRefusal ? askAsSeen(look, nextRefusal) : succeeded;
}

export const isDialogOpen = () => document.querySelector("dialog[open]") !== null;
