// The entry point: it shows the view that the address names, and asks for a key when the server needs one.

import { Api, pause } from "./api.js";
import { forgetKey, hasKey, keepKeyOnDevice, keyPrompt, loadAccess, setKey } from "./auth.js";
import { checkinsView } from "./checkins/view.js";
import { deskView, stoppedDesk } from "./desk/view.js";
import { element, fill } from "./dom.js";
import { watchDrops } from "./drops.js";
import { openGallerySwitcher } from "./gallery.js";
import { identifyView } from "./identify/view.js";
import { modelView } from "./model/view.js";
import { peopleView } from "./people/view.js";
import { currentRoute, linkTo, onRouteChange, updateRoute } from "./route.js";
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
let viewController = new AbortController();

/** Ends the previous view's requests, dialogs and camera, and returns the new view's signal. */
function startView() {
  viewController.abort();
  viewController = new AbortController();
  return viewController.signal;
}

/** Draws the current view. A view that redraws itself can pass state to its next drawing in `earlier`. */
async function showView({ moveFocus = true, earlier } = {}) {
  const route = currentRoute();
  const view = VIEWS.find(({ name }) => name === route.view) ?? VIEWS[0];
  const api = new Api(null, startView(), () => askForKey({ wasRefused: hasKey() }));
  fill(main, element("p.loading", "Loading…"));
  let content;
  try {
    const context = { api, reload: showView, earlier, ...(await loadAccess(api, route.gallery)) };
    updateRoute({ view: view.name, gallery: api.gallery });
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
    element("p", "This view needs a manage key."),
    button("Use another key", () => askForKey(), "primary"),
  ),
];

function askForKey({ wasRefused = false } = {}) {
  const api = new Api(null, startView(), forgetKey);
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
onRouteChange(showView);
showView({ moveFocus: false });
