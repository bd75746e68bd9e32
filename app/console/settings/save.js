// Change a gallery's settings, but never on the strength of a page that is out of date.

import { toast } from "../widgets.js";

/** Resolves to whether they were saved. If one was changed elsewhere meanwhile, the page is drawn again instead. */
export async function saveSettings({ api, gallery: seen, reload }, body) {
  const path = `galleries/${seen.name}`;
  const current = await api.get(path);
  if (Object.keys(body).some((name) => current[name] !== seen[name])) {
    toast(`Nothing was saved: this setting of ${seen.name} was changed elsewhere. The page now shows it as it is.`);
    reload();
    return false;
  }
  await api.send("PATCH", path, { query: { if_version: current.version }, body });
  return true;
}
