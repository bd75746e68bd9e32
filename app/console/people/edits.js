// Changes to a person. Each asks first, and resolves to whether it was made.

import { ask } from "../dialogs.js";
import { element } from "../dom.js";
import { thumbnail } from "../thumbnails.js";
import { field, nameInput, personName } from "../widgets.js";
import { detailFields } from "./details.js";
import { personPicker } from "./picker.js";

export function editDetails(api, person) {
  const name = nameInput(person.name);
  const details = detailFields(person);
  const action = () => {
    const body = { ...(name.value !== name.defaultValue && { name: name.value }), ...details.changes() };
    return api.send("PATCH", `identities/${person.id}`, { body });
  };
  const title = ["Edit ", personName(person.name)];
  return ask({ title, verb: "Save", signal: api.signal, action }, field("Name", name), details.node);
}

export function deletePerson(api, person) {
  const action = () => api.delete(`identities/${person.id}`);
  return ask(
    { title: ["Delete ", personName(person.name), "?"], verb: "Delete", destructive: true, signal: api.signal, action },
    element("p", "This erases their name, their images, their check-ins and their part in the model for good."),
  );
}

/** Another person's images move to `person`. */
export function merge(api, person) {
  const picker = personPicker(api, {
    label: "Who is the same person?",
    hint: "Their images and check-ins move here, and so do details that this person lacks. The rest is erased for good.",
    except: person,
    imageId: person.cover_image_id,
  });
  const action = () => api.send("POST", `identities/${person.id}/merge`, { body: { source_id: picker.chosen() } });
  return ask(
    { title: ["Merge into ", personName(person.name)], verb: "Merge", signal: api.signal, action },
    picker.node,
  );
}

export const removeImage = (api, person, imageId) =>
  takeImage(
    api,
    person,
    { title: "Remove this image?", verb: "Remove", destructive: true },
    (query) => api.delete(`images/${imageId}`, query),
    withImage(api, imageId, "It is erased from ", personName(person.name), " for good."),
  );

/** To `target`, or to someone who is yet to be chosen. */
export function moveImage(api, person, imageId, target) {
  const picker = !target && personPicker(api, { label: "Whose is it?", except: person, imageId });
  const destination = target ? personName(target.name) : "the person whom you choose";
  return takeImage(
    api,
    person,
    { title: "Move this image?", verb: "Move" },
    (query) => api.send("PATCH", `images/${imageId}`, { query, body: { identity_id: target?.id ?? picker.chosen() } }),
    withImage(api, imageId, "It moves from ", personName(person.name), " to ", destination, "."),
    picker && picker.node,
  );
}

const withImage = (api, imageId, ...text) =>
  element("div.media", thumbnail(api, imageId, "The image"), element("p", text));

/** Only the server knows whether an image is a person's last, so that is a second question, which it prompts. */
async function takeImage(api, person, question, send, ...content) {
  let isLast = false;
  const action = () =>
    send({ keep_person: true }).catch((error) => {
      if (error.code !== "last_image") throw error;
      isLast = true;
    });
  if (!(await ask({ ...question, signal: api.signal, action }, ...content))) return false;
  if (!isLast) return true;
  const title = ["Delete ", personName(person.name), " too?"];
  const erase = () => send({ keep_person: "false" });
  return ask(
    { title, verb: `${question.verb} and delete`, destructive: true, signal: api.signal, action: erase },
    element("p", "This is their last image. Without it, their name and their check-ins are erased for good."),
  );
}
