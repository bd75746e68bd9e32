// A probe's pixels: decoded upright, as the server's boxes assume, and cut down to one face.

import { element } from "../dom.js";
import { readNetpbm } from "./netpbm.js";

const MAX_CANVAS_SIDE = 1600;
const MARGIN_IN_FACES = 0.75;

/** Null for what this browser cannot draw, such as TIFF or HEIC. The server may still read it. */
export async function decode(file) {
  try {
    return await createImageBitmap((await readNetpbm(file)) ?? file);
  } catch {
    return null;
  }
}

/** A canvas of `area`. Its context goes on drawing in the bitmap's coordinates. */
export function draw(bitmap, area = { x: 0, y: 0, width: bitmap.width, height: bitmap.height }) {
  const scale = Math.min(1, MAX_CANVAS_SIDE / Math.max(area.width, area.height));
  const canvas = element("canvas", { width: Math.ceil(scale * area.width), height: Math.ceil(scale * area.height) });
  const context = canvas.getContext("2d");
  context.imageSmoothingQuality = "high";
  context.scale(scale, scale);
  context.translate(-area.x, -area.y);
  context.drawImage(bitmap, 0, 0);
  return canvas;
}

/** The face in `box` with its surroundings. Other faces are painted out, or the server could enrol one of them. */
export function cutOut(bitmap, box, otherBoxes, filename) {
  const margin = Math.round(MARGIN_IN_FACES * Math.max(box.width, box.height));
  const [x, y] = [Math.max(0, box.x - margin), Math.max(0, box.y - margin)];
  const width = Math.min(bitmap.width, box.x + box.width + margin) - x;
  const height = Math.min(bitmap.height, box.y + box.height + margin) - y;
  const canvas = draw(bitmap, { x, y, width, height });
  const context = canvas.getContext("2d");
  context.fillStyle = "grey";
  for (const other of otherBoxes) context.fillRect(...edges(other));
  context.drawImage(bitmap, ...edges(box), ...edges(box)); // boxes may overlap
  return toFile(canvas, filename, "image/png");
}

const edges = (box) => [box.x, box.y, box.width, box.height];

export async function toFile(canvas, filename, type) {
  const blob = await new Promise((resolve) => canvas.toBlob(resolve, type, 0.95));
  return new File([blob], filename, { type });
}
