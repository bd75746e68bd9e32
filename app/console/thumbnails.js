// Gallery images. They need the key's header, so each is fetched as a blob when it nears the screen.

import { element } from "./dom.js";

// A browser opens six connections to a host. Two stay free for what the user asks next.
const CONCURRENT_FETCHES = 4;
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
    let url;
    try {
      url = URL.createObjectURL(await this.fetchImage());
      const image = element("img", { src: url, alt: this.description, draggable: "false" });
      await image.decode();
      this.replaceChildren(image);
    } catch {
      this.title = "This image could not be loaded.";
    } finally {
      if (url) URL.revokeObjectURL(url);
    }
  }
}
customElements.define("face-thumbnail", Thumbnail);

export const thumbnail = (api, imageId, description = "") =>
  Object.assign(element("face-thumbnail"), { fetchImage: () => api.image(imageId), description });
