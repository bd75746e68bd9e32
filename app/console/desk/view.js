// Desk: a tablet that greets whoever stands before it. It shows no distances, and nobody else's name.

import { element, fill } from "../dom.js";
import { clock } from "../format.js";
import { hasKey } from "../key.js";
import { linkTo } from "../route.js";
import { pageTitle, personName } from "../widgets.js";
import { watch } from "./watch.js";

// A greeting stays this long while its person walks away. A clear face ends it, or they could take it for their own.
const GREETING_MILLISECONDS = 2500;
const WALKING_AWAY = ["idle", "small", "dark", "poor"];
const MESSAGES = {
  starting: ["One moment", "Starting the camera. Allow it, if the browser asks."],
  idle: ["Look at the camera", "There is nothing to press."],
  looking: ["One moment", "Keep looking at the camera."],
  small: ["Come closer", "Let your face fill the middle of the picture."],
  dark: ["More light, please", "It is too dark to see a face."],
  poor: ["Look straight at the camera", "Hold still, with nothing over your face."],
  unknown: ["Not recognised", "Please ask a member of staff."],
  "no-camera": ["The camera is not working", "Trying again."],
  "no-server": ["Check-in is not available", "Trying again."],
};

export function deskView({ api, canManage }) {
  const mirror = element("div.mirror");
  const message = element("div.message", { role: "status" });
  const desk = element(
    "section.desk",
    pageTitle("Desk"),
    mirror,
    message,
    element(
      "footer.row.spread.hint",
      element(
        "span",
        canManage && hasKey() && "This key can change people. Give an unattended tablet an identify key.",
      ),
      element("a", { href: linkTo("identify", { gallery: api.gallery }) }, "Leave the desk"),
    ),
  );
  let greeting = null;
  let greetedAt = -Infinity;

  function say(state, ...lines) {
    const nodes = [element("p.headline", lines[0]), element("p.subline", lines[1])];
    if (message.textContent !== nodes.map((node) => node.textContent).join("")) fill(message, nodes); // read out once
    desk.dataset.state = state;
  }

  function onState(state, subject) {
    if (state === "arrived") [greeting, greetedAt] = [greetingFor(subject), performance.now()];
    if (state === "arrived" || state === "staying") return say("greeting", ...greeting);
    if (WALKING_AWAY.includes(state) && performance.now() - greetedAt < GREETING_MILLISECONDS) return;
    const [headline, advice] = MESSAGES[state];
    say(state, headline, subject instanceof Error ? `${subject.message} ${advice}` : advice);
  }

  onState("starting");
  watch(api, (video) => fill(mirror, video), onState);
  keepAwake(api.signal);
  return desk;
}

function greetingFor({ identity, checkin }) {
  const logged = { recorded: "Checked in", repeat: "Already checked in" }[checkin.status];
  return [[element("span", "Welcome, "), personName(identity)], logged && `${logged} at ${clock(checkin.at)}`];
}

/** The browser drops the lock whenever the page is hidden. Without one, the tablet's own setting decides. */
function keepAwake(signal) {
  let lock;
  const request = () => (lock = navigator.wakeLock?.request().catch(() => null));
  request();
  document.addEventListener("visibilitychange", () => document.hidden || request(), { signal });
  signal.addEventListener("abort", async () => (await lock)?.release());
}
