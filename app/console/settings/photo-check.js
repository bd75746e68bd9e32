// Turn the photo check on, and see how it suits the desk's camera.

import { element, update } from "../dom.js";
import { count, percent } from "../format.js";
import { card, field, form, menu, note, submitButton } from "../widgets.js";
import { saveSettings } from "./save.js";

const MODES = { off: "Off", mark: "Mark it, and let it through", refuse: "Refuse it" };
const UNJUDGED = {
  grey: "the picture was grey or infrared",
  too_dark: "the picture was too dark",
  too_small: "the face was too small",
  no_surroundings: "the picture was cropped to the face",
  networks_missing: "the server lacked the check's networks",
};

export function photoCheckCard(context) {
  const { gallery } = context;
  const mode = menu(MODES, gallery.photo_check);
  const threshold = element("input", {
    type: "number",
    min: 0.01,
    max: 0.99,
    step: "any",
    required: true,
    value: gallery.photo_check_threshold,
  });

  const recent = element("div.stack");
  const showRecent = ({ photo_check_status: status }) => update(recent, status && recentVisits(status));
  showRecent(gallery);
  context.onGalleryUpdate(showRecent);

  function save() {
    const wanted = { photo_check: mode.value, photo_check_threshold: threshold.valueAsNumber };
    return saveSettings(context, wanted, "The photo check is saved.");
  }

  return card(
    "Photo check",
    element(
      "p.muted",
      "It deters someone who holds a member's photo up to a colour camera. It is no security control: a picture " +
        "that fills the frame usually passes. Mark first, to see how it suits your camera.",
    ),
    recent,
    form(
      save,
      field("A visit that looks like a picture", mode),
      field("Threshold", threshold, "Lower it if real people are marked. More pictures then pass."),
      element("div.row", submitButton("Save photo check", "plain")),
    ),
  );
}

function recentVisits({ problem, visits, marked, not_judged: notJudged }) {
  const share = `${percent(marked / visits)} looked like a picture: ${marked} of the last ${count(visits, "visit")}.`;
  return [
    problem && note(element("p", problem)),
    element("p", visits ? share : "It has seen no visit at this threshold yet."),
    ...Object.entries(notJudged).map(([reason, number]) =>
      element("p", `${count(number, "visit")} could not be judged, as ${UNJUDGED[reason]}.`),
    ),
  ];
}
