// What became of each file.

import { element } from "../dom.js";
import { count, number } from "../format.js";
import { thumbnail } from "../thumbnails.js";
import { personName } from "../widgets.js";
import { explain } from "../words.js";

export function reportSummary({ enrolled, skipped, unsent }) {
  const added = enrolled.filter((image) => !image.already_enrolled);
  const people = new Set(added.map((image) => image.identity_id)).size;
  const repeated = enrolled.length - added.length;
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

/** Who is new, by name: enrolling an old folder again brings back anyone who has been deleted since. */
export function peopleNotes({ enrolled, identities }) {
  const names = new Map(identities.map(({ id, name }) => [id, name]));
  const created = new Set(identities.filter((person) => person.created).map(({ id }) => id));
  const gained = new Set(enrolled.filter((image) => !image.already_enrolled).map((image) => image.identity_id));
  const list = (title, ids) =>
    ids.length > 0 &&
    element(
      "section.stack.tight",
      element("h3", title),
      element(
        "ul.names",
        { tabindex: 0, "aria-label": title },
        ids.map((id) => element("li", personName(names.get(id)))),
      ),
    );
  return [
    list("New people", [...created]),
    list(
      "More images of",
      [...gained].filter((id) => !created.has(id)),
    ),
  ];
}

/** Warnings about enrolled files, each beside the face that was taken. */
export const warningNotes = (api, warnings) =>
  fileNotes("Enrolled, but worth a look", warnings, (file) => thumbnail(api, file.image_id, "The enrolled face"));

export function fileNotes(title, notes, pictureOf = () => null) {
  const note = (file) =>
    element(
      "li.media",
      pictureOf(file),
      element("div", element("strong", personName(file.filename)), element("p.hint", explain(file))),
    );
  return (
    notes.length > 0 &&
    element(
      "section.stack.tight",
      element("h3", title),
      element("ul.notes", { tabindex: 0, "aria-label": title }, notes.map(note)),
    )
  );
}
