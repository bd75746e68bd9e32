// Show the report of a sync, as a preview or as a result.

import { element } from "../dom.js";
import { count, number } from "../format.js";
import { newestImage } from "../thumbnails.js";
import { button, checkbox, note, personName } from "../widgets.js";
import { explain } from "../words.js";
import { FIELD_LABELS } from "./columns.js";

const MISSING = { report: "Not in the list, and left alone", lapse: "Membership ends", erase: "Erased for good" };
const HELD_ACTIONS = { add: "Would be added", lapse: "Membership would end", erase: "Would be erased for good" };
const LABELS = { ...FIELD_LABELS, pictures: "Pictures", metadata: "Kept columns" };
// For these codes the sync's own detail is more exact than the console's usual words.
const OWN_DETAILS = ["image_not_found", "several_faces", "enrolled_as_other", "invalid_request"];

export const changesAnything = ({ added, changed, missing }) =>
  added.length + changed.length > 0 || missing.some(({ action }) => action !== "report");

export function summary({ added, changed, unchanged, missing, skipped, held }) {
  const counts = { new: added.length, changed: changed.length, unchanged, missing: missing.length };
  return Object.entries({ ...counts, skipped: skipped.length, held: held.length })
    .map(([word, total]) => `${number(total)} ${word}`)
    .join(", ");
}

/**
 * A preview passes `onRelease` and `onBringBack`, which are called with the member numbers that the user picks.
 * An applied sync passes `api`, to show which face was taken from a photo of several people.
 */
export function sections(report, { onRelease, onBringBack, api }) {
  const { added, changed, held, missing, skipped, left_out: leftOut, photo_problems: photoProblems } = report;
  const missingSection = ([action, title]) => {
    const people = missing.filter((person) => person.action === action);
    return section(title, people);
  };
  const enrolledFace = (row) => {
    const person = row.code === "other_faces" && [...added, ...changed].find(({ line }) => line === row.line);
    return api && person && newestImage(api, person.identity_id, "The enrolled face");
  };
  const unusedPhoto = (path) => ({ name: path });
  return [
    report.stopped &&
      note(
        "So many rows are held that the list may be damaged, so only released changes are made. ",
        `Waiting: ${count(report.postponed, "other change")}.`,
      ),
    section("Held", held, describeHeld, onRelease && { verb: "Release", onPick: onRelease, offersAll: true }),
    Object.entries(MISSING).map(missingSection),
    section("Skipped rows", skipped, describeRow),
    section("Left out", leftOut, describeRow, onBringBack && { verb: "Bring back", onPick: onBringBack }),
    section("Photos to look at", photoProblems, (row) => [enrolledFace(row), describePhotoProblem(row)]),
    section("New", added, describeJoiner),
    section("Changed", changed, (person) => personName(describeChanges(person))),
    section("Photos that no row used", report.unused_photos.map(unusedPhoto)),
  ];
}

const describeRow = ({ line, photo, detail }) => [`Line ${line}: `, photo && [personName(photo), ". "], detail];

const describePhotoProblem = (row) =>
  describeRow({ ...row, detail: OWN_DETAILS.includes(row.code) ? row.detail : explain(row) });

const describeChanges = ({ changes }) =>
  changes.map((each) => `${LABELS[each.field]}: ${each.old ?? "none"} → ${each.new ?? "none"}`).join("; ");

const describeHeld = (row) => [
  row.line && `Line ${row.line}: `,
  HELD_ACTIONS[row.action] ?? personName(describeChanges(row)),
  `. ${row.detail}`,
];

function describeJoiner({ dates, has_photo: hasPhoto }) {
  const facts = Object.entries(dates).map(([name, date]) => `${LABELS[name]} ${date}`);
  if (!dates.valid_until) facts.push("No end date");
  return [...facts, ...(hasPhoto ? [] : ["No photo"])].join("; ");
}

const nameAndNumber = ({ name, external_id: memberNumber }) => [
  element("strong", personName(name ?? "")),
  " ",
  element("span.hint", personName(memberNumber ?? "")),
];

/** With `picking`, each person has a checkbox, and buttons under the list act on the ticked people. */
function section(title, people, describe = () => null, picking = null) {
  if (!people.length) return null;
  const boxes = picking ? people.map((person) => checkbox({ value: person.external_id })) : [];
  const item = (person, index) =>
    element(
      "li",
      picking ? element("label", boxes[index], " ", nameAndNumber(person)) : nameAndNumber(person),
      element("p.hint", describe(person)),
    );
  const pick = (picked) => picking.onPick(picked.map((box) => box.value));
  return element(
    "section.stack.tight",
    element("h3", `${title} (${number(people.length)})`),
    element("ul.notes", { tabindex: 0, "aria-label": title }, people.map(item)),
    picking &&
      element(
        "div.row",
        button(`${picking.verb} ticked`, () => pick(boxes.filter((box) => box.checked))),
        picking.offersAll && button(`${picking.verb} all`, () => picking.onPick("all")),
      ),
  );
}
