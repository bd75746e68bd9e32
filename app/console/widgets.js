// The small parts that every view uses.

import { element, fill } from "./dom.js";

const TOAST_MILLISECONDS = 6000;
let toastTimer;
let fieldCount = 0;

export const button = (label, onclick, kind = "plain") => element(`button.${kind}`, { type: "button", onclick }, label);
export const submitButton = (label, kind = "primary") => element(`button.${kind}`, { type: "submit" }, label);
export const alertLine = () => element("p.alert", { role: "alert" });
export const pageTitle = (text) => element("h1", { tabindex: -1 }, text);
export const card = (title, ...content) => element("section.card", element("h2", title), content);

/** Isolated, so that a right-to-left name cannot reorder the words around it. */
export const personName = (name) => element("bdi", name);

export const emptyState = (title, ...content) => element("section.card.empty", element("h2", title), content);

export function field(label, control, hint) {
  control.id = `field-${++fieldCount}`;
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  return element(
    control.type === "checkbox" ? "div.field.check" : "div.field",
    element("label", { for: control.id }, label),
    control,
    hint ? element("p.hint", { id: `${control.id}-hint` }, hint) : null,
  );
}

export const nameInput = (value = "") =>
  element("input", { type: "text", value, required: true, autocomplete: "off", spellcheck: "false", dir: "auto" });

/** A button that opens the browser's file chooser. */
export function filePicker(label, attributes, onFiles, kind) {
  const input = element("input", { type: "file", hidden: true, ...attributes });
  input.addEventListener("change", () => {
    const files = [...input.files];
    input.value = ""; // so that the same file can be chosen again
    if (files.length) onFiles(files);
  });
  return [button(label, () => input.click(), kind), input];
}

export const IMAGE_TYPES = "image/*,.pgm,.ppm,.tif,.tiff,.heic,.heif";

export function showError(alert, error) {
  if (error.name !== "AbortError") fill(alert, error.message);
}

/** Runs one action at a time in `area`. Its controls stay enabled, since disabling one drops the focus. */
export async function attempt(area, alert, action) {
  if (area.ariaBusy === "true") return;
  area.ariaBusy = "true";
  fill(alert);
  try {
    await action();
  } catch (error) {
    showError(alert, error);
  } finally {
    area.ariaBusy = null;
  }
}

/** A form that shows its action's failure above its last child. */
export function form(action, ...content) {
  const alert = alertLine();
  const node = element("form.stack", content.slice(0, -1), alert, content.at(-1));
  node.addEventListener("submit", (event) => {
    event.preventDefault();
    attempt(node, alert, action);
  });
  return node;
}

export function toast(...message) {
  const node = fill(document.getElementById("toast"), message);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => fill(node), TOAST_MILLISECONDS);
}

/** After a redraw has removed the focused control, the keyboard goes on from `node`. */
export function recoverFocus(node) {
  if (document.activeElement === document.body) node?.focus({ preventScroll: true });
}
