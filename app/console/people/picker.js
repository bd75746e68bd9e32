// A searchable list for choosing a person, which starts with the people who resemble an image.

import { element, fill } from "../dom.js";
import { count } from "../format.js";
import { thumbnail } from "../thumbnails.js";
import { alertLine, button, choices, field, option, personLabel, showError } from "../widgets.js";

const PEOPLE_PER_PAGE = 20;
const LOOK_ALIKES = 3;

export const personOption = (api, person, remark, attributes) =>
  option(
    { name: "person", value: person.id, ...attributes },
    thumbnail(api, person.cover_image_id),
    personLabel(person),
    element("span.hint", remark ?? count(person.image_count, "image")),
  );

/** Builds the picker, without the person `except`. `chosen()` returns the selected id, or throws if there is none. */
export function personPicker(api, { label, hint, except, imageId }) {
  const search = element("input", {
    type: "search",
    placeholder: "Name or number",
    autocomplete: "off",
    maxlength: 200,
    oninput: () => list(),
  });
  const options = choices("People");
  const alert = alertLine();
  const position = element("p.hint", { role: "status" }, "Loading…");
  const more = Object.assign(
    button("Show more", () => list(cursor), "quiet.small"),
    { hidden: true },
  );
  const nearest = imageId ? similarPeople(api, imageId, except).catch(() => []) : []; // the look-alikes are optional
  let cursor;
  let latestRequest = 0;

  async function list(after) {
    const request = ++latestRequest;
    const text = search.value.trim();
    try {
      const first = text ? [] : await nearest;
      const page = await api.get("identities", { search: text, limit: PEOPLE_PER_PAGE, cursor: after });
      if (request !== latestRequest) return;
      const rest = page.items.filter(({ id }) => ![except, ...first].some((person) => person.id === id));
      if (!after)
        fill(
          options,
          first.map((person, rank) => personOption(api, person, rank ? "Next most alike" : "Most alike")),
        );
      options.append(...rest.map((person) => personOption(api, person)));
      cursor = page.next_cursor;
      more.hidden = !cursor;
      const shown = options.children.length;
      fill(alert);
      const listed = `${count(shown, "person", "people")} in this list.${cursor ? " Search, or show more." : ""}`;
      fill(position, shown ? listed : "Nobody else matches.");
    } catch (error) {
      showError(alert, error);
    }
  }

  function chosen() {
    const id = options.querySelector(":checked")?.value;
    if (!id) throw new Error("Choose a person.");
    return id;
  }

  list();
  options.classList.add("long");
  const node = element(
    "div.stack",
    field(label, search, hint),
    options,
    alert,
    element("div.row.spread", position, more),
  );
  return { node, chosen };
}

async function similarPeople(api, imageId, except) {
  const { candidates } = await api.identify(await api.image(imageId), { top_k: LOOK_ALIKES + 1 });
  const others = candidates.filter((candidate) => candidate.identity_id !== except.id).slice(0, LOOK_ALIKES);
  return others.map((one) => ({ ...one, id: one.identity_id, name: one.identity, cover_image_id: one.image_id }));
}
