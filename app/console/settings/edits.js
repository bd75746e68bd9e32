// Saving one card draws them all again. What was typed in the others is carried over.

const valueIn = (control) => (control.type === "checkbox" ? "checked" : "value");

function fieldsOf(page) {
  return [...page.querySelectorAll(".field > label")].map((label) => {
    const control = page.querySelector(`#${label.htmlFor}`);
    return { name: label.textContent, control, drawn: control[valueIn(control)] };
  });
}

/**
 * Puts the `earlier` drawing's edits into a new `page`, and returns its fields for the next. A setting that has
 * changed meanwhile is shown as it is.
 */
export function carryEdits(page, earlier = []) {
  const fields = fieldsOf(page);
  for (const { name, control, drawn } of fields) {
    const before = earlier.find((entry) => entry.name === name && entry.drawn === drawn);
    if (before) control[valueIn(control)] = before.control[valueIn(control)];
  }
  return fields;
}

export const isEdited = ({ control, drawn }) => control[valueIn(control)] !== drawn;
