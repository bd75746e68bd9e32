// The current gallery: fetching it, polling it for changes, and switching to another.

import { pause } from "./api.js";
import { openDialog } from "./dialogs.js";
import { element, fill } from "./dom.js";
import { clock, count, date, gallerySize } from "./format.js";
import { linkTo } from "./route.js";
import { field, form, note, showError, submitButton } from "./widgets.js";
import { GALLERY_NAME_RULE } from "./words.js";

const POLL_MILLISECONDS = 3000;

/** Resolves to the gallery, or to null if it does not exist. */
const findGallery = (api) =>
  api.get(`galleries/${api.gallery}`).catch((error) => {
    if (error.code !== "gallery_not_found") throw error;
    return null;
  });

/** Fetches the gallery before a change, and throws if it is not the gallery that the page was drawn from. */
export async function fetchSameGallery({ api, gallery: shown }) {
  const current = await api.get(`galleries/${api.gallery}`);
  if (current.id === shown.id) return current;
  throw new Error(
    "Nothing was changed. This gallery was deleted elsewhere, and a new one has its name. Reload the page.",
  );
}

/** Calls `onUpdate` with the gallery, or with null, every few seconds until the view ends. */
export async function pollGallery(api, onUpdate) {
  await pause(POLL_MILLISECONDS);
  while (await whenVisible(api.signal)) {
    try {
      await onUpdate(await findGallery(api));
    } catch (error) {
      if (!error.code && error.name !== "AbortError") throw error; // a failed request is retried by the next poll
    }
    await pause(POLL_MILLISECONDS);
  }
}

/**
 * Waits until the page is visible, and resolves to whether the view is still open. A browser has only six connections
 * to a server for all its tabs, so a hidden tab makes no requests.
 */
export async function whenVisible(signal) {
  if (document.hidden) {
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
  return !signal.aborted;
}

/** Resolves to a phrase such as "12 check-ins", for a dialog that is about to erase them. */
export const countCheckins = async (api, filter) => count((await api.get("checkins/count", filter)).count, "check-in");

export function erasureHoldNote(gallery) {
  const until = gallery?.erasure_held_until;
  if (!until) return null;
  return note(
    "The server's clock jumped forward, or the server was off for a long time. Expired people and old check-ins " +
      `are not erased until ${date(until)} at ${clock(until)}. Check the server's date.`,
  );
}

export function openGallerySwitcher({ api, canManage }, view) {
  const list = element("div.choices");
  const name = element("input", {
    type: "text",
    required: true,
    pattern: "[A-Za-z0-9][A-Za-z0-9._\\-]{0,63}",
    title: GALLERY_NAME_RULE,
    autocapitalize: "off",
    spellcheck: "false",
  });
  const hint = canManage
    ? `${GALLERY_NAME_RULE} The first enrolment creates it.`
    : "This key cannot list the galleries.";
  const dialog = openDialog(
    { title: "Galleries", signal: api.signal },
    list,
    form(
      () => {
        dialog.close();
        location.hash = linkTo(view, { gallery: name.value });
      },
      field(canManage ? "New gallery" : "Gallery name", name, hint),
      element("div.row.end", submitButton("Open")),
    ),
  );

  const choice = (gallery) =>
    element(
      "a.choice",
      {
        href: linkTo(view, { gallery: gallery.name }),
        "aria-current": String(gallery.name === api.gallery),
        onclick: dialog.close,
      },
      element("strong", gallery.name),
      element("span.hint", gallerySize(gallery)),
    );
  if (!canManage) return name.focus();
  api.get("galleries").then(
    ({ items }) => fill(list, items.map(choice)),
    (error) => showError(list, error),
  );
}
