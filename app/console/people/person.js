// One person's images, and what can be done to them.

import { openDialog } from "../dialogs.js";
import { element, fill } from "../dom.js";
import { openEnrolment } from "../enrol/dialog.js";
import { count } from "../format.js";
import { thumbnail } from "../thumbnails.js";
import { alertLine, attempt, button, personName, recoverFocus, showError, toast } from "../widgets.js";
import { deletePerson, merge, removeImage, rename } from "./edits.js";

const IMAGES_PER_PAGE = 60;

/** Resolves, once closed, to whether anything was changed. */
export async function openPerson(api, { id, name }) {
  const facts = element("p.muted", { role: "status" }, "Loading…");
  const alert = alertLine();
  const images = element("ul.images");
  const more = button("Show more images", () => attempt(images, alert, listImages));
  const actions = element("div.row.divided");
  let person;
  let cursor;
  let editing;
  let changed = false;

  const edit = (change) => async () => {
    editing = change(api, person);
    if (!(await editing)) return;
    changed = true;
    await load();
  };
  const buttons = [
    button(
      "Add photos",
      edit(() => openEnrolment(api, { person: person.name })),
    ),
    button("Rename", edit(rename)),
    button("Merge", edit(merge)),
    button("Delete person", edit(deletePerson), "quiet.danger.last"),
  ];

  function tile(image) {
    const remove = button(
      "Remove",
      edit(() => removeImage(api, person, image.id)),
      "quiet.small",
    );
    remove.ariaLabel = `Remove ${image.filename}`;
    const filename = element("span.hint.clipped", { title: image.filename }, image.filename);
    return element("li", thumbnail(api, image.id), filename, remove);
  }

  async function listImages() {
    const page = await api.get(`identities/${id}/images`, { limit: IMAGES_PER_PAGE, cursor });
    if (!cursor) fill(images);
    images.append(...page.items.map(tile));
    cursor = page.next_cursor;
    more.hidden = !cursor;
    recoverFocus(dialog.heading);
  }

  async function load() {
    try {
      person = await api.get(`identities/${id}`);
      const enrolled = new Date(person.created_at).toLocaleDateString(undefined, { dateStyle: "medium" });
      fill(dialog.heading, personName(person.name));
      fill(facts, `${count(person.image_count, "image")} · enrolled ${enrolled}`);
      if (!actions.firstChild) fill(actions, buttons);
      cursor = null;
      await listImages();
    } catch (error) {
      if (error.code !== "identity_not_found") return showError(alert, error);
      changed = true;
      dialog.close();
      toast(personName(person?.name ?? name), " is no longer enrolled.");
    }
  }

  more.hidden = true;
  const dialog = openDialog(
    { title: personName(name), signal: api.signal, wide: true },
    facts,
    alert,
    images,
    more,
    actions,
  );
  load();
  await dialog.closed;
  await editing; // a refit can outlast both dialogs
  return changed && !api.signal.aborted;
}
