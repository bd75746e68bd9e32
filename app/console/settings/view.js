// Settings: a gallery's check-in log, its keys, and its deletion.

import { ask } from "../dialogs.js";
import { element } from "../dom.js";
import { census } from "../format.js";
import { remember } from "../route.js";
import { button, card, field, nameInput, pageTitle, toast } from "../widgets.js";
import { keysCard } from "./keys.js";
import { logForm } from "./log.js";

export async function settingsView(context) {
  const { gallery, role } = context;
  const log = gallery?.keep_checkins_days
    ? "On. The Desk records who came and when."
    : "Off. Nobody's visit is recorded.";
  return [
    pageTitle("Settings"),
    element(
      "div.settings",
      role === "main"
        ? await keysCard(context)
        : card("Keys", element("p.muted", "Only the server's main key manages keys.")),
      element(
        "div.column",
        card("Check-in log", element("p.muted", log), logForm(context)),
        gallery &&
          role === "main" &&
          card(
            "Delete this gallery",
            element("p.muted", "Erases everyone in it, with their images and check-ins, and revokes its keys."),
            element(
              "div.row",
              button("Delete gallery", () => deleteGallery(context), "plain.danger"),
            ),
          ),
      ),
    ),
  ];
}

async function deleteGallery({ api, gallery, reload }) {
  const typed = Object.assign(nameInput(), { autocapitalize: "off" });
  const action = () => {
    if (typed.value.trim() !== gallery.name) throw new Error("That is not this gallery's name.");
    return api.delete(`galleries/${gallery.name}`);
  };
  const deleted = await ask(
    { title: `Delete ${gallery.name}?`, verb: "Delete", destructive: true, signal: api.signal, action },
    element("p", `Everything in it is erased for good: ${census(gallery)}.`),
    field("Type its name to confirm", typed),
  );
  if (!deleted) return;
  toast(`The gallery ${gallery.name} is deleted.`);
  remember({ gallery: null });
  reload();
}
