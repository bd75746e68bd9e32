// The controls that say which of a sheet's columns is which, and which rows are taken.

import { element } from "../dom.js";
import { checkbox, field, menu } from "../widgets.js";

export const FIELD_LABELS = {
  external_id: "Member number",
  name: "Name",
  photo: "Photo",
  consent: "Consent, yes or no",
  consented_at: "Consent given on",
  valid_until: "Member until",
  expires_at: "Erase after",
};
const NAME_LABELS = ["Name", "Rest of the name", "Third part of the name"];
// These fields erase data, so a heading alone never selects them.
const CHOSEN_ONLY = ["consent", "expires_at"];
const CLEARED = " "; // an empty parameter is not sent, and the gallery would keep what it remembers

const headingKey = (text) => text.toLowerCase().replace(/[\s_-]/g, "");

/** `choices` are those with which the server last read the list. `query()` gives `column`, `keep` and `only`. */
export function columnControls(headings, choices) {
  const find = (wanted) => headings.find((heading) => headingKey(heading) === headingKey(wanted ?? "")) ?? "";
  const automatic = (name) => (CHOSEN_ONLY.includes(name) ? "" : find(name));
  const headingMenu = (chosen, none = "None") => fillMenu(menu({ "": none }), headings, find(chosen));

  const fields = Object.entries(FIELD_LABELS).map(([name, label]) => {
    const chosen = choices.columns[name] ?? [automatic(name)];
    const labels = name === "name" ? NAME_LABELS : [label];
    const length = Math.max(labels.length, chosen.length);
    const menus = Array.from({ length }, (_, index) => headingMenu(chosen[index]));
    return { name, menus, nodes: menus.map((each, index) => field(labels[index] ?? `${label} ${index + 1}`, each)) };
  });
  fields[0].menus[0].required = true;

  const conditions = Object.entries(choices.only).flatMap(([name, values]) => values.map((value) => [name, value]));
  const filters = [...conditions, ["", ""]].map(([heading, value]) => ({
    column: headingMenu(heading, conditions.length ? "None" : "Take every row"),
    value: element("input", { type: "text", value }),
  }));

  const keptHeadings = choices.keep.map(find);
  const kept = headings.map((heading) => checkbox({ value: heading, checked: keptHeadings.includes(heading) }));
  function offerUnusedColumns() {
    const used = fields.flatMap(({ menus }) => menus.map(({ value }) => value));
    for (const box of kept) box.parentElement.hidden = used.includes(box.value) && !box.checked;
  }

  const node = element(
    "div.stack",
    { onchange: offerUnusedColumns },
    element(
      "div.fields",
      fields.map(({ nodes }) => nodes),
    ),
    filters.map(({ column, value }) => element("div.fields", field("Only rows where", column), field("Is", value))),
    element("p.hint", "No other column is stored, unless you tick it."),
    element(
      "div.row",
      kept.map((box) => field(`Keep ${box.value}`, box)),
    ),
  );
  offerUnusedColumns();

  /** A field is sent only if it differs from what its heading says, so the gallery remembers only real choices. */
  function columnParameters({ name, menus }) {
    const chosen = menus.map(({ value }) => value).filter(Boolean);
    const followsHeading = chosen.join() === find(name) && chosen.join() === automatic(name);
    if (!(name in choices.columns) && followsHeading) return [];
    return chosen.length ? chosen.map((heading) => `${name}=${heading}`) : [`${name}=`];
  }

  const filterParameters = ({ column, value }) => (column.value ? [`${column.value}=${value.value}`] : []);
  const query = () => ({
    column: fields.flatMap(columnParameters),
    keep: [CLEARED, ...kept.filter((box) => box.checked).map((box) => box.value)],
    only: [CLEARED, ...filters.flatMap(filterParameters)],
  });
  return { node, query };
}

/** Unlike `menu`, this keeps the order of texts that look like numbers. */
export function fillMenu(select, texts, chosen) {
  select.append(...texts.map((text) => element("option", { value: text, selected: text === chosen }, text)));
  return select;
}
