// Buttons, fields, forms, tables and toasts that all views share.

import { element, fill } from "./dom.js";
import { currentRoute } from "./route.js";

const TOAST_MILLISECONDS = 6000;
let toastTimer;
let fieldCount = 0;

export const button = (label, onclick, kind = "plain") => element(`button.${kind}`, { type: "button", onclick }, label);
export const submitButton = (label, kind = "primary") => element(`button.${kind}`, { type: "submit" }, label);
export const alertLine = () => element("p.alert", { role: "alert" });
export const pageTitle = (text) => element("h1", { tabindex: -1 }, text);
export const card = (title, ...content) => element("section.card", element("h2", title), content);

/** Wraps a name in <bdi>, so that a right-to-left name cannot reorder the text around it. */
export const personName = (name) => element("bdi", name);

/** Shows a name above the member number, which tells namesakes apart. */
export const personLabel = ({ name, external_id: number }) =>
  element("span.who", element("strong", personName(name)), number && element("span.hint", personName(number)));

/** Shows a name and its member number inline. */
export const personTitle = ({ name, external_id: number }) =>
  element("span", personName(name), number && [" (", personName(number), ")"]);

export const emptyState = (title, ...content) => element("section.card.empty", element("h2", title), content);

export const note = (...content) => element("div.note", content);

/** Builds a collapsed section, for controls that most users never need. */
export const fold = (title, ...content) => element("details", element("summary", title), element("div.stack", content));

export const checkbox = (attributes) => element("input", { type: "checkbox", ...attributes });

/** One radio button of a `.choices` group. */
export const option = (attributes, ...content) =>
  element("label.choice", element("input", { type: "radio", required: true, ...attributes }), content);

export const choices = (label, ...options) =>
  element("div.choices", { role: "radiogroup", "aria-label": label }, options);

/** Builds a select. `labels` maps each value to its text. */
export const menu = (labels, chosen) =>
  element(
    "select",
    Object.entries(labels).map(([value, text]) => element("option", { value, selected: value === chosen }, text)),
  );

export const table = (headings, rows) =>
  element(
    "table",
    element(
      "thead",
      element(
        "tr",
        headings.map((heading) => element("th", heading)),
      ),
    ),
    element("tbody", rows),
  );

export const tableRow = (...cells) =>
  element(
    "tr",
    cells.map((cell) => element("td", cell)),
  );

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

/** Puts a submit button beside a field's control. */
export function withSubmit(entry, label, kind) {
  entry.classList.add("with-button");
  entry.querySelector("input").after(submitButton(label, kind));
  return entry;
}

export const nameInput = (value = "") =>
  element("input", { type: "text", value, required: true, autocomplete: "off", spellcheck: "false", dir: "auto" });

/** Builds a date input with limits, because browsers accept six-digit years and read "26" as the year 26. */
export const dayInput = (attributes) =>
  element("input", { type: "date", min: "1900-01-01", max: "9999-12-30", ...attributes });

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

export function download(blob, filename) {
  const url = URL.createObjectURL(blob);
  element("a", { href: url, download: filename }).click();
  URL.revokeObjectURL(url);
}

export const IMAGE_TYPES = "image/*,.pgm,.ppm,.tif,.tiff,.heic,.heif";

/** Shows a message and scrolls to it, because it may be far from the button that was pressed. */
export const showInView = (line, text) => fill(line, text).scrollIntoView({ block: "nearest" });

export function showError(alert, error) {
  if (error.name !== "AbortError") showInView(alert, error.message);
}

/**
 * Runs one action at a time in `area`, and shows a failure in `alert`, or in a toast if the user has left. The controls
 * stay enabled, because disabling a control drops the focus.
 */
export async function attempt(area, alert, action) {
  if (area.ariaBusy === "true") return;
  const startedIn = currentRoute();
  area.ariaBusy = "true";
  fill(alert);
  try {
    await action();
  } catch (error) {
    showError(alert, error);
    if (!alert.isConnected && alert.firstChild) announce(startedIn, error.message);
  } finally {
    area.ariaBusy = null;
  }
}

/** Builds a form that runs `action` on submit, and shows any error above the form's last child. */
export function form(action, ...content) {
  const alert = alertLine();
  const node = element("form.stack", content.slice(0, -1), alert, content.at(-1));
  node.addEventListener("submit", (event) => {
    event.preventDefault();
    attempt(node, alert, action);
  });
  node.addEventListener("invalid", ({ target }) => unfold(target), { capture: true });
  return node;
}

/** Opens the collapsed sections around an invalid control. Browsers report nothing for a hidden control. */
function unfold(control) {
  for (let part = control; (part = part.parentElement.closest("details"));) part.open = true;
}

/** Shows the result of a change in a toast. It names the gallery, because the user may have switched to another. */
export const announce = ({ gallery }, ...message) => toast(element("strong", gallery), ": ", message);

export function toast(...message) {
  const node = document.getElementById("toast");
  node.hidePopover();
  node.showPopover(); // showing it again raises it above any dialog
  fill(node, message);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => fill(node), TOAST_MILLISECONDS);
}

/** Focuses `node` if a redraw has removed the focused control. */
export function recoverFocus(node) {
  if (document.activeElement === document.body) node?.focus({ preventScroll: true });
}
