// Modal dialogs. The browser traps and restores the focus.

import { element } from "./dom.js";
import { button, form, submitButton } from "./widgets.js";

let dialogCount = 0;

/** The dialog closes with the view that `signal` belongs to. `closed` resolves when it has gone. */
export function openDialog({ title, signal, wide = false }, ...content) {
  const heading = element("h2", { id: `dialog-${++dialogCount}`, tabindex: -1 }, title);
  const dismiss = button("×", () => dialog.close(), "dismiss");
  dismiss.ariaLabel = "Close";
  const dialog = element(
    wide ? "dialog.wide" : "dialog",
    { "aria-labelledby": heading.id },
    element("header", heading, dismiss),
    element("div.stack", content),
  );
  const close = () => dialog.close();
  const closed = new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      signal.removeEventListener("abort", close);
      dialog.remove();
      resolve();
    });
  });
  signal.addEventListener("abort", close);
  document.body.append(dialog);
  dialog.showModal();
  return { heading, close, closed };
}

/** Asks, and runs `action` on a yes. Resolves to whether it ran, even if the dialog was closed meanwhile. */
export async function ask({ title, signal, verb, destructive = false, action }, ...content) {
  let outcome = false;
  const cancel = button("Cancel", () => dialog.close());
  const question = form(
    async () => {
      const running = action();
      outcome = running.then(
        () => true,
        () => false,
      );
      await running;
      dialog.close();
    },
    ...content,
    element("div.row.end", cancel, submitButton(verb, destructive ? "destructive" : "primary")),
  );
  const dialog = openDialog({ title, signal }, question);
  const input = question.querySelector("input");
  (input ?? cancel).focus();
  input?.select();
  await dialog.closed;
  return outcome;
}
