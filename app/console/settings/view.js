// The Settings view: a gallery's check-in log, webhook, photo check and keys, and its deletion.

import { askWithVersion, isDialogOpen } from "../dialogs.js";
import { element, update } from "../dom.js";
import { gallerySize } from "../format.js";
import { countCheckins, erasureHoldNote, fetchSameGallery, pollGallery } from "../gallery.js";
import { updateRoute } from "../route.js";
import { announce, button, card, field, nameInput, pageTitle } from "../widgets.js";
import { logForm, photoCheckCard, visitsForm } from "./forms.js";
import { keysCard } from "./keys.js";
import { webhookCard } from "./webhook.js";

const SHOWN_SETTINGS = [
  "id",
  "keep_checkins_days",
  "time_zone",
  "checkin_interval_seconds",
  "compreface_checkins",
  "photo_check",
  "photo_check_threshold",
];
const settingsOf = (gallery) =>
  JSON.stringify([...SHOWN_SETTINGS.map((name) => gallery?.[name]), gallery?.webhook?.host]);

export async function settingsView(given) {
  const listeners = [];
  const context = {
    ...given,
    reload: () => given.reload({ earlier: fields }),
    onGalleryUpdate: (listener) => listeners.push(listener),
  };
  const { api, gallery, role } = context;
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
  const notices = element("div.stack", { role: "status" }, erasureHoldNote(gallery));
  context.onGalleryUpdate((current) => update(notices, erasureHoldNote(current)));
  const fields = restoreEdits(page, given.earlier);
  pollGallery(api, async (current) => {
    if (current && current.id === gallery?.id) await Promise.all(listeners.map((listener) => listener(current)));
    if (api.signal.aborted || settingsOf(current) === settingsOf(gallery)) return;
    // The page is not redrawn under someone who is using it. Their change is checked when they save it.
    if (!isDialogOpen() && !fields.some(isEdited) && !page.querySelector("[aria-busy]"))
      given.reload({ moveFocus: false });
  });
  return [pageTitle("Settings"), notices, page];
}

async function deleteGallery(context) {
  const { api, reload } = context;
  const { name } = context.gallery;
  const typed = Object.assign(nameInput(), { autocapitalize: "off" });
  const deleted = await askWithVersion(async () => {
    const gallery = await fetchSameGallery(context);
    async function action() {
      if (typed.value.trim() !== name) throw new Error("That is not this gallery's name.");
      await api.delete(`galleries/${name}`, { if_version: gallery.version });
    }
    return [
      { title: `Delete ${name}?`, verb: "Delete", destructive: true, signal: api.signal, action },
      element("p", `Everything in it is erased for good: ${gallerySize(gallery)} · ${await countCheckins(api)}.`),
      field("Type its name to confirm", typed),
    ];
  });
  if (!deleted) return;
  announce(api, "The gallery is deleted.");
  updateRoute({ gallery: null });
  reload();
}

const valueIn = (control) => (control.type === "checkbox" ? "checked" : "value");

function fieldsOf(page) {
  return [...page.querySelectorAll(".field > label")].map((label) => {
    const control = page.querySelector(`#${label.htmlFor}`);
    return { name: label.textContent, control, drawn: control[valueIn(control)] };
  });
}

/**
 * Copies unsaved edits from the `earlier` fields into a redrawn `page`, and returns the new fields. An edit is dropped
 * if its setting has changed meanwhile.
 */
function restoreEdits(page, earlier = []) {
  const fields = fieldsOf(page);
  for (const { name, control, drawn } of fields) {
    const before = earlier.find((entry) => entry.name === name && entry.drawn === drawn);
    if (before) control[valueIn(control)] = before.control[valueIn(control)];
  }
  return fields;
}

const isEdited = ({ control, drawn }) => control[valueIn(control)] !== drawn;
