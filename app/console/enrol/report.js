// What became of each file.

import { explain } from "../api.js";
import { element } from "../dom.js";
import { count, number } from "../format.js";

export function reportSummary({ enrolled, skipped, unsent }) {
  const added = enrolled.filter((image) => !image.already_enrolled);
  const people = new Set(added.map((image) => image.identity_id)).size;
  // A zip that was sent again lists its files again.
  const repeated = new Set(enrolled.map((image) => `${image.image_id} ${image.filename}`)).size - added.length;
  return [
    added.length
      ? `Enrolled ${count(added.length, "image")} of ${count(people, "person", "people")}.`
      : "Nothing new was enrolled.",
    repeated && `${number(repeated)} already there.`,
    skipped.length && `${number(skipped.length)} skipped.`,
    unsent && `${number(unsent)} still to send: enrolling the same files again is harmless.`,
  ]
    .filter(Boolean)
    .join(" ");
}

export function fileNotes(title, notes) {
  const note = (file) =>
    element("li", element("strong", element("bdi", file.filename)), element("p.hint", explain(file)));
  return (
    notes.length > 0 &&
    element(
      "section.stack",
      element("h3", title),
      element("ul.notes", { tabindex: 0, "aria-label": title }, notes.map(note)),
    )
  );
}
