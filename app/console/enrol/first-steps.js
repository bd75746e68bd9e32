// What an empty gallery shows.

import { element } from "../dom.js";
import { acceptDrops } from "../drops.js";
import { button, emptyState } from "../widgets.js";
import { openEnrolment } from "./dialog.js";

const STEPS = [
  ["Enrol people", "A few photos of each, or a folder or zip with one folder per person."],
  ["Try a face", "Drop a new picture on Identify, or use the camera."],
  ["Check the model", "See how well it tells members from strangers."],
];

export function firstSteps({ api, reload }) {
  const enrol = async (dropped) => (await openEnrolment(api, { dropped })) && reload();
  const panel = emptyState(
    "Nobody is enrolled here yet",
    element(
      "ol.steps",
      STEPS.map(([title, text]) => element("li", element("strong", title), element("p.muted", text))),
    ),
    button("Enrol people", () => enrol(), "primary"),
  );
  acceptDrops(panel, enrol);
  return panel;
}
