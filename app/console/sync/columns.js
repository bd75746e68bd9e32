// Which of a sheet's columns is which.

import { element } from "../dom.js";
import { checkbox, field, menu } from "../widgets.js";

export const FIELD_LABELS = {
  external_id: "Member number",
  name: "Name",
  photo: "Photo",
  consented_at: "Consent given on",
  valid_until: "Member until",
  expires_at: "Erase after",
};

const plain = (text) => text.toLowerCase().replace(/[\s_-]/g, "");

/** `query()` gives the API's `column` and `keep`. */
export function columnChoices(headings) {
  const choice = (name) => {
    const found = headings.find((heading) => plain(heading) === plain(name));
    return menu({ "": "None", ...Object.fromEntries(headings.map((heading) => [heading, heading])) }, found ?? "");
  };
  const menus = Object.keys(FIELD_LABELS).map((name) => [name, choice(name), FIELD_LABELS[name]]);
  menus.splice(2, 0, ["name", choice(""), "Rest of the name"]);
  menus[0][1].required = true;
  const kept = headings.map((heading) => checkbox({ value: heading }));
  function offerUnused() {
    for (const box of kept) {
      box.parentElement.hidden = menus.some(([, { value }]) => value === box.value);
      box.checked &&= !box.parentElement.hidden;
    }
  }
  const node = element(
    "div.stack",
    { onchange: offerUnused },
    element(
      "div.fields",
      menus.map(([, control, label]) => field(label, control)),
    ),
    element("p.hint", "No other column is stored, unless you tick it."),
    element(
      "div.row",
      kept.map((box) => field(`Keep ${box.value}`, box)),
    ),
  );
  offerUnused();
  const query = () => ({
    column: menus.map(([name, { value }]) => `${name}=${value}`),
    keep: kept.filter((box) => box.checked).map((box) => box.value),
  });
  return { node, query };
}
