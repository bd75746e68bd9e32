// What the key allows, and which gallery the address means.

import { forgetKey } from "./key.js";

const DEFAULT_GALLERY = "default";
const FOR_PROGRAMS = { checkins: "follow the check-in log", metrics: "read the metrics" };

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
