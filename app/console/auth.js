// The API key: where it is stored, what it allows, and the form that asks for it. The key is sent only in a header.

import { element } from "./dom.js";
import { field, form, note, pageTitle, submitButton } from "./widgets.js";

const STORAGE_KEY = "kernelface-key";
const DEFAULT_GALLERY = "default";
const PROGRAM_ROLES = { checkins: "follow the check-in log", metrics: "read the metrics" };
const REFUSED =
  "The server no longer accepts the key that was in use here. It was revoked or replaced, or its gallery was deleted.";

export function tryStorage(use) {
  try {
    return use();
  } catch {
    return null; // storage is blocked, so what would be stored lasts until a reload
  }
}

let key = tryStorage(() => sessionStorage.getItem(STORAGE_KEY) ?? localStorage.getItem(STORAGE_KEY)) ?? "";

export const hasKey = () => key !== "";

/** Encodes the key as UTF-8 bytes. A header outside Latin-1 would throw here, and the server should refuse the key. */
export const keyHeader = () => String.fromCharCode(...new TextEncoder().encode(key));

export function setKey(value) {
  key = value;
  tryStorage(() => sessionStorage.setItem(STORAGE_KEY, key));
}

/** Stores an identify key in localStorage, so that the Desk recovers by itself when its tablet restarts. */
export const keepKeyOnDevice = () => tryStorage(() => localStorage.setItem(STORAGE_KEY, key));

export function forgetKey() {
  tryStorage(() =>
    [sessionStorage, localStorage].forEach(
      (storage) => storage.getItem(STORAGE_KEY) === key && storage.removeItem(STORAGE_KEY),
    ),
  );
  key = "";
}

/** Resolves the gallery's name, sets `api.gallery`, and returns the role and gallery details that every view needs. */
export async function loadAccess(api, requestedName) {
  const { role, gallery: keyGallery, found } = await api.get("key", { find: requestedName });
  if (role in PROGRAM_ROLES) {
    forgetKey();
    throw new Error(`That key is for a program, and may only ${PROGRAM_ROLES[role]}. Try again with another.`);
  }
  const canManage = role !== "identify";
  const galleries = canManage ? (await api.get("galleries")).items : [];
  api.gallery = keyGallery ?? found ?? (requestedName || defaultGallery(galleries));
  const gallery = galleries.find(({ name }) => name === api.gallery);
  return { role, canManage, canSwitch: !keyGallery, galleries, gallery, isEmpty: canManage && !gallery?.image_count };
}

function defaultGallery(galleries) {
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
