// The frame around the views: it follows the address, and finds out what the key allows.

import { Api } from "./api.js";
import { element, fill } from "./dom.js";
import { ignoreStrayDrops } from "./drops.js";
import { openGallerySwitcher } from "./gallery-switcher.js";
import { identifyView } from "./identify/view.js";
import { keyPrompt } from "./key-prompt.js";
import { hasKey, setKey } from "./key.js";
import { modelView } from "./model/view.js";
import { peopleView } from "./people/view.js";
import { currentRoute, linkTo } from "./route.js";
import { button, emptyState, pageTitle } from "./widgets.js";

const VIEWS = [
  { name: "identify", title: "Identify", build: identifyView, needsMainKey: false },
  { name: "people", title: "People", build: peopleView, needsMainKey: true },
  { name: "model", title: "Model", build: modelView, needsMainKey: true },
];

const [main, navigation, tools] = ["view", "views", "tools"].map((id) => document.getElementById(id));
let visit = new AbortController();

/** Ends the last view's requests, dialogs and camera. */
function startVisit() {
  visit.abort();
  visit = new AbortController();
  return visit.signal;
}

async function showView({ moveFocus = true } = {}) {
  const route = currentRoute();
  const view = VIEWS.find(({ name }) => name === route.view) ?? VIEWS[0];
  const api = new Api(route.gallery, startVisit(), askForKey);
  document.title = `${view.title} · ${route.gallery} · kernelface`;
  fill(main, element("p.loading", "Loading…"));
  let content;
  try {
    const context = { api, reload: showView, ...(await accessTo(api)) };
    drawMasthead(context, view);
    content = view.needsMainKey && !context.canManage ? mainKeyNeeded(view) : await view.build(context);
  } catch (error) {
    const retry = button("Try again", () => showView());
    content = [pageTitle(view.title), emptyState("This view could not be loaded", element("p", error.message), retry)];
  }
  if (api.signal.aborted) return;
  fill(main, content);
  if (moveFocus) main.querySelector("h1").focus({ preventScroll: true });
}

async function accessTo(api) {
  try {
    const { items } = await api.get("galleries");
    return { canManage: true, isEmpty: !items.find(({ name }) => name === api.gallery)?.image_count };
  } catch (error) {
    if (error.code !== "key_not_allowed") throw error;
    return { canManage: false, isEmpty: false };
  }
}

function drawMasthead(context, current) {
  const { gallery } = context.api;
  const link = (view) =>
    element("a", { href: linkTo(view.name, gallery), "aria-current": view === current && "page" }, view.title);
  const label = [element("span.hint", "Gallery"), " ", element("span.clipped", gallery)];
  fill(navigation, VIEWS.map(link));
  fill(
    tools,
    button(label, () => openGallerySwitcher(context, current.name), "plain.switcher"),
    hasKey() && button("Forget key", askForKey, "quiet"),
  );
  navigation.hidden = tools.hidden = false;
}

const mainKeyNeeded = (view) => [
  pageTitle(view.title),
  emptyState(
    "This key may only identify",
    element("p", "Seeing or changing the people and the model takes the server's main key."),
    button("Use another key", askForKey, "primary"),
  ),
];

function askForKey() {
  const api = new Api(currentRoute().gallery, startVisit(), () => setKey(""));
  const tryKey = async (key) => {
    setKey(key);
    try {
      await accessTo(api);
    } catch (error) {
      throw error.code === "unauthorised" ? new Error("The server does not accept this key.") : error;
    }
    showView();
  };
  setKey("");
  navigation.hidden = tools.hidden = true;
  fill(main, keyPrompt(tryKey)).querySelector("input").focus();
}

ignoreStrayDrops();
window.addEventListener("hashchange", () => showView());
showView({ moveFocus: false });
