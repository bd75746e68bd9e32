// The probe as it is shown, with a selectable box on each face.

import { element } from "../dom.js";
import { cssPercent } from "../format.js";
import { personName } from "../widgets.js";
import { draw } from "./pixels.js";

const MAX_ZOOM = 3;
const LOWEST_OUTSIDE_LABEL = 0.92; // below this share of the height, the edge would cut the label off

export function pictureOf({ file, bitmap }) {
  if (!bitmap) {
    return element(
      "div.invitation",
      element("span.file-glyph", { "aria-hidden": "true" }, /\.(\w{1,4})$/.exec(file.name)?.[1] ?? "?"),
      element("strong", "No preview"),
      element("p.hint", "This browser cannot draw the file. The server reads more formats, such as TIFF."),
    );
  }
  const canvas = Object.assign(draw(bitmap), { role: "img", ariaLabel: "The picture being identified" });
  const width = `min(100%, ${MAX_ZOOM * bitmap.width}px, var(--picture-height) * ${bitmap.width / bitmap.height})`;
  return element("div.picture", { style: { width } }, canvas);
}

/** Adds a button for each face to `picture`, and returns them. Without a preview they stand in a row. */
export function markFaces(picture, bitmap, faces, onSelect) {
  const buttons = faces.map((face, index) => {
    const name = face.identity ?? "Unknown";
    const attributes = { type: "button", "aria-label": `Face ${index + 1}: ${name}`, onclick: () => onSelect(index) };
    if (!bitmap) return element("button.plain", attributes, `${index + 1}. `, personName(name));
    const { x, y, width, height } = face.box ?? { x: 0, y: 0, width: bitmap.width, height: bitmap.height };
    const style = {
      left: cssPercent(x / bitmap.width),
      top: cssPercent(y / bitmap.height),
      width: cssPercent(width / bitmap.width),
      height: cssPercent(height / bitmap.height),
    };
    const kind = face.identity === null ? "unknown" : "named";
    const label = element("span.clipped", personName(name));
    label.classList.toggle("inside", y + height > LOWEST_OUTSIDE_LABEL * bitmap.height);
    return element(`button.box.${kind}`, { ...attributes, style }, label);
  });
  if (bitmap) picture.append(...buttons);
  else if (faces.length > 1) picture.append(element("div.row", buttons));
  return buttons;
}
