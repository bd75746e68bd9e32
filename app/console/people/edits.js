// Changes to a person. Each asks first, and resolves to whether it was made.

import { ApiError, multipart } from "../api.js";
import { ask } from "../dialogs.js";
import { element } from "../dom.js";
import { thumbnail } from "../thumbnails.js";
import { IMAGE_TYPES, field, nameInput, personName } from "../widgets.js";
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
export async function merge(api, person) {
  const picker = personPicker(api, {
    label: "Who is the same person?",
    hint: "Their images and check-ins move here. The later consent and the longer membership are kept.",
    except: person,
    imageId: person.cover_image_id,
  });
  let body;
  let twoFaces = false;
  const send = (query) => api.send("POST", `identities/${person.id}/merge`, { query, body });
  const action = () => {
    body = { source_id: picker.chosen() };
    return send().catch((error) => {
      if (error.code !== "not_same_person") throw error;
      twoFaces = true;
    });
  };
  const question = { title: ["Merge into ", personName(person.name)], verb: "Merge", signal: api.signal, action };
  if (!(await ask(question, picker.node))) return false;
  if (!twoFaces) return true;
  const forced = () => send({ force: true });
  return ask(
    { title: "Merge two different faces?", verb: "Merge anyway", destructive: true, signal: api.signal, action: forced },
    element("p", "Their pictures seem to show two people. After a merge, each would be checked in as the other."),
  );
}

export const removeImage = (api, person, imageId) =>
  ask(
    {
      title: "Remove this image?",
      verb: "Remove",
      destructive: true,
      signal: api.signal,
      action: () => api.delete(`images/${imageId}`),
    },
    withImage(api, imageId, "It is erased from ", personName(person.name), " for good."),
    ifLast(person),
  );

export function replaceImage(api, person, imageId) {
  const file = element("input", { type: "file", accept: IMAGE_TYPES, required: true });
  const action = () =>
    api.send("PUT", `images/${imageId}`, { body: multipart(["image", file.files[0]]) }).catch((error) => {
      throw error.skipped?.length ? new ApiError(error.skipped[0]) : error;
    });
  return ask(
    { title: "Replace this image?", verb: "Replace", signal: api.signal, action },
    withImage(api, imageId, "It is erased once ", personName(person.name), " has the new one."),
    field("New photo", file),
  );
}

/** To `target`, or to someone who is yet to be chosen. */
export function moveImage(api, person, imageId, target) {
  const picker = !target && personPicker(api, { label: "Whose is it?", except: person, imageId });
  const destination = target ? personName(target.name) : "the person whom you choose";
  const action = () => api.send("PATCH", `images/${imageId}`, { body: { identity_id: target?.id ?? picker.chosen() } });
  return ask(
    { title: "Move this image?", verb: "Move", signal: api.signal, action },
    withImage(api, imageId, "It moves from ", personName(person.name), " to ", destination, "."),
    ifLast(person),
    picker && picker.node,
  );
}

const withImage = (api, imageId, ...text) =>
  element("div.media", thumbnail(api, imageId, "The image"), element("p", text));

const ifLast = (person) =>
  person.image_count === 1 && element("p", "It is their last. They stay listed, and can be checked in by hand.");
