// Photos that were skipped for showing several people: the user says which face is meant.

import { element } from "../dom.js";
import { portraitCanvas } from "../identify/picture.js";
import { decode } from "../pictures/pixels.js";
import { lazily } from "../thumbnails.js";
import { choices, form, option, personName, submitButton } from "../widgets.js";

const centreOf = ({ x, y, width, height }) => `${x + width / 2},${y + height / 2}`;

/** Each of `uploads` has the `boxes` of its faces. `onPicked` gets those that now have a `point`. */
export function facePicker(uploads, onPicked) {
  const groups = uploads.map(facesOf);
  const submit = () => {
    const picked = uploads
      .map((upload, index) => ({ ...upload, point: groups[index].querySelector(":checked")?.value }))
      .filter(({ point }) => point);
    if (!picked.length) throw new Error("Choose a face first.");
    onPicked(picked);
  };
  return form(
    submit,
    element(
      "div",
      element("h3", "Skipped: several people are in the picture"),
      element("p.hint", "Choose the face to enrol. They are listed from left to right."),
    ),
    ...uploads.map(({ filename }, index) =>
      element("div.stack.tight.faces-of", element("strong", personName(filename)), groups[index]),
    ),
    element("div.row", submitButton("Enrol the chosen face", "plain")),
  );
}

function facesOf({ file, filename, boxes }, group) {
  const faces = boxes.toSorted((first, second) => first.x - second.x);
  let portraits;
  // Boxes are in the file's own pixels, so it is not scaled. Only the cuttings are kept.
  const cutAll = async () => {
    const canvas = await decode(file, Infinity);
    return faces.map((box) => canvas && portraitCanvas(canvas, box));
  };
  const face = (box, index) =>
    option(
      { name: `face-${group}`, value: centreOf(box), required: false },
      lazily(async () => (await (portraits ??= cutAll()))[index]),
      `Face ${index + 1}`,
    );
  return choices(filename, faces.map(face));
}
