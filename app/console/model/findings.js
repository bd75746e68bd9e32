// The model's notices and findings: missing photos, mislabelled images and look-alikes.

import { element, fill } from "../dom.js";
import { number } from "../format.js";
import { moveImage, removeImage } from "../people/edits.js";
import { mergePair } from "../people/merge.js";
import { openPerson } from "../people/person.js";
import { linkTo } from "../route.js";
import { comparison, otherImage, thumbnail } from "../thumbnails.js";
import { alertLine, announce, attempt, button, card, note, personTitle } from "../widgets.js";
import { PHOTO_REASONS, explain } from "../words.js";

// These notices affect whether anyone is recognised at all, so Identify shows them too.
const BLOCKING_NOTICES = [
  "hybrid_would_do_better",
  "networks_missing",
  "network_uncalibrated",
  "weights_missing",
  "weights_invalid",
  "embedding_mismatch",
  "fit_failed",
];

/** Builds a note for each notice. `hybrid` is not recommended while its networks are missing. */
export function noticeNotes(notices, action = () => null) {
  const lacksNetworks = notices.some(({ code }) => code === "networks_missing");
  return notices
    .filter(({ code }) => !lacksNetworks || code !== "hybrid_would_do_better")
    .map((notice) => note(element("p", explain(notice)), action()));
}

/** Returns an area for another view, which is filled when the notices arrive. A failed request leaves it empty. */
export function recipeNotices({ api, canManage }) {
  if (!canManage) return null;
  const area = element("div.stack");
  const link = () => element("a", { href: linkTo("model", { gallery: api.gallery }) }, "Open Model");
  api.get("model").then(
    ({ notices }) => {
      const shown = notices.filter(({ code }) => BLOCKING_NOTICES.includes(code));
      fill(area, noticeNotes(shown, link));
    },
    () => {},
  );
  return area;
}

export function findingsCard(api, model, onChanged) {
  const alert = alertLine();
  const refreshAfter = (change) => async () => (await change()) && onChanged();
  const link = (person) =>
    button(
      personTitle(person),
      refreshAfter(() => openPerson(api, person)),
      "link",
    );
  const suspect = ({ image_id: imageId, identity: owner, looks_like: other }) =>
    element(
      "li.suspect",
      comparison(
        [otherImage(api, owner, imageId), "Filed under ", link(owner)],
        [thumbnail(api, imageId, "The image in doubt"), element("strong", "This image")],
        ...(other ? [[otherImage(api, other, imageId), "Looks like ", link(other)]] : []),
      ),
      element(
        "div.row",
        button(
          other ? element("span", "Move to ", personTitle(other)) : "Move",
          refreshAfter(() => moveImage(api, owner, imageId, other)),
        ),
        button(
          "Remove",
          refreshAfter(() => removeImage(api, owner, imageId)),
          "quiet",
        ),
      ),
    );
  function pair({ first, second }) {
    const ids = [first.id, second.id];
    const dismiss = () =>
      attempt(row, alert, async () => {
        await api.send("POST", "model/look-alikes/dismiss", { body: { identity_ids: ids } });
        announce(api, personTitle(first), " and ", personTitle(second), " are no longer listed as a pair.");
        await onChanged();
      });
    const row = element(
      "li.media.wraps",
      otherImage(api, first),
      otherImage(api, second),
      element("p", link(first), " and ", link(second)),
      element(
        "div.row.last",
        button("Different people", dismiss, "quiet.small"),
        button(
          "Merge",
          refreshAfter(() => mergePair(api, ids, dismiss)),
          "plain.small",
        ),
      ),
    );
    return row;
  }
  const need = ({ identity, reason }) => element("li", link(identity), ` ${PHOTO_REASONS[reason]}`);
  return card(
    "Worth a look",
    list(
      "People who need another photo",
      model.needs_photo.map(need),
      model.needs_photo_total,
      "Nobody in particular.",
    ),
    list(
      "Images that look mislabelled",
      model.mislabelled.map(suspect),
      model.mislabelled_total,
      "No image passes for someone else.",
    ),
    list("People who look alike", model.look_alikes.map(pair), model.look_alikes_total, "No pair needs a look."),
    alert,
  );
}

const list = (title, items, total, whenEmpty) =>
  element(
    "section.stack.tight",
    element("h3", title),
    items.length ? element("ul.notes.tall", { "aria-label": title }, items) : element("p.muted", whenEmpty),
    total > items.length && element("p.hint", `These are the first ${items.length} of ${number(total)}.`),
  );
