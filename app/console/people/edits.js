// Changes to a person. Each function asks for confirmation, and resolves to whether the change was made.

import { ApiError, multipart } from "../api.js";
import { ask, askWithVersion } from "../dialogs.js";
import { element } from "../dom.js";
import { count } from "../format.js";
import { countCheckins } from "../gallery.js";
import { comparison, otherImage, preview, thumbnail } from "../thumbnails.js";
import { IMAGE_TYPES, field, nameInput, note, personName, personTitle } from "../widgets.js";
import { explain } from "../words.js";
import { detailFields, fetchPerson } from "./details.js";
import { personPicker } from "./picker.js";

/**
 * Confirms a change to a person. `question` gets the person, and the query that carries their version. After a stale
 * refusal it gets the person whom the server names, because an image may have moved to someone else.
 */
const confirmChange = (api, seen, question) =>
  askWithVersion(async (refusal) => {
    const person = refusal || !seen.version ? await fetchPerson(api, refusal?.identityIds[0] ?? seen.id) : seen;
    const [options, ...content] = await question(person, { if_version: person.version });
    return [{ ...options, signal: api.signal }, ...content];
  });

export const editDetails = (api, seen) =>
  confirmChange(api, seen, (person) => {
    const name = nameInput(person.name);
    const details = detailFields(person);
    const path = `identities/${person.id}`;
    async function action() {
      const body = { ...(name.value !== name.defaultValue && { name: name.value }), ...details.changes() };
      // A concurrent change to the other fields is not a conflict.
      const now = await api.get(path);
      const overwrites = Object.keys(body).some((key) => now[key] !== person[key]);
      await api.send("PATCH", path, { query: { if_version: (overwrites ? person : now).version }, body });
    }
    return [{ title: ["Edit ", personTitle(person)], verb: "Save", action }, field("Name", name), details.node];
  });

export const deletePerson = (api, seen) =>
  confirmChange(api, seen, async (person, query) => [
    {
      title: ["Delete ", personTitle(person), "?"],
      verb: "Delete",
      destructive: true,
      action: () => api.delete(`identities/${person.id}`, query),
    },
    withImage(
      api,
      person.cover_image_id,
      `This erases their name, their ${count(person.image_count, "image")} and `,
      `their ${await countCheckins(api, { identity_id: person.id })} for good.`,
    ),
  ]);

export const removeImage = (api, owner, imageId) =>
  confirmChange(api, owner, (person, query) => [
    {
      title: "Remove this image?",
      verb: "Remove",
      destructive: true,
      action: () => api.delete(`images/${imageId}`, query),
    },
    withImage(api, imageId, "It is erased from ", personTitle(person), " for good."),
    lastImageNote(person),
  ]);

export function replaceImage(api, owner, imageId) {
  const input = element("input", { type: "file", accept: IMAGE_TYPES, required: true });

  /** The old image cannot be brought back, so a dry run fetches the server's warnings first. */
  async function replace(person, query) {
    const [file] = input.files;
    const send = (options) =>
      api
        .send("PUT", `images/${imageId}`, { query: { ...query, ...options }, body: multipart(["image", file]) })
        .catch((error) => {
          throw error.skipped?.length ? new ApiError(error.skipped[0]) : error;
        });
    const { warnings } = await send({ dry_run: true, force: true });
    if (warnings.length && !(await confirmDoubtfulPhoto(api, person, imageId, file, warnings))) {
      throw new Error("Nothing was replaced. Choose another photo.");
    }
    await send({ force: warnings.length > 0 });
  }

  return confirmChange(api, owner, (person, query) => [
    { title: "Replace this image?", verb: "Replace", action: () => replace(person, query) },
    withImage(api, imageId, "It is erased once ", personTitle(person), " has the new one."),
    field("New photo", input),
  ]);
}

function confirmDoubtfulPhoto(api, person, imageId, file, warnings) {
  const match = warnings.find(({ code }) => code === "looks_like_other");
  const other = match && { id: match.identity_id, name: match.identity };
  const isWrongFace = ({ code }) => code === "looks_like_other" || code === "not_same_person";
  const risk = ["If it shows someone else, they may be named and checked in as ", personTitle(person), "."];
  let title = "Use this photo?";
  if (other) title = ["This photo looks like ", personName(other.name)];
  else if (warnings.some(isWrongFace)) title = ["This does not look like ", personTitle(person)];
  return ask(
    { title, verb: "Replace anyway", destructive: true, signal: api.signal },
    warnings.some(isWrongFace) && note(element("p", risk)),
    warnings.filter((warning) => !isWrongFace(warning)).map((warning) => note(explain(warning))),
    comparison(
      [thumbnail(api, imageId), personTitle(person)],
      [preview(file), "The new photo"],
      ...(other ? [[otherImage(api, other), personName(other.name)]] : []),
    ),
  );
}

/** Moves an image to `target` or, without a target, to a person whom the user picks. */
export const moveImage = (api, owner, imageId, target) =>
  confirmChange(api, owner, (person, query) => {
    const picker = target ? null : personPicker(api, { label: "Whose is it?", except: person, imageId });
    const destination = target ? personTitle(target) : "the person whom you choose";
    const action = () =>
      api.send("PATCH", `images/${imageId}`, { query, body: { identity_id: target?.id ?? picker.chosen() } });
    return [
      { title: "Move this image?", verb: "Move", action },
      withImage(api, imageId, "It moves from ", personTitle(person), " to ", destination, "."),
      lastImageNote(person),
      picker?.node,
    ];
  });

const withImage = (api, imageId, ...text) =>
  element("div.media", thumbnail(api, imageId, "The image"), element("p", text));

const lastImageNote = (person) =>
  person.image_count === 1 && element("p", "It is their last image. They stay listed, and can be checked in by hand.");
