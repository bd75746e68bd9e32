// Change a gallery's settings, but never on the strength of a page that is out of date.

import { fetchSameGallery } from "../gallery.js";
import { announce } from "../widgets.js";

const CHANGED_ELSEWHERE = "Nothing was saved, as this setting was changed elsewhere. The page now shows it as it is.";

/**
 * Runs `change` with the query that ties it to the gallery as it is now, unless `isAsShown` finds that the
 * setting was changed elsewhere. `change` resolves to the message to show. Either way, the page is drawn again.
 */
export async function changeSetting(context, isAsShown, change) {
  const { api, reload } = context;
  const current = await fetchSameGallery(context);
  announce(api, (await isAsShown(current)) ? await change({ if_version: current.version }) : CHANGED_ELSEWHERE);
  reload();
}

/** Saves those of the `wanted` settings that differ from the page's. */
export function saveSettings(context, wanted, outcome) {
  const { api, gallery: shown } = context;
  const body = Object.fromEntries(Object.entries(wanted).filter(([name, value]) => value !== shown[name]));
  const vouchedFor = Object.keys(Object.keys(body).length ? body : wanted); // by the `outcome`
  return changeSetting(
    context,
    (current) => vouchedFor.every((name) => current[name] === shown[name]),
    (query) => api.send("PATCH", `galleries/${shown.name}`, { query, body }).then(() => outcome),
  );
}
