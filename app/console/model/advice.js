// What the gallery's owner should look at.

import { element } from "../dom.js";
import { distance } from "../format.js";
import { removeImage } from "../people/edits.js";
import { openPerson } from "../people/person.js";
import { thumbnail } from "../thumbnails.js";
import { button, card, personName } from "../widgets.js";

const PHOTO_REASONS = { one_image: "has only one image", often_unknown: "is often not recognised" };

export function advice(api, model, onChanged) {
  const link = (person) =>
    button(personName(person.name), async () => (await openPerson(api, person)) && onChanged(), "link");
  const apart = (item) => element("span.hint.figure.last", distance(item.distance));
  const suspect = (image) =>
    element(
      "li.media",
      thumbnail(api, image.image_id, `An image filed under ${image.identity.name}`),
      element("p", "Filed under ", link(image.identity), ", but looks like ", link(image.looks_like)),
      apart(image),
      button(
        "Remove",
        async () => (await removeImage(api, image.identity, image.image_id)) && onChanged(),
        "quiet.small",
      ),
    );
  const pair = (people) =>
    element("li.media", element("p", link(people.first), " and ", link(people.second)), apart(people));
  const need = ({ identity, reason }) => element("li", link(identity), ` ${PHOTO_REASONS[reason]}`);
  return card(
    "Worth a look",
    list("Images that look mislabelled", model.mislabelled.map(suspect), "No image passes for someone else."),
    list("People who look alike", model.look_alikes.map(pair), "Nobody passes for another person."),
    list("People who need another photo", model.needs_photo.map(need), "Everyone has enough."),
  );
}

const list = (title, items, whenEmpty) =>
  element(
    "section.advice",
    element("h3", title),
    items.length ? element("ul.notes", { "aria-label": title }, items) : element("p.muted", whenEmpty),
  );
