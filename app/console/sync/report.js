// What a sync would change, or has changed.

import { element } from "../dom.js";
import { number } from "../format.js";
import { personName } from "../widgets.js";
import { explain } from "../words.js";
import { FIELD_LABELS } from "./columns.js";

const MISSING = { report: "Not in the list, and left alone", lapse: "Membership ends", erase: "Erased for good" };
// Where the console's usual words for a code would speak of something else.
const ROW_WORDS = {
  image_not_found: "The folder has no such file.",
  several_faces: "It shows several people. Crop it to the member's face.",
  not_same_person: "The photo is not of the person who is enrolled. Check the photo and the member number.",
};
const PLAIN_DETAILS = ["external_id_conflict", "invalid_name"];

export const changesAnything = ({ added, changed, missing }) =>
  added.length + changed.length > 0 || missing.some(({ action }) => action !== "report");

export function summary({ added, changed, unchanged, missing, skipped }) {
  const counts = { new: added.length, changed: changed.length, unchanged, missing: missing.length };
  return Object.entries({ ...counts, skipped: skipped.length })
    .map(([word, total]) => `${number(total)} ${word}`)
    .join(", ");
}

export function sections({ added, changed, missing, skipped, photo_problems: photos }) {
  const fault = (row) => [`Line ${row.line}: `, row.photo && [personName(row.photo), ". "], reason(row)];
  return [
    Object.entries(MISSING).map(([action, title]) =>
      section(
        title,
        missing.filter((person) => person.action === action),
      ),
    ),
    section("Skipped rows", skipped, fault),
    section("Photos to look at", photos, fault),
    section("New", added, (person) => !person.has_photo && "No photo"),
    section("Changed", changed, (person) => personName(person.changes.map(change).join("; "))),
  ];
}

const reason = (row) =>
  ROW_WORDS[row.code] ??
  (PLAIN_DETAILS.includes(row.code) ? row.detail : explain(row)).replace(
    /`(\w+)`/g,
    (_, name) => `“${FIELD_LABELS[name] ?? name}”`,
  );

const change = ({ field, old, new: next }) => `${FIELD_LABELS[field] ?? field}: ${old ?? "none"} → ${next ?? "none"}`;

function section(title, people, remark = () => null) {
  const item = (person) =>
    element(
      "li",
      element("strong", personName(person.name ?? "")),
      " ",
      element("span.hint", personName(person.external_id ?? "")),
      element("p.hint", remark(person)),
    );
  return (
    people.length > 0 &&
    element(
      "section.stack.tight",
      element("h3", `${title} (${number(people.length)})`),
      element("ul.notes", { tabindex: 0, "aria-label": title }, people.map(item)),
    )
  );
}
