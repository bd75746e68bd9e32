// The form for each kind of selection: one person's photos, many people, or a zip. Each form returns its nodes, and a
// `job()` that describes what to upload.

import { element } from "../dom.js";
import { count } from "../format.js";
import { detailFields } from "../people/details.js";
import { preview } from "../thumbnails.js";
import { button, field, fold, menu, nameInput, personName } from "../widgets.js";
import { suggestNames } from "./names.js";
import { fileNotes } from "./report.js";
import { uploadsOf } from "./selection.js";

// Windows encodes a zip's file names in the code page of the system's language.
const ZIP_LANGUAGES = {
  auto: "As the zip says",
  cp720: "Arabic",
  cp775: "Baltic",
  cp852: "Central European",
  cp936: "Chinese, simplified",
  cp950: "Chinese, traditional",
  cp866: "Cyrillic",
  cp437: "English (United States)",
  cp737: "Greek",
  cp862: "Hebrew",
  cp932: "Japanese",
  cp949: "Korean",
  cp874: "Thai",
  cp857: "Turkish",
  "utf-8": "Unicode (macOS or Linux)",
  cp1258: "Vietnamese",
  cp850: "Western European",
};

function removeButton(what, onclick) {
  return Object.assign(button("×", onclick, "dismiss"), { ariaLabel: `Leave out ${what}` });
}

/**
 * Returns a function that draws the form. The fields are created once, so a typed name survives when a photo is added.
 * `person` is set when the photos are for someone who is already enrolled.
 */
export function photosForm(api, person) {
  const name = nameInput();
  const details = detailFields();
  const questions = !person && [
    field("Name", name),
    suggestNames(api, name),
    fold("Member number, consent and expiry", details.node),
  ];
  return (pictures, leaveOut) => {
    const tile = (picture) =>
      element(
        "li",
        preview(picture.file),
        element("span.hint", personName(picture.path)),
        removeButton(picture.path, () => leaveOut([picture])),
      );
    const who = () => (person ? { identity_id: person.id } : { identity: name.value, ...details.changes() });
    return {
      summary: count(pictures.length, "photo"),
      listing: element("ul.images.chosen", { "aria-label": "Chosen" }, pictures.map(tile)),
      questions,
      job: () => ({ kind: "photos", who: who(), ...uploadsOf(pictures, { onePerson: true }) }),
    };
  };
}

export function peopleForm(pictures, leaveOut) {
  const { uploads, skipped } = uploadsOf(pictures, { onePerson: false });
  const people = Map.groupBy(
    pictures.filter(({ person }) => person),
    ({ person }) => person,
  );
  const row = ([name, theirs]) =>
    element(
      "li.media",
      preview(theirs[0].file),
      element("strong", personName(name)),
      element("span.hint.figure.last", count(theirs.length, "file")),
      removeButton(name, () => leaveOut(theirs)),
    );
  return {
    summary: `${count(uploads.length, "file")} of ${count(people.size, "person", "people")}`,
    listing: [
      people.size > 0 && element("ul.notes.chosen", { "aria-label": "Chosen" }, [...people].map(row)),
      fileNotes("Will be skipped", skipped),
    ],
    job: () => ({ kind: "people", uploads, skipped }),
  };
}

export function zipForm({ file }) {
  const nameFrom = menu({ "": "Its folders, one for each person", file: "Its file names, one photo each" });
  const language = menu(ZIP_LANGUAGES);
  return {
    summary: file.name,
    questions: [
      field("Names come from", nameFrom),
      field("Language of the computer that made it", language, "Choose one only if the zip's names are refused."),
    ],
    job: () => ({
      kind: "zip",
      uploads: [{ file, filename: file.name }],
      skipped: [],
      query: { name_from: nameFrom.value, name_encoding: language.value },
    }),
  };
}
