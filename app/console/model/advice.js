// What the gallery's owner should look at.

import { element } from "../dom.js";
import { number } from "../format.js";
import { moveImage, removeImage } from "../people/edits.js";
import { mergePair } from "../people/merge.js";
import { openPerson } from "../people/person.js";
import { comparison, otherImage, thumbnail } from "../thumbnails.js";
import { alertLine, announce, attempt, button, card, personTitle } from "../widgets.js";
import { PHOTO_REASONS } from "../words.js";

export function advice(api, model, onChanged) {
  const alert = alertLine();
  const changing = (change) => async () => (await change()) && onChanged();
  const link = (person) =>
    button(
      personTitle(person),
      changing(() => openPerson(api, person)),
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
          changing(() => moveImage(api, owner, imageId, other)),
        ),
        button(
          "Remove",
          changing(() => removeImage(api, owner, imageId)),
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
          changing(() => mergePair(api, ids, dismiss)),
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
