// What is wrong with a picture of a face, where a second picture could mend it.

import { greyLevels } from "./pixels.js";

const SMALL_FACE_PIXELS = 60; // about half of the 112 that the recipes read
const POOR_QUALITY = 0.5;
// Even the highlights are below this grey level. The mean would call dark skin in good light a dark picture.
const DARK_LEVEL = 56;
const HIGHLIGHT_QUANTILE = 0.95;

export function isDark(canvas, box) {
  const levels = greyLevels(canvas, box).sort((first, second) => first - second);
  return levels[Math.floor(HIGHLIGHT_QUANTILE * (levels.length - 1))] < DARK_LEVEL;
}

/** "small", "dark", "poor" or null. `canvas` is null where the browser cannot draw the picture. */
export function troubleWith(face, canvas) {
  if (face.box && face.box.width < SMALL_FACE_PIXELS) return "small";
  if (canvas && isDark(canvas, face.box ?? undefined)) return "dark";
  return (face.quality ?? 1) < POOR_QUALITY ? "poor" : null;
}
