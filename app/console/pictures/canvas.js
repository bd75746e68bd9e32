// Canvas helpers: cropping, scaling, encoding, and simple checks of size and light.

import { element } from "../dom.js";
import { readNetpbm, splitWebp } from "./formats.js";

const MAX_SIDE = 2500; // pixels; the server halves any picture with a side of 2,560 or more
const MAX_LOSSLESS_PIXELS = 250_000; // so that a face crop is sent without JPEG loss
const MARGIN_IN_FACES = 0.75;
const SAMPLE_SIDE = 24;
// For each EXIF orientation, the matrix that turns it upright.
const UPRIGHT = {
  1: [1, 0, 0, 1],
  2: [-1, 0, 0, 1],
  3: [-1, 0, 0, -1],
  4: [1, 0, 0, -1],
  5: [0, 1, 1, 0],
  6: [0, 1, -1, 0],
  7: [0, -1, -1, 0],
  8: [0, -1, 1, 0],
};
const SMALL_FACE_PIXELS = 60; // about half of the 112 pixels that the recipes use
const POOR_QUALITY = 0.5;
// A picture is dark if its highlights are below this grey level. The mean would misjudge dark skin in good light.
const DARK_LEVEL = 56;
const HIGHLIGHT_QUANTILE = 0.95;

/**
 * Decodes a file to an upright canvas. Returns null for a format that the browser cannot draw, such as TIFF or HEIC.
 */
export async function decode(file, maxSide = MAX_SIDE) {
  try {
    const webp = await splitWebp(file).catch(() => null); // ignore damaged metadata
    const bitmap = await createImageBitmap(webp?.plain ?? (await readNetpbm(file)) ?? file);
    const scale = Math.min(1, maxSide / Math.max(bitmap.width, bitmap.height));
    const [width, height] = [bitmap.width, bitmap.height].map((side) => Math.ceil(scale * side));
    const turn = UPRIGHT[webp?.orientation] ?? UPRIGHT[1];
    const context = blank(turn[0] ? { width, height } : { width: height, height: width });
    context.setTransform(...turn, context.canvas.width / 2, context.canvas.height / 2);
    context.drawImage(bitmap, -width / 2, -height / 2, width, height);
    bitmap.close();
    return context.canvas;
  } catch {
    return null;
  }
}

function blank({ width, height }) {
  return Object.assign(element("canvas", { width, height }).getContext("2d"), { imageSmoothingQuality: "high" });
}

const edges = (box) => [box.x, box.y, box.width, box.height];
export const whole = ({ width, height }) => ({ x: 0, y: 0, width, height });

/** Copies `area` to a new canvas, scaled down to at most `maxSide`. */
export function copy(source, area, maxSide = Infinity) {
  const scale = Math.min(1, maxSide / Math.max(area.width, area.height));
  const context = blank({ width: Math.ceil(scale * area.width), height: Math.ceil(scale * area.height) });
  context.drawImage(source, ...edges(area), ...edges(whole(context.canvas)));
  return context.canvas;
}

/** Expands `box` by a margin, in face sizes, and clips it to the canvas. */
export function around(canvas, box, marginInFaces) {
  const margin = Math.round(marginInFaces * Math.max(box.width, box.height));
  const [x, y] = [Math.max(0, box.x - margin), Math.max(0, box.y - margin)];
  const width = Math.min(canvas.width, box.x + box.width + margin) - x;
  return { x, y, width, height: Math.min(canvas.height, box.y + box.height + margin) - y };
}

/** Crops a face with its surroundings. Other faces are painted over, so that the server cannot enrol one of them. */
export function cutOut(canvas, box, otherBoxes) {
  const area = around(canvas, box, MARGIN_IN_FACES);
  const context = copy(canvas, area).getContext("2d");
  context.translate(-area.x, -area.y);
  context.fillStyle = "grey";
  for (const other of otherBoxes) context.fillRect(...edges(other));
  context.drawImage(canvas, ...edges(box), ...edges(box)); // boxes may overlap
  return context.canvas;
}

/** Returns a coarse grid of grey levels, from 0 to 255. */
export function greyLevels(canvas, area = whole(canvas)) {
  const sample = copy(canvas, area, SAMPLE_SIDE);
  const { data } = sample.getContext("2d").getImageData(...edges(whole(sample)));
  return Array.from({ length: data.length / 4 }, (_, at) => (data[4 * at] + data[4 * at + 1] + data[4 * at + 2]) / 3);
}

export async function toFile(canvas, filename) {
  const type = canvas.width * canvas.height > MAX_LOSSLESS_PIXELS ? "image/jpeg" : "image/png";
  const blob = await new Promise((resolve) => canvas.toBlob(resolve, type, 0.95));
  return new File([blob], filename, { type });
}

/** Encodes a camera frame. The quality is lower than in `toFile`, because several frames are sent each second. */
export const toJpeg = (canvas) => new Promise((resolve) => canvas.toBlob(resolve, "image/jpeg", 0.9));

export function isDark(canvas, box) {
  const levels = greyLevels(canvas, box).sort((first, second) => first - second);
  return levels[Math.floor(HIGHLIGHT_QUANTILE * (levels.length - 1))] < DARK_LEVEL;
}

/** Returns "small", "dark", "poor" or null. `canvas` is null if the browser cannot draw the picture. */
export function qualityProblem(face, canvas) {
  if (face.box && face.box.width < SMALL_FACE_PIXELS) return "small";
  if (canvas && isDark(canvas, face.box ?? undefined)) return "dark";
  return (face.quality ?? 1) < POOR_QUALITY ? "poor" : null;
}
