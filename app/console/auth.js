// The API key: where it is kept, what it allows, and the form that asks for it.

import { element } from "./dom.js";
import { field, form, note, pageTitle, submitButton } from "./widgets.js";

const ITEM = "kernelface-key";
const DEFAULT_GALLERY = "default";
const FOR_PROGRAMS = { checkins: "follow the check-in log", metrics: "read the metrics" };
const REFUSED =
  "The server no longer accepts the key that was in use here. It was revoked or replaced, or its gallery was deleted.";

function stored(use) {
  try {
    return use();
  } catch {
    return null; // storage is blocked, so the key lasts until a reload
  }
}

let key = stored(() => sessionStorage.getItem(ITEM) ?? localStorage.getItem(ITEM)) ?? "";

export const hasKey = () => key !== "";

/** As bytes: a mistyped key outside Latin-1 must reach the server and be refused, and not throw here. */
export const keyHeader = () => String.fromCharCode(...new TextEncoder().encode(key));

export function setKey(value) {
  key = value;
  stored(() => sessionStorage.setItem(ITEM, key));
}

/** So that a desk comes back by itself when its tablet restarts. */
export const keepKeyOnDevice = () => stored(() => localStorage.setItem(ITEM, key));

export function forgetKey() {
  stored(() => [sessionStorage, localStorage].forEach((it) => it.getItem(ITEM) === key && it.removeItem(ITEM)));
  key = "";
}

/** Sets `api.gallery`, and gives what every view needs to know. */
export async function accessTo(api, named) {
  const { role, gallery: own, found } = await api.get("key", { find: named });
  if (role in FOR_PROGRAMS) {
    forgetKey();
    throw new Error(`That key is for a program, and may only ${FOR_PROGRAMS[role]}. Try again with another.`);
  }
  const canManage = role !== "identify";
  const galleries = canManage ? (await api.get("galleries")).items : [];
  api.gallery = own ?? found ?? (named || usualGallery(galleries));
  const gallery = galleries.find(({ name }) => name === api.gallery);
  return { role, canManage, canSwitch: !own, galleries, gallery, isEmpty: canManage && !gallery?.image_count };
}

function usualGallery(galleries) {
  const inUse = galleries.filter((gallery) => gallery.identity_count);
  const usual = inUse.find(({ name }) => name.toLowerCase() === DEFAULT_GALLERY);
  return (usual ?? inUse[0] ?? galleries[0])?.name ?? DEFAULT_GALLERY;
}

export function keyPrompt(onKey, wasRefused, role) {
  const input = element("input", { type: "password", required: true, autocomplete: "current-password" });
  return element(
    "section.card.key-prompt",
    pageTitle("This server needs a key"),
    wasRefused && note(REFUSED),
    form(
      () => onKey(input.value.trim()),
      field("API key", input, "An identify key is kept on this device. Any other is kept until this tab closes."),
      submitButton("Continue"),
    ),
    element("p.hint", `No key? On the server, “kernelface keys create --gallery NAME --role ${role}” makes one.`),
  );
}
