// The picture being identified, with a selectable box on each face and a list of the faces.

import { element } from "../dom.js";
import { cssPercent } from "../format.js";
import { around, copy, whole } from "../pictures/canvas.js";
import { canvasThumbnail } from "../thumbnails.js";
import { personName } from "../widgets.js";

const MAX_ZOOM = 3;
const LABEL_PIXELS = 28;
const PORTRAIT = { margin: 0.15, side: 256 };

export function pictureOf({ file, canvas }) {
  if (!canvas) {
    return element(
      "div.invitation",
      element("span.file-glyph", { "aria-hidden": "true" }, /\.(\w{1,4})$/.exec(file.name)?.[1] ?? "?"),
      element("strong", "No preview"),
      element("p.hint", "This browser cannot draw the file. The server reads more formats, such as TIFF."),
    );
  }
  Object.assign(canvas, { role: "img", ariaLabel: "The picture being identified" });
  const width = `min(100%, ${MAX_ZOOM * canvas.width}px, var(--picture-height) * ${canvas.width / canvas.height})`;
  return element("div.picture", { style: { width } }, canvas);
}

export const portraitCanvas = (canvas, box) => copy(canvas, around(canvas, box, PORTRAIT.margin), PORTRAIT.side);
export const portraitOf = (canvas, face) =>
  canvasThumbnail(canvas && portraitCanvas(canvas, face.box ?? whole(canvas)));

const nameOf = (face) => personName(face.identity ?? "Unknown");
const kindOf = (face) => (face.identity === null ? "unknown" : "named");

/** Adds a button for each face to `picture`, and returns them. */
export function markFaces(picture, canvas, faces, onSelect, signal) {
  if (!canvas) return [];
  const boxes = faces.map((face, index) => {
    const { x, y, width, height } = face.box ?? whole(canvas);
    const style = {
      left: cssPercent(x / canvas.width),
      top: cssPercent(y / canvas.height),
      width: cssPercent(width / canvas.width),
      height: cssPercent(height / canvas.height),
    };
    const label = element("span.label", element("span.number", index + 1), nameOf(face));
    // Keyboards and screen readers use the list of faces instead.
    const attributes = { type: "button", tabindex: -1, "aria-hidden": "true", style, onclick: () => onSelect(index) };
    return element(`button.box.${kindOf(face)}`, attributes, label);
  });
  picture.append(...boxes);
  const observer = new ResizeObserver(() => fitLabels(picture));
  observer.observe(picture);
  signal.addEventListener("abort", () => observer.disconnect());
  return boxes;
}

/** Shows names if they all fit, otherwise numbers, otherwise no labels. No label may cover a face or another label. */
function fitLabels(picture) {
  const frame = picture.parentElement.getBoundingClientRect();
  const overlap = (one, other) =>
    one.left < other.right && other.left < one.right && one.top < other.bottom && other.top < one.bottom;
  const labels = [...picture.querySelectorAll(".label")];
  // Labels hang below their boxes, so a face at the bottom edge needs a margin below the picture.
  const { bottom } = picture.getBoundingClientRect();
  const lowest = Math.max(...labels.map((label) => label.parentElement.getBoundingClientRect().bottom));
  picture.style.marginBottom = `${Math.max(0, lowest + LABEL_PIXELS - bottom)}px`;
  const boxes = labels.map((label) => label.parentElement.getBoundingClientRect());
  for (const shown of ["names", "numbers", "none"]) {
    picture.dataset.labels = shown;
    const areas = labels.map((label) => label.getBoundingClientRect());
    const fits = (area, index) =>
      area.left >= frame.left &&
      area.right <= frame.right &&
      ![...areas.slice(0, index), ...boxes.toSpliced(index, 1)].some((other) => overlap(area, other));
    if (areas.every(fits)) return;
  }
}

export const faceButtons = (canvas, faces, onSelect) =>
  faces.map((face, index) =>
    element(
      `button.plain.face.${kindOf(face)}`,
      {
        type: "button",
        "aria-label": `Face ${index + 1}: ${face.identity ?? "Unknown"}`,
        onclick: () => onSelect(index),
      },
      canvas && portraitOf(canvas, face),
      element("span.hint.figure", index + 1),
      nameOf(face),
    ),
  );
