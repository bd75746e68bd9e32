// What the key allows, and which gallery the address means.

import { forgetKey } from "./key.js";

const DEFAULT_GALLERY = "default";
const FOR_PROGRAMS = { checkins: "follow the check-in log", metrics: "read the metrics" };

/** Sets `api.gallery`, and gives what every view needs to know. */
export async function accessTo(api, named) {
  const { role, gallery: own } = await api.get("key");
  if (role in FOR_PROGRAMS) {
    forgetKey();
    throw new Error(`That key is for a program, and may only ${FOR_PROGRAMS[role]}. Try again with another.`);
  }
  const canManage = role !== "identify";
  const galleries = canManage ? (await api.get("galleries")).items : [];
  api.gallery = own ?? galleryMeant(named, galleries);
  const gallery = galleries.find(({ name }) => name === api.gallery);
  return { role, canManage, canSwitch: !own, galleries, gallery, isEmpty: canManage && !gallery?.image_count };
}

function galleryMeant(named, galleries) {
  const among = (some, name) =>
    some.find((one) => one.name === name) ?? some.find((one) => one.name.toLowerCase() === name.toLowerCase());
  if (named) return among(galleries, named)?.name ?? named;
  const inUse = galleries.filter((gallery) => gallery.image_count);
  return (among(inUse, DEFAULT_GALLERY) ?? inUse[0] ?? galleries[0])?.name ?? DEFAULT_GALLERY;
}
