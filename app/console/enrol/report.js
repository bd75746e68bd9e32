// The enrolment report: each file's result, and controls for sending skipped files again.

import { element } from "../dom.js";
import { count, number } from "../format.js";
import { portraitCanvas } from "../identify/picture.js";
import { decode } from "../pictures/canvas.js";
import { lazyThumbnail, preview, thumbnail } from "../thumbnails.js";
import { checkbox, choices, option, personName } from "../widgets.js";
import { explain } from "../words.js";

const OVERRULES = {
  no_face: {
    title: "Skipped: no face was found",
    hint: "Tick any that shows one face and nothing else, to enrol it as a face crop.",
    verb: "Retry as face crops",
    parameter: "cropped",
  },
  not_same_person: {
    title: "Skipped: this looks like someone else",
    hint: "Tick any that really is this person. Anyone else would be named and checked in as them.",
    verb: "Enrol anyway",
    parameter: "force",
  },
};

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

/** Lists the new and the updated people by name, because enrolling an old folder again brings back deleted people. */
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

/**
 * Builds the controls for a report's skipped files. `rest` lists the skipped files that have no control, and
 * `selected()` gives a `{verb, uploads, query}` for each group in which the user has chosen something.
 */
export function retryChoices(job, report) {
  // The browser cannot show the pictures inside a zip.
  const uploads = new Map(job.kind === "zip" || report.unsent ? [] : job.uploads.map((one) => [one.filename, one]));
  const canRetry = ({ code, filename, query, boxes }) =>
    uploads.has(filename) && (code in OVERRULES ? !query[OVERRULES[code].parameter] : boxes?.length > 0);
  const asTried = ({ filename, query, point, boxes }) => ({ ...uploads.get(filename), query, point, boxes });
  const groups = [...Map.groupBy(report.skipped.filter(canRetry), ({ code }) => code)].map(([code, files]) =>
    code in OVERRULES ? overruleGroup(OVERRULES[code], files.map(asTried)) : facePickerGroup(files.map(asTried)),
  );

  function retryOf({ verb, query, chosen }) {
    // Earlier overrules are kept. Otherwise two different refusals of one file would alternate for ever.
    const earlier = chosen().flatMap((upload) => Object.entries(upload.query).filter(([, value]) => value));
    return { verb, uploads: chosen(), query: { ...Object.fromEntries(earlier), ...query } };
  }

  return {
    nodes: groups.map(({ node }) => node),
    rest: report.skipped.filter((file) => !canRetry(file)),
    selected: () => groups.map(retryOf).filter((retry) => retry.uploads.length),
  };
}

const section = (title, hint, content) =>
  element("section.stack", element("div", element("h3", title), element("p.hint", hint)), content);

function overruleGroup({ title, hint, verb, parameter }, uploads) {
  const ticks = uploads.map(({ filename }) => checkbox({ "aria-label": filename }));
  const tile = ({ file, filename }, index) =>
    element("li", element("label", preview(file), ticks[index], element("span.hint", personName(filename))));
  return {
    node: section(title, hint, element("ul.images.chosen", { "aria-label": title }, uploads.map(tile))),
    verb,
    query: { [parameter]: true },
    chosen: () => uploads.filter((_, index) => ticks[index].checked),
  };
}

/** Each upload has the `boxes` of its faces. A chosen upload gains the `point` at the centre of the chosen face. */
function facePickerGroup(uploads) {
  const pickers = uploads.map(facePicker);
  return {
    node: section(
      "Skipped: several people are in the picture",
      "Choose the face to enrol. They are listed from left to right.",
      uploads.map(({ filename }, index) =>
        element("div.stack.tight.faces-of", element("strong", personName(filename)), pickers[index]),
      ),
    ),
    verb: "Enrol the chosen face",
    chosen: () =>
      uploads
        .map((upload, index) => ({ ...upload, point: pickers[index].querySelector(":checked")?.value }))
        .filter(({ point }) => point),
  };
}

const centreOf = ({ x, y, width, height }) => `${x + width / 2},${y + height / 2}`;

function facePicker({ file, filename, boxes }, group) {
  const faces = boxes.toSorted((first, second) => first.x - second.x);
  let portraits;
  // The boxes are in the file's own pixels, so it is decoded at full size. Only the portraits are kept in memory.
  const cutPortraits = async () => {
    const canvas = await decode(file, Infinity);
    return faces.map((box) => canvas && portraitCanvas(canvas, box));
  };
  const face = (box, index) =>
    option(
      { name: `face-${group}`, value: centreOf(box), required: false },
      lazyThumbnail(async () => (await (portraits ??= cutPortraits()))[index]),
      `Face ${index + 1}`,
    );
  return choices(filename, faces.map(face));
}
