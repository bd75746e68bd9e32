// What is shown and asked for each kind of choice. Each form gives its nodes, and `job()` for what to send.

import { element } from "../dom.js";
import { count } from "../format.js";
import { detailFields } from "../people/details.js";
import { preview } from "../thumbnails.js";
import { button, field, fold, menu, nameInput, personName } from "../widgets.js";
import { suggestNames } from "./names.js";
import { fileNotes } from "./report.js";
import { uploadsOf } from "./selection.js";

// Windows writes a zip's names in the code page of its own language.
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

/** Made once, so that a typed name outlasts the next photo. `person` is who gains the photos, if that is settled. */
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
