// The invitation page: a member reads the consent text, and sends a photo or declines.
// The key is the address's fragment, so it reaches no access log and no Referer header.

const MAX_PHOTO_BYTES = 24 * 2 ** 20; // just under the server's limit, which also counts the form's other fields
const TAKE_ANOTHER = "This file could not be read. Take a new photo with the button below.";
const ADVICE = {
  no_face: "No face was found. Look straight at the camera in good light, with your whole face in the picture.",
  several_faces: "The photo shows more than one face. Take it on your own, in front of a plain wall.",
  face_too_small: "Your face is too small in the photo. Hold the phone closer, at about arm's length.",
  face_too_blurred: "The photo is blurred. Wipe the lens, find more light and hold the phone still.",
  blank_image: "The photo is blank or too dark. Face a window or a lamp, and check that the lens is uncovered.",
  not_same_person:
    "This photo cannot be accepted for you. Take a clear photo of your own face, from the front. If that is " +
    "refused too, ask the staff to take your photo.",
  too_large: "This file is too large. Take a new photo with the button below.",
  too_many_pixels: "This photo is too large. Take one at your camera's usual resolution.",
  unsupported_image: TAKE_ANOTHER,
  damaged_image: TAKE_ANOTHER,
  empty_file: TAKE_ANOTHER,
  stale_revision: "The text above has just changed. Read it again, and tick the box if you agree.",
  overloaded: "The server is busy. Try again in a moment.",
  unreachable: "The server could not be reached. Check your connection, and try again.",
};
const UNKNOWN_PROBLEM = "Something went wrong on the server. Try again later, or tell the staff.";
const RETRY_SAME_PHOTO = ["stale_revision", "overloaded", "unreachable"];

const byId = (id) => document.getElementById(id);
const key = location.hash.slice(1);
let invitation;
let photo;

/** Calls the API. A failure throws an object whose `code` is the most specific reason. */
async function call(method, path, body) {
  if (!/^[\w-]+$/.test(key)) throw { code: "unauthorised" };
  const response = await fetch(path, { method, body, headers: { "X-API-Key": key } }).catch(() => null);
  const answer = await response?.json().catch(() => null); // a proxy's error page is HTML
  if (response?.ok) return answer;
  const proxyCode = { 401: "unauthorised", 413: "too_large", 429: "overloaded" }[response?.status];
  throw { code: answer?.skipped?.[0]?.code ?? answer?.code ?? proxyCode ?? "unreachable" };
}

function show(section, title, message = "") {
  for (const id of ["form", "declining", "message"]) byId(id).hidden = id !== section;
  byId("message").textContent = message;
  byId("title").textContent = title;
  byId("title").focus();
}

// The isolates keep a right-to-left name from reordering the greeting.
const showForm = () => show("form", `Hello, \u2068${invitation.name}\u2069`);

function showProblem(line, code) {
  if (code === "unauthorised") {
    const why = "It has been used, has expired or was replaced. If you still need one, ask the staff for a new link.";
    return show("message", "This link no longer works", why);
  }
  if (code === "too_many_attempts") {
    return show("message", "No photo was accepted", "Ask the staff for a new link, or to take your photo.");
  }
  line.hidden = false;
  line.textContent = ADVICE[code] ?? UNKNOWN_PROBLEM;
  line.scrollIntoView({ block: "center" });
}

async function load() {
  invitation = await call("GET", "invitation");
  byId("consent-text").textContent = invitation.consent_text;
  byId("erasure").hidden = !invitation.has_picture;
  byId("agree").checked = false;
}

function setSendable(sendable) {
  byId("send").hidden = byId("hint").hidden = !sendable;
  byId("take").className = sendable ? "" : "primary";
}

async function preview(file) {
  const image = byId("preview");
  photo = file;
  URL.revokeObjectURL(image.src);
  image.src = URL.createObjectURL(file);
  image.hidden = await image.decode().then(
    () => false,
    () => true,
  );
  // Only Safari shows HEIC. The server can still read it.
  byId("hint").textContent = image.hidden
    ? `This browser cannot show ${file.name}. You can still send it, or take a new photo.`
    : "Is your whole face sharp and well lit? Nothing is sent until you press Send.";
  byId("problem").textContent = "";
  byId("take").textContent = "Take another photo";
  setSendable(file.size <= MAX_PHOTO_BYTES);
  if (file.size > MAX_PHOTO_BYTES) showProblem(byId("problem"), "too_large");
  else byId("send").scrollIntoView({ block: "nearest" });
}

async function send() {
  if (!byId("agree").checked) {
    byId("problem").textContent = "To send your photo, tick the box to say that you agree.";
    return byId("agree").focus();
  }
  const form = new FormData();
  form.append("images", photo);
  form.append("consent", "true");
  form.append("consent_version", invitation.consent_version);
  try {
    await call("POST", "enrol", form);
  } catch (error) {
    setSendable(RETRY_SAME_PHOTO.includes(error.code));
    if (error.code === "stale_revision") await load();
    throw error;
  }
  show("message", "Thank you", "Your photo and your consent are saved. You can close this page.");
}

async function decline() {
  await call("POST", "invitation/decline");
  const outcome = "No photo of you is kept. If you change your mind, ask the staff for a new link.";
  show("message", "You have declined", outcome);
}

/** Runs `action` on a press, with every button disabled meanwhile, and shows its failure in `problemLine`. */
function onPress(button, action, problemLine) {
  const label = button.textContent;
  const setBusy = (busy) => {
    for (const each of document.querySelectorAll("button")) each.disabled = busy;
    button.textContent = busy ? "Sending…" : label;
  };
  button.onclick = async () => {
    problemLine.textContent = "";
    setBusy(true);
    await action().catch(({ code }) => showProblem(problemLine, code));
    setBusy(false);
  };
}

for (const [button, input] of [
  [byId("take"), byId("camera")],
  [byId("choose"), byId("library")],
]) {
  button.onclick = () => input.click();
  input.onchange = () => {
    if (input.files.length) preview(input.files[0]);
    input.value = ""; // so that the same file can be chosen again
  };
}
onPress(byId("send"), send, byId("problem"));
onPress(byId("confirm-decline"), decline, byId("decline-problem"));
byId("decline").onclick = () => show("declining", "Decline the invitation?");
byId("back").onclick = showForm;
addEventListener("hashchange", () => location.reload()); // a family's second link may open in the same tab
load().then(showForm, ({ code }) => showProblem(byId("message"), code));
