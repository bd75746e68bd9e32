// The Desk's region: the part of the camera's picture in which faces count. Each device keeps its own.

import { tryStorage } from "../auth.js";
import { ask } from "../dialogs.js";
import { element } from "../dom.js";
import { field } from "../widgets.js";

const SIDES = ["left", "right", "top", "bottom"];
const STEP_PERCENT = 5;
const MIN_KEPT_PERCENT = 20;

const opposite = (side) => SIDES[SIDES.indexOf(side) ^ 1];

export class Region {
  node = element("div.region"); // shades what is left out
  #storageKey;
  #margins; // the percentage left out at each side of the mirrored picture

  constructor(gallery) {
    this.#storageKey = `kernelface.region.${gallery}`;
    const stored = tryStorage(() => JSON.parse(localStorage.getItem(this.#storageKey)));
    this.#show(stored ?? { left: 0, right: 0, top: 0, bottom: 0 });
  }

  /** The `region` parameter, which refers to the picture before it is mirrored. */
  get query() {
    const { left, right, top, bottom } = this.#margins;
    return String([right, top, 100 - left - right, 100 - top - bottom]);
  }

  /** Lets the user change the region, which applies at once so that they can try it. */
  async edit(signal) {
    const before = this.#margins;
    const sliders = SIDES.map((side) => {
      const slider = element("input", { type: "range", max: 100 - MIN_KEPT_PERCENT, step: STEP_PERCENT });
      slider.value = before[side];
      slider.oninput = () => {
        slider.value = Math.min(slider.value, 100 - MIN_KEPT_PERCENT - this.#margins[opposite(side)]);
        this.#show({ ...this.#margins, [side]: Number(slider.value) });
      };
      return field(`Leave out at the ${side}`, slider);
    });
    const action = () => tryStorage(() => localStorage.setItem(this.#storageKey, JSON.stringify(this.#margins)));
    const about = element("p.muted.region-help", "Faces in the shaded part, as on a television, are ignored.");
    if (!(await ask({ title: "Region", verb: "Save", signal, action }, about, sliders))) this.#show(before);
  }

  #show(margins) {
    this.#margins = margins;
    this.node.hidden = SIDES.every((side) => !margins[side]);
    for (const side of SIDES) this.node.style[side] = `${margins[side]}%`;
  }
}
