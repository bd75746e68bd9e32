// Settings: a gallery's check-in log, webhook and photo check, its keys, and its deletion.

import { askAsSeen } from "../dialogs.js";
import { element } from "../dom.js";
import { census } from "../format.js";
import { remember } from "../route.js";
import { announce, button, card, field, nameInput, pageTitle } from "../widgets.js";
import { carryEdits } from "./edits.js";
import { keysCard } from "./keys.js";
import { logForm, visitsForm } from "./log.js";
import { photoCheckCard } from "./photo-check.js";
import { webhookCard } from "./webhook.js";

export async function settingsView(given) {
  const context = { ...given, reload: () => given.reload({ earlier: fields }) };
  const { gallery, role } = context;
  const log = gallery?.keep_checkins_days
    ? "On. The Desk records who came and when."
    : "Off. Nobody's visit is recorded.";
  const page = element(
    "div.settings",
    element(
      "div.column",
      role === "main"
        ? await keysCard(context)
        : card("Keys", element("p.muted", "Only the server's main key manages keys.")),
      gallery && (await webhookCard(context)),
      gallery && photoCheckCard(context),
    ),
    element(
      "div.column",
      card("Check-in log", element("p.muted", log), logForm(context)),
      gallery && card("Days and visits", visitsForm(context)),
      gallery &&
        role === "main" &&
        card(
          "Delete this gallery",
          element("p.muted", "Erases everyone in it, with their images and check-ins, and revokes its keys."),
          element(
            "div.row",
            button("Delete gallery", () => deleteGallery(given), "plain.danger"),
          ),
        ),
    ),
  );
  const fields = carryEdits(page, given.earlier);
  return [pageTitle("Settings"), page];
}

async function deleteGallery({ api, gallery: { name }, reload }) {
  const typed = Object.assign(nameInput(), { autocapitalize: "off" });
  const deleted = await askAsSeen(async () => {
    const gallery = await api.get(`galleries/${name}`);
    async function action() {
      if (typed.value.trim() !== name) throw new Error("That is not this gallery's name.");
      await api.delete(`galleries/${name}`, { if_version: gallery.version });
    }
    return [
      { title: `Delete ${name}?`, verb: "Delete", destructive: true, signal: api.signal, action },
      element("p", `Everything in it is erased for good: ${census(gallery)}.`),
      field("Type its name to confirm", typed),
    ];
  });
  if (!deleted) return;
  announce(api, "The gallery is deleted.");
  remember({ gallery: null });
  reload();
}
