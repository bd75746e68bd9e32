// The frame around the views: it follows the address, and asks for a key when the server wants one.

import { Api, pause } from "./api.js";
import { accessTo, forgetKey, hasKey, keepKeyOnDevice, keyPrompt, setKey } from "./auth.js";
import { checkinsView } from "./checkins/view.js";
import { deskView, stoppedDesk } from "./desk/view.js";
import { element, fill } from "./dom.js";
import { watchDrops } from "./drops.js";
import { openGallerySwitcher } from "./gallery.js";
import { identifyView } from "./identify/view.js";
import { modelView } from "./model/view.js";
import { peopleView } from "./people/view.js";
import { currentRoute, followAddress, linkTo, remember } from "./route.js";
import { settingsView } from "./settings/view.js";
import { button, emptyState, pageTitle } from "./widgets.js";

const RETRY_MILLISECONDS = 3000;
const VIEWS = [
  { name: "identify", title: "Identify", build: identifyView },
  { name: "people", title: "People", build: peopleView, manages: true },
  { name: "checkins", title: "Check-ins", build: checkinsView, manages: true },
  { name: "model", title: "Model", build: modelView, manages: true },
  { name: "settings", title: "Settings", build: settingsView, manages: true },
  { name: "desk", title: "Desk", build: deskView, isUnattended: true },
];

const [main, navigation, tools] = ["view", "views", "tools"].map((id) => document.getElementById(id));
let visit = new AbortController();

/** Ends the last view's requests, dialogs and camera. */
function startVisit() {
  visit.abort();
  visit = new AbortController();
  return visit.signal;
}

/** `earlier` is what a view that draws itself again wants to be handed back. */
async function showView({ moveFocus = true, earlier } = {}) {
  const route = currentRoute();
  const view = VIEWS.find(({ name }) => name === route.view) ?? VIEWS[0];
  const api = new Api(null, startVisit(), () => askForKey({ wasRefused: hasKey() }));
  fill(main, element("p.loading", "Loading…"));
  let content;
  try {
    const context = { api, reload: showView, earlier, ...(await accessTo(api, route.gallery)) };
    remember({ view: view.name, gallery: api.gallery });
    document.title = `${view.title} · ${api.gallery} · kernelface`;
    drawMasthead(context, view);
    content = view.manages && !context.canManage ? otherKeyNeeded(view) : await view.build(context);
  } catch (error) {
    const retry = button("Try again", () => showView());
    content = [pageTitle(view.title), emptyState("This view could not be loaded", element("p", error.message), retry)];
    if (view.isUnattended) pause(RETRY_MILLISECONDS).then(() => api.signal.aborted || showView());
  }
  if (api.signal.aborted) return;
  fill(main, content);
  if (moveFocus) main.querySelector("h1").focus({ preventScroll: true });
}

function drawMasthead(context, current) {
  const { gallery } = context.api;
  const link = (view) =>
    element("a", { href: linkTo(view.name, { gallery }), "aria-current": view === current && "page" }, view.title);
  const label = [element("span.hint", "Gallery"), " ", element("span.clipped", gallery)];
  fill(navigation, VIEWS.filter((view) => context.canManage || !view.manages).map(link));
  fill(
    tools,
    context.canSwitch
      ? button(label, () => openGallerySwitcher(context, current.name), "plain.switcher")
      : element("span.only-gallery", label),
    hasKey() && button("Forget key", () => askForKey(), "quiet"),
  );
  navigation.hidden = tools.hidden = false;
}

const otherKeyNeeded = (view) => [
  pageTitle(view.title),
  emptyState(
    "This key may only identify",
    element("p", "This view takes a key that may manage the gallery."),
    button("Use another key", () => askForKey(), "primary"),
  ),
];

function askForKey({ wasRefused = false } = {}) {
  const api = new Api(null, startVisit(), forgetKey);
  const tryKey = async (key) => {
    setKey(key);
    if ((await api.get("key")).role === "identify") keepKeyOnDevice();
    showView();
  };
  const isDesk = currentRoute().view === "desk";
  const prompt = keyPrompt(tryKey, wasRefused, isDesk ? "identify" : "manage");
  fill(main, isDesk ? stoppedDesk(prompt, hasKey()) : prompt);
  forgetKey();
  navigation.hidden = tools.hidden = true;
  if (!isDesk) main.querySelector("input").focus(); // a tablet's keyboard would cover the message
}

watchDrops(main);
followAddress(showView);
showView({ moveFocus: false });
