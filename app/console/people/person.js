// The dialog for one person: their details, their images, and the actions on both.

import { checkIn } from "../checkins/manual.js";
import { openDialog } from "../dialogs.js";
import { element, fill } from "../dom.js";
import { acceptDrops } from "../drops.js";
import { openEnrolment } from "../enrol/dialog.js";
import { count } from "../format.js";
import { linkTo } from "../route.js";
import { thumbnail } from "../thumbnails.js";
import {
  alertLine,
  announce,
  attempt,
  button,
  download,
  personName,
  personTitle,
  recoverFocus,
  showError,
} from "../widgets.js";
import { detailFacts, fetchPerson } from "./details.js";
import { deletePerson, editDetails, moveImage, removeImage, replaceImage } from "./edits.js";
import { invitePerson } from "./invitations.js";
import { merge } from "./merge.js";

const IMAGES_PER_PAGE = 60;

/** Opens the dialog. Resolves, on closing, to whether anything changed. */
export async function openPerson(api, listed) {
  let { id } = listed;
  const facts = element("dl.person-facts");
  const total = element("h3", { role: "status" }, "Loading…");
  const alert = alertLine();
  const images = element("ul.images");
  const more = button("Show more images", () => attempt(images, alert, listImages));
  const actions = element("div.row.divided");
  let person;
  let cursor;
  let changed = false;
  let loading;

  // The person is fetched again after a failed change too, because they may have been deleted.
  const edit = (change) => async () => {
    await loading; // otherwise the change would carry an outdated version
    changed = (await change(api, person)) || changed;
    loading = load();
  };
  const exportData = async () => download(await api.file(`identities/${id}/export`), `${person.name}.zip`);
  const addPhotos = (files) => edit(() => openEnrolment(api, { person, files }))();
  async function mergeAndFollow() {
    const merged = await merge(api, person);
    if (merged) id = merged.id; // the other record is the one that remains if its name was kept
    return Boolean(merged);
  }
  const buttons = [
    button("Check in", () => attempt(actions, alert, () => checkIn(api, person))),
    button("Visits", () => location.assign(linkTo("checkins", { gallery: api.gallery, person: id }))),
    button("Add photos", () => addPhotos()),
    button("Invite", () => attempt(actions, alert, () => invitePerson(api, person))),
    button("Edit", edit(editDetails)),
    button("Merge", edit(mergeAndFollow)),
    button("Export", () => attempt(actions, alert, exportData)),
    button("Delete person", edit(deletePerson), "quiet.danger.last"),
  ];

  function tile(image) {
    const action = (verb, change) =>
      Object.assign(
        button(
          verb,
          edit(() => change(api, person, image.id)),
          "quiet.small",
        ),
        {
          ariaLabel: `${verb} ${image.filename || "image"}`,
        },
      );
    return element(
      "li",
      thumbnail(api, image.id),
      element("span.hint", image.by_invitation ? "Sent by invitation" : personName(image.filename)),
      element("div", action("Move", moveImage), action("Replace", replaceImage), action("Remove", removeImage)),
    );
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
      const before = JSON.stringify(person);
      person = await fetchPerson(api, id);
      fill(alert);
      if (JSON.stringify(person) === before) return;
      fill(dialog.heading, personName(person.name));
      fill(
        facts,
        detailFacts(person).map(([term, text]) => element("div", element("dt.hint", term), element("dd", text))),
      );
      fill(
        total,
        person.image_count ? count(person.image_count, "image") : "No picture, so the camera cannot name them",
      );
      if (!actions.firstChild) fill(actions, buttons);
      acceptDrops(dialog.node, addPhotos);
      cursor = null;
      await listImages();
    } catch (error) {
      if (error.code !== "identity_not_found") return showError(alert, error);
      changed = true;
      dialog.close();
      announce(api, personTitle(person ?? listed), " is no longer enrolled.");
    }
  }

  more.hidden = true;
  const dialog = openDialog(
    { title: personName(listed.name), signal: api.signal, wide: true },
    facts,
    alert,
    total,
    images,
    more,
    actions,
  );
  loading = load();
  await dialog.closed;
  return changed && !api.signal.aborted;
}
