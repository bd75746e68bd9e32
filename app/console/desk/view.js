// The Desk view: an unattended tablet that greets people. It shows no distances and no other candidates.

import { hasKey } from "../auth.js";
import { element, fill } from "../dom.js";
import { currentRoute, linkTo } from "../route.js";
import { button, pageTitle, personName } from "../widgets.js";
import { Messages, failureMessage, messageOf } from "./messages.js";
import { Region } from "./region.js";
import { watch } from "./watch.js";

const HEADLINE_SCALES = [1, 0.9, 0.8, 0.7, 0.6, 0.5, 0.42, 0.35, 0.3, 0.25];

export function deskView({ api, canManage }) {
  const [mirror, outlines] = [element("div.mirror"), element("div.outlines", { "aria-hidden": "true" })];
  const message = element("div.message", { role: "status", "aria-atomic": "false" });
  const touch = element("span", { hidden: true }, "Touch the screen once, to keep it on.");
  const warning = canManage && hasKey() && "This key can change people. Give an unattended tablet an identify key.";
  const leave = element("a", { href: linkTo("identify", { gallery: api.gallery }) }, "Leave the desk");
  const region = new Region(api.gallery);
  const { door } = currentRoute();
  const chooseRegion = button("Region", () => region.edit(api.signal), "quiet.small.last");
  const footer = element("footer.row.spread.hint", element("span", warning), touch, chooseRegion, leave);
  const desk = element("section.desk", pageTitle("Desk"), mirror, message, footer);
  const messages = new Messages();

  function show(shown, frame) {
    desk.dataset.state = shown[0].state;
    if (showCards(message, shown)) fitText(message);
    if (frame) outlines.style.setProperty("--shape", frame.width / frame.height);
    fill(
      outlines,
      region.node,
      shown.filter(({ box }) => box).map((one) => outline(one, frame)),
    );
  }

  show([messageOf("starting")]);
  watch(api, {
    query: () => ({ door, region: region.query }),
    onVideo: (video) => fill(mirror, video, outlines),
    onAnswer: (answer, frame) => show(messages.for(answer, frame), frame),
    onLate: () => show([messageOf("looking")]),
    onFailure: (state, error) => show([failureMessage(state, error)]),
  });
  window.addEventListener("resize", () => fitText(message), { signal: api.signal });
  keepAwake(api.signal, (isHeld) => (touch.hidden = isHeld));
  offerInstall(api);
  return desk;
}

/** Builds the full-screen page that replaces the Desk while the server needs a key. */
export function stoppedDesk(keyPrompt, hadKey) {
  const headline = hadKey ? "Check-in has stopped" : "Check-in is not set up";
  const shown = card({ state: "no-key", headline, subline: "Please ask a member of staff." });
  return element("section.desk.stopped", element("div.message", { role: "alert" }, shown), keyPrompt);
}

/** Updates the cards, and returns whether any changed. Unchanged cards stay, so a screen reader announces them once. */
function showCards(message, shown) {
  const before = message.textContent;
  const old = [...message.children];
  const cards = shown.map(card).map((fresh) => {
    const at = old.findIndex((one) => one.isEqualNode(fresh));
    return at < 0 ? fresh : old.splice(at, 1)[0];
  });
  old.forEach((one) => one.remove());
  cards.forEach((one, at) => message.children[at] === one || message.insertBefore(one, message.children[at] ?? null));
  return message.textContent !== before;
}

/** Shrinks the headlines until every word fits its card. A word that is too long even then may break. */
function fitText(message) {
  const overflows = (node) => node.scrollWidth > node.clientWidth;
  const isTooLarge = (node) => overflows(node.firstChild) || node.scrollHeight > node.clientHeight;
  message.classList.remove("breaks-words");
  for (const scale of HEADLINE_SCALES) {
    message.style.setProperty("--fit", scale);
    if (![...message.children].some(isTooLarge)) return;
  }
  message.classList.add("breaks-words");
}

const card = ({ state, headline, name, subline }) =>
  element(
    "div.said",
    { "data-state": state },
    element("p.headline", name ? [element("span", headline), personName(name)] : headline),
    element("p.subline", subline),
  );

/** Builds a labelled box around a message's face. It is placed from the right, because the picture is mirrored. */
function outline({ state, headline, name, box }, frame) {
  const [across, down] = [frame.width, frame.height].map((side) => (pixels) => `${(100 * pixels) / side}%`);
  const style = { right: across(box.x), top: down(box.y), width: across(box.width), height: down(box.height) };
  return element("div.outline", { "data-state": state, style }, element("span", name ? personName(name) : headline));
}

/**
 * Holds a screen wake lock. Browsers release the lock when the page is hidden, and Safari grants it only on a touch.
 */
function keepAwake(signal, onChange) {
  if (!navigator.wakeLock) return;
  let lock = null;
  async function request() {
    if (document.hidden || (lock && !lock.released)) return;
    const granted = await navigator.wakeLock.request().catch(() => null);
    await lock?.release();
    lock = granted;
    if (signal.aborted) lock?.release();
    onChange(Boolean(lock));
  }
  request();
  for (const type of ["visibilitychange", "click"]) document.addEventListener(type, request, { signal });
  signal.addEventListener("abort", () => lock?.release());
}

/** Adds the web app manifest while the Desk is shown, so that the browser offers to install this gallery's Desk. */
function offerInstall({ gallery, signal }) {
  const links = [
    element("link", { rel: "manifest", href: `console/desk.webmanifest?${new URLSearchParams({ gallery })}` }),
    element("link", { rel: "apple-touch-icon", href: "console/desk/icon.png" }),
  ];
  document.head.append(...links);
  signal.addEventListener("abort", () => links.forEach((link) => link.remove()));
}
