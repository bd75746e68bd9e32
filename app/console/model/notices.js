// What the server has to say about a gallery's model.

import { element, fill } from "../dom.js";
import { linkTo } from "../route.js";
import { note } from "../widgets.js";
import { explain } from "../words.js";

// These decide whether anyone is named at all, so they are shown where people are named.
const BEYOND_MODEL = [
  "hybrid_would_do_better",
  "networks_missing",
  "network_uncalibrated",
  "weights_missing",
  "weights_invalid",
  "embedding_mismatch",
  "fit_failed",
];

/** `hybrid` is not recommended to someone who cannot choose it yet. */
export function noticeNotes(notices, action = () => null) {
  const lacksNetworks = notices.some(({ code }) => code === "networks_missing");
  return notices
    .filter(({ code }) => !lacksNetworks || code !== "hybrid_would_do_better")
    .map((notice) => note(element("p", explain(notice)), action()));
}

/** For other views. They do not wait for it, and work without it. */
export function recipeNotices({ api, canManage }) {
  if (!canManage) return null;
  const area = element("div.stack");
  const link = () => element("a", { href: linkTo("model", { gallery: api.gallery }) }, "Open Model");
  api.get("model").then(
    ({ notices }) => {
      const shown = notices.filter(({ code }) => BEYOND_MODEL.includes(code));
      fill(area, noticeNotes(shown, link));
    },
    () => {},
  );
  return area;
}
