// Lazily loaded thumbnails. Gallery images are fetched as blobs, because each request needs the key's header.

import { element } from "./dom.js";
import { decode } from "./pictures/canvas.js";

// A browser opens six connections to a host. Two are left free for the user's next action.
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

/** Builds a thumbnail that calls `draw` when it nears the viewport. `draw` resolves to a canvas, or to null. */
export const lazyThumbnail = (draw, description) =>
  Object.assign(element("face-thumbnail", description ? { role: "img", "aria-label": description } : {}), { draw });

const stored = async (api, imageId) => decode(await api.image(imageId), PREVIEW_SIDE);

export const thumbnail = (api, imageId, description) =>
  lazyThumbnail(async () => (imageId ? stored(api, imageId) : element("span.hint", "No picture")), description);

/** Builds a thumbnail of a local file. */
export const preview = (file) => lazyThumbnail(() => decode(file, PREVIEW_SIDE), file.name);

export const canvasThumbnail = (canvas, description) => lazyThumbnail(async () => canvas, description);

/** Builds a thumbnail of one of `person`'s images other than `imageId`. */
export const otherImage = (api, person, imageId) =>
  lazyThumbnail(async () => {
    const { items } = await api.get(`identities/${person.id}/images`, { limit: 2 });
    return stored(api, items.find(({ id }) => id !== imageId).id);
  }, person.name);

/** Builds a thumbnail of the image that a person was given last. */
export const newestImage = (api, identityId, description) =>
  lazyThumbnail(async () => {
    const { items } = await api.get(`identities/${identityId}/images`, { limit: 1000 });
    return stored(api, items.at(-1).id);
  }, description);

/** Shows pictures side by side. Each argument is `[thumbnail, ...caption]`. */
export const comparison = (...pictures) =>
  element(
    "div.comparison",
    pictures.map(([picture, ...caption]) => element("figure", picture, element("figcaption.hint", caption))),
  );
