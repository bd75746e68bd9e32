// Changes to a person. Each asks first, and resolves to whether it was made.

import { ask } from "../dialogs.js";
import { element, fill } from "../dom.js";
import { count } from "../format.js";
import { thumbnail } from "../thumbnails.js";
import { field, nameInput, personName, showError } from "../widgets.js";

const MERGE_CHOICES = 5;

export function rename(api, person) {
  const name = nameInput(person.name);
  const action = () => api.send("PATCH", `identities/${person.id}`, { body: { name: name.value } });
  return ask({ title: "Rename", verb: "Rename", signal: api.signal, action }, field("Name", name));
}

export function deletePerson(api, person) {
  const action = () => api.delete(`identities/${person.id}`);
  return ask(
    { title: ["Delete ", personName(person.name), "?"], verb: "Delete", destructive: true, signal: api.signal, action },
    element("p", `This erases their name, ${count(person.image_count, "image")} and their part in the model for good.`),
  );
}

export function removeImage(api, person, imageId) {
  const action = () => api.delete(`images/${imageId}`);
  const consequence =
    person.image_count === 1
      ? ["It is the last image of ", personName(person.name), ", who is deleted with it."]
      : ["It is erased from ", personName(person.name), " for good, and the model is refitted."];
  return ask(
    { title: "Remove this image?", verb: "Remove", destructive: true, signal: api.signal, action },
    element("div.media", thumbnail(api, imageId, "The image to remove"), element("p", consequence)),
  );
}

/** Another person's images move to `person`. */
export function merge(api, person) {
  const search = element("input", { type: "search", autocomplete: "off", maxlength: 200, oninput: list });
  const choices = element("div.choices", { role: "radiogroup", "aria-label": "The same person" });
  const choice = (other) =>
    element(
      "label.choice",
      element("input", { type: "radio", name: "source", value: other.id }),
      thumbnail(api, other.cover_image_id),
      element("strong.clipped", personName(other.name)),
      element("span.hint", count(other.image_count, "image")),
    );
  async function list() {
    const name = search.value;
    try {
      const { items } = await api.get("identities", { name: name.trim(), limit: MERGE_CHOICES + 1 });
      const others = items.filter(({ id }) => id !== person.id).slice(0, MERGE_CHOICES);
      if (name === search.value)
        fill(choices, others.length ? others.map(choice) : element("p.hint", "Nobody else matches."));
    } catch (error) {
      showError(choices, error);
    }
  }
  async function action() {
    const chosen = choices.querySelector(":checked");
    if (!chosen) throw new Error("Choose the person to merge.");
    await api.send("POST", `identities/${person.id}/merge`, { body: { source_id: chosen.value } });
  }
  list();
  return ask(
    { title: ["Merge into ", personName(person.name)], verb: "Merge", signal: api.signal, action },
    field("Who is the same person?", search, "Their images move here, and their name is removed. There is no undo."),
    choices,
  );
}
