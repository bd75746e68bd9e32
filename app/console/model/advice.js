// What the gallery's owner should look at.

import { element } from "../dom.js";
import { number } from "../format.js";
import { moveImage, removeImage } from "../people/edits.js";
import { mergePair } from "../people/merge.js";
import { openPerson } from "../people/person.js";
import { comparison, otherImage, thumbnail } from "../thumbnails.js";
import { button, card, personTitle } from "../widgets.js";
import { PHOTO_REASONS } from "../words.js";

export function advice(api, model, onChanged) {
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
  const pair = (people) =>
    element(
      "li.media",
      otherImage(api, people.first),
      otherImage(api, people.second),
      element("p", link(people.first), " and ", link(people.second)),
      button(
        "Merge",
        changing(() => mergePair(api, people.first.id, people.second.id)),
        "plain.small.last",
      ),
    );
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
    list(
      "People who look alike",
      model.look_alikes.map(pair),
      model.look_alikes_total,
      "Nobody passes for another person.",
    ),
  );
}

const list = (title, items, total, whenEmpty) =>
  element(
    "section.stack.tight",
    element("h3", title),
    items.length ? element("ul.notes.tall", { "aria-label": title }, items) : element("p.muted", whenEmpty),
    total > items.length && element("p.hint", `These are the first ${items.length} of ${number(total)}.`),
  );
