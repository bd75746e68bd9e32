// What an empty gallery shows.

import { element } from "../dom.js";
import { acceptDrops } from "../drops.js";
import { openSync } from "../sync/dialog.js";
import { button, emptyState } from "../widgets.js";
import { openEnrolment } from "./dialog.js";

const STEPS = [
  ["Enrol people", "From the camera, from photos, or from a folder or zip of everyone."],
  ["Try a face", "Drop a new picture on Identify, or use the camera."],
  ["Open the desk", "A tablet greets each person by name, and can log who came."],
];

export function firstSteps({ api, reload }) {
  const enrol = async (files) => (await openEnrolment(api, { files })) && reload();
  const panel = emptyState(
    "Nobody is enrolled here yet",
    element(
      "ol.steps",
      STEPS.map(([title, text]) => element("li", element("strong", title), element("p.muted", text))),
    ),
    element(
      "div.row",
      button("Enrol people", () => enrol(), "primary"),
      button("Sync a list", async () => (await openSync(api)) && reload()),
    ),
  );
  acceptDrops(panel, enrol);
  return panel;
}
