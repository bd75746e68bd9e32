// Small pictures, each loaded when it nears the screen. Gallery images need the key's header, so they come as blobs.

import { element } from "./dom.js";
import { decode } from "./pictures/canvas.js";

// A browser opens six connections to a host. Two stay free for what the user asks next.
const CONCURRENT_FETCHES = 4;
const PREVIEW_SIDE = 256;
const waiting = [];
let running = 0;

const observer = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      observer.unobserve(target);
      waiting.push(target);
    }
    fetchWaiting();
  },
  { rootMargin: "300px" },
);

function fetchWaiting() {
  while (running < CONCURRENT_FETCHES && waiting.length) {
    const next = waiting.shift();
    if (!next.isConnected) continue;
    running++;
    next.load().finally(() => {
      running--;
      fetchWaiting();
    });
  }
}

class Thumbnail extends HTMLElement {
  connectedCallback() {
    if (!this.firstChild) observer.observe(this);
  }

  disconnectedCallback() {
    observer.unobserve(this);
  }

  async load() {
    const picture = await this.draw().catch(() => null);
    this.replaceChildren(picture ?? element("span.hint", "No preview"));
  }
}
customElements.define("face-thumbnail", Thumbnail);

/** `draw` resolves to a canvas, or to null. */
export const lazily = (draw, description) =>
  Object.assign(element("face-thumbnail", description ? { role: "img", "aria-label": description } : {}), { draw });

const stored = async (api, imageId) => decode(await api.image(imageId), PREVIEW_SIDE);

export const thumbnail = (api, imageId, description) =>
  lazily(async () => (imageId ? stored(api, imageId) : element("span.hint", "No picture")), description);

/** Of a file that has not been sent. */
export const preview = (file) => lazily(() => decode(file, PREVIEW_SIDE), file.name);

export const framed = (canvas, description) => lazily(async () => canvas, description);

/** Any image of `person` but one. */
export const otherImage = (api, person, imageId) =>
  lazily(async () => {
    const { items } = await api.get(`identities/${person.id}/images`, { limit: 2 });
    return stored(api, items.find(({ id }) => id !== imageId).id);
  }, person.name);

/** Pictures side by side, each as `[thumbnail, ...caption]`. */
export const comparison = (...pictures) =>
  element(
    "div.comparison",
    pictures.map(([picture, ...caption]) => element("figure", picture, element("figcaption.hint", caption))),
  );
