// Turn chosen files into what to enrol: photos of one person, a folder per person, or a zip.

import { count } from "../format.js";
import { isClutter, owners } from "./folders.js";

const MAX_IMAGE_MIB = 64;
const MISPLACED = {
  code: "no_person_folder",
  detail:
    "The file is beside the person folders, or below them. Keep one folder for each person, side by side, with no " +
    "subfolders and no other folder of pictures.",
};
const TOO_LARGE = { code: "too_large", detail: `The file is over ${MAX_IMAGE_MIB} MiB. Use a smaller one.` };

const naturalOrder = new Intl.Collator("en", { numeric: true }).compare;

/** From `{file, parts}` to `{kind, summary, uploads, skipped}`. An upload is `{file, filename}`. */
export function select(chosen, { onePerson }) {
  const files = chosen
    .filter(({ parts }) => parts.length === 1 || !isClutter(parts))
    .map(({ file, parts }) => ({ file, parts, filename: parts.join("/") }))
    .sort((first, second) => naturalOrder(first.filename, second.filename));
  if (!onePerson && files.length === 1 && /\.zip$/i.test(files[0].filename)) {
    return { kind: "zip", summary: files[0].filename, uploads: files, skipped: [] };
  }

  const inFolders = !onePerson && files.some(({ parts }) => parts.length > 1);
  const people = inFolders ? owners(files.map(({ parts }) => parts)) : [];
  const uploads = [];
  const skipped = [];
  files.forEach(({ file, filename }, index) => {
    const person = people[index];
    if (person === null) skipped.push({ filename, ...MISPLACED });
    else if (file.size > MAX_IMAGE_MIB * 2 ** 20) skipped.push({ filename, ...TOO_LARGE });
    else uploads.push({ file, filename: inFolders ? `${person}/${file.name}` : file.name });
  });

  const names = [...new Set(people.filter(Boolean))];
  const sample = names.slice(0, 3).join(", ") + (names.length > 3 ? ", …" : "");
  const whose = names.length ? ` of ${count(names.length, "person", "people")}: ${sample}` : "";
  return { kind: inFolders ? "folders" : "photos", summary: count(files.length, "file") + whose, uploads, skipped };
}
