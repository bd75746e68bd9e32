// The console's message for each API code. The API's own `detail` often mentions routes and parameters.

const RELOAD = "Reload the page, and try again.";
const PULL_WEIGHTS = "On the server, run “kernelface weights pull” and start it again.";
const UNREADABLE_ZIP_NAME =
  "The zip does not say how to read this name. Go back, and choose the language of the computer that made it.";
const NO_FOLDERS =
  "The zip has no folder for each person. If each file is named after its person, go back and choose its file names " +
  "under “Names come from”. If they all show one person, unzip it and choose the photos.";
const NUMBER_AS_NAME =
  "Its name is the member number of someone who is enrolled. Use their name, or add the photo on their page.";
const LIMIT_RULES = {
  greater_than: (limit) => `be more than ${limit}`,
  greater_than_equal: (limit) => `be at least ${limit}`,
  less_than: (limit) => `be less than ${limit}`,
  less_than_equal: (limit) => `be at most ${limit}`,
  string_too_long: (limit) => `have at most ${limit} characters`,
};
const FIELD_NAMES = {
  external_id: "member number",
  consented_at: "day of consent",
  valid_until: "last day of membership",
  expires_at: "day of erasure",
};

// Codes that are not listed here show their `detail`, which is already in plain words.
export const WORDING = {
  malformed_request: `The server could not read the request. ${RELOAD}`,
  unauthorised: "The server does not accept this key.",
  key_not_allowed: "This key may not do that.",
  not_found: `The server does not know this request. It may have been upgraded. ${RELOAD}`,
  gallery_not_found: "This gallery no longer exists.",
  identity_not_found: "This person is no longer enrolled. Someone has deleted them, or merged them into another.",
  image_not_found: "This image is no longer there. Someone has removed it.",
  key_not_found: "This key has already been revoked.",
  checkin_not_found: "This check-in has already been removed.",
  webhook_not_found: "This gallery no longer has a webhook.",
  stale_cursor: `The log was restored from a backup meanwhile. ${RELOAD}`,
  log_off: "The check-in log is off. Turn it on under Settings.",
  lapsed: "This person's membership has ended, so they were not checked in. Renew it under People first.",
  request_timeout: "The upload stalled. Check the connection, and try again.",
  empty_gallery: "Nobody is enrolled in this gallery yet.",
  name_conflict: "Someone already has this name. Two people can share one only if each has a member number.",
  ambiguous_name: "Several people have this name. Open the right one under People, and add the photos there.",
  external_id_conflict: "Someone else already has this member number.",
  merge_conflict: "The two cannot be merged: one is about to be erased, or together they hold too much metadata.",
  consent_declined: "This person declined, or the member list says no. If they have agreed since, record that first.",
  no_picture: "This person has no picture yet. Open them under People, and add one.",
  many_missing: "More members are missing from the list than you were shown. Go back, and look at the changes again.",
  photos_needed: "The gallery changed while the photos were being sent. Try again.",
  gallery_full: "That is more images than this recipe can hold. Choose another under Model, or remove some images.",
  weights_missing: `This gallery needs the face networks, and the server cannot find them. ${PULL_WEIGHTS}`,
  weights_invalid: `The server's face networks are damaged. ${PULL_WEIGHTS}`,
  network_uncalibrated:
    "The server's own face network is not calibrated, so it may name few people, or the wrong ones. On the server, " +
    "run “kernelface weights calibrate”. Then apply the recipe again under Model.",
  photo_check_unavailable:
    "The photo check needs two networks that the server does not have. On the server, run “kernelface weights pull " +
    "--photo-check”.",
  embedding_mismatch:
    "This gallery was made with another face network than the server has. Put that file back, or apply the recipe " +
    "again under Model.",
  too_large: "That is more than the server takes at once. Use a smaller picture, or a folder in place of a zip.",
  too_many_pixels: "The picture has too many pixels. Save a smaller copy.",
  too_many_files: "The zip holds too many files. Unzip it, and choose the folder.",
  unsupported_image: "This is not a picture that the server can read. Save it as JPEG or PNG.",
  invalid_archive: "The zip is damaged or has a password. Unzip it, and choose the folder.",
  invalid_name: "A name or member number needs 1 to 200 characters, on one line.",
  empty_file: "The file is empty.",
  damaged_image: "The picture is cut short or damaged. Copy the original again.",
  blank_image: "The picture is blank, or only noise. Check the camera and the light.",
  no_face: "No face was found. Use a photo of someone facing the camera.",
  several_faces: "It shows several people. Crop it, or add it as a photo of one person: you can then pick the face.",
  other_faces: "It shows other people too. Check that the enrolled face is the right one, and delete it if not.",
  face_too_small: "The face is too small. Move closer, or use a larger picture.",
  face_too_blurred: "The face is too blurred. Use a sharper picture.",
  no_usable_image: "There was no picture to enrol.",
  too_few_images: "Tuning needs at least two people, one of them with two images.",
  fit_failed: "The model could not be fitted. Under Model, raise the regularisation or choose another recipe.",
  stale_revision: "The gallery changed while you were deciding, so nothing was applied. Try the change again.",
  hybrid_would_do_better: "This gallery holds photos. The hybrid recipe would name far more of its people.",
  networks_missing:
    "The server does not have the face networks, so it needs several photos of each person, and often misses them " +
    `in new light. ${PULL_WEIGHTS} Then choose the hybrid recipe under Model.`,
  rate_beyond_evidence:
    "There are too few people here to check so low a false accept rate. More strangers may get a name than it says.",
  not_same_person: "This looks like someone other than the person it is filed under.",
  internal_error: "Something went wrong in the server. Its log has the cause.",
  overloaded: "The server is busy. Try again in a moment.",
  database_unavailable: "The server cannot reach its database. Try again in a moment.",
};

/** Why a person needs another photo. Each phrase follows the person's name. */
export const PHOTO_REASONS = {
  no_picture: "has no image",
  one_image: "has only one image",
  often_unknown: "is often not recognised",
  hard_to_recognise: "resembles many other faces, so needs four recent pictures from the check-in camera",
  poor_images: "has only dark or turned images",
  often_by_hand: "is often checked in by hand",
  only_just_named: "is often only just recognised",
};

/** Returns the message for an error, a skipped file, a warning or a notice. */
export function explain({ code, detail, errors, filename, parameter }) {
  if (code === "invalid_name" && filename?.includes("\ufffd")) return UNREADABLE_ZIP_NAME;
  if (code === "no_person_folder" && parameter === "name_from") return NO_FOLDERS;
  if (code === "name_conflict" && filename) return detail; // the detail gives the enrolled spelling
  if (code === "external_id_conflict" && filename) return NUMBER_AS_NAME;
  if (code === "invalid_request" && errors) return errors.map(explainField).join(" ");
  return WORDING[code] ?? detail;
}

function explainField({ type, location, message, limit }) {
  const key = location.split(".").at(-1);
  const name = FIELD_NAMES[key] ?? key.replaceAll("_", " ");
  if (name === "gallery") return `That cannot be a gallery's name. ${GALLERY_NAME_RULE}`;
  if (type === "string_pattern_mismatch") return `The ${name} holds a character that is not allowed.`;
  if (type in LIMIT_RULES && limit !== undefined) return `The ${name} must ${LIMIT_RULES[type](limit)}.`;
  return `Check the ${name}: ${message}.`;
}

export const GALLERY_NAME_RULE = "Use up to 64 of A to Z, digits, dots and dashes, with no spaces.";
