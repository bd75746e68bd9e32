// The result for one face: its name or the reason for no match, the nearest people, and a form to enrol it.

import { ApiError, multipart } from "../api.js";
import { ask } from "../dialogs.js";
import { element } from "../dom.js";
import { chooseNamesake, isTaken, suggestNames } from "../enrol/names.js";
import { cssPercent, distance } from "../format.js";
import { cutOut, qualityProblem, toFile } from "../pictures/canvas.js";
import { comparison, thumbnail } from "../thumbnails.js";
import { announce, field, form, nameInput, personLabel, personName, personTitle, withSubmit } from "../widgets.js";
import { explain } from "../words.js";
import { portraitOf } from "./picture.js";

const NEAR_MISS = 0.15; // a similarity; about six times as many strangers reach it as reach the threshold
const ADVICE = {
  small: "The face is small. Try a closer picture.",
  dark: "The face is dark. Try more light from the front.",
  poor: "The face is blurred, covered or turned away. Try a sharp picture from the front.",
};

// The API gives a threshold of 0 for an image that resembles no face in the gallery.
export const resemblesNoFace = (face) => face.threshold === 0;

export function verdict(face, canvas, index, total, canManage) {
  const named = face.identity !== null;
  const state = named ? "Identified" : "No match";
  return [
    element(
      named ? "p.badge.named" : "p.badge.unknown",
      total > 1 ? `${state} · face ${index + 1} of ${total}` : state,
    ),
    element("h2", named ? personName(face.identity) : "Unknown"),
    face.lapsed && element("p.danger", "Their membership has ended.", canManage && " Renew it under People."),
    !named && element("p", advice(face, canvas, canManage)),
    face.candidates?.length > 0 && !resemblesNoFace(face) && element("p.muted", measurement(face, named)),
  ];
}

function advice(face, canvas, canManage) {
  if (resemblesNoFace(face)) return "This image does not resemble any face in the gallery. Try another picture.";
  const trouble = qualityProblem(face, canvas);
  if (trouble) return ADVICE[trouble];
  if (!canManage) return "If they should be known, ask someone who manages this gallery to enrol them.";
  const nearest = face.candidates?.[0];
  if (nearest?.similarity >= NEAR_MISS) {
    return ["It is close to ", personName(nearest.identity), ". If that is who it is, add this picture to them."];
  }
  return "Nobody enrolled looks like this. If they should be known, enrol this face.";
}

function measurement(face, named) {
  const [measured, threshold] = [distance(face.distance), distance(face.threshold)];
  return named
    ? `The distance is ${measured}, within the threshold of ${threshold}.`
    : `The nearest person is at ${measured}, beyond the threshold of ${threshold}.`;
}

export function candidates(api, face) {
  const scale = 1.08 * Math.max(face.threshold, ...face.candidates.map((candidate) => candidate.distance)) || 1;
  const hasThreshold = !resemblesNoFace(face);
  const row = (candidate) => {
    const within = hasThreshold && candidate.distance <= face.threshold;
    return element(
      within ? "li.within" : "li",
      thumbnail(api, candidate.image_id, `Closest image of ${candidate.identity}`),
      element(
        "div",
        element(
          "div.row.spread",
          personLabel({ ...candidate, name: candidate.identity }),
          element("span.figure", distance(candidate.distance)),
        ),
        element(
          "div.meter",
          { role: "img", "aria-label": `${within ? "within" : "beyond"} the threshold` },
          element("span.bar", { style: { width: cssPercent(candidate.distance / scale) } }),
          hasThreshold && element("span.tick", { style: { left: cssPercent(face.threshold / scale) } }),
        ),
      ),
    );
  };
  return element(
    "section.stack.divided",
    element(
      "div.row.spread",
      element("h3", "Nearest people"),
      hasThreshold && element("span.hint.tick-key", "Threshold"),
    ),
    element("ol.candidates", face.candidates.map(row)),
  );
}

export function enrolFaceForm(api, { file, canvas, upload, cropped }, faces, face, onEnrolled) {
  const otherBoxes = faces.filter((other) => other !== face).map((other) => other.box);
  if (otherBoxes.length && !canvas) {
    return element("p.hint", "To enrol one of several faces, open this picture as a JPEG or PNG.");
  }
  const name = nameInput();

  async function send(who, query) {
    const image = otherBoxes.length ? await toFile(cutOut(canvas, face.box, otherBoxes), file.name) : upload;
    const body = multipart(who, ["images", image]);
    const report = await api.send("POST", "enrol", { query: { cropped, ...query }, body }).catch((error) => {
      throw error.skipped?.length ? new ApiError(error.skipped[0]) : error;
    });
    announce(api, outcome(report), " ", !query?.force && report.warnings.map(explain).join(" "));
    onEnrolled();
  }

  async function addTo(person) {
    const who = ["identity_id", person.id];
    try {
      await send(who);
    } catch (error) {
      if (error.code !== "not_same_person") throw error;
      const title = ["This does not look like ", personTitle(person)];
      await ask(
        { title, verb: "Add anyway", destructive: true, signal: api.signal, action: () => send(who, { force: true }) },
        comparison(
          [portraitOf(canvas, face), "This face"],
          [thumbnail(api, person.cover_image_id), personTitle(person)],
        ),
        element("p", "If it is someone else, they will be named and checked in as this person."),
      );
    }
  }

  async function enrol() {
    try {
      await send(["identity", name.value], { only_new: true });
    } catch (error) {
      if (!isTaken(error)) throw error;
      await addTo(await chooseNamesake(api, error, portraitOf(canvas, face)));
    }
  }

  const hint = "A new name adds a person. For an enrolled name, you are shown who has it first.";
  return form(enrol, withSubmit(field("Enrol this face as", name, hint), "Enrol"), suggestNames(api, name));
}

function outcome({ identity, enrolled }) {
  const name = personTitle(identity);
  if (identity.created) return ["Enrolled ", name, " as a new person."];
  return enrolled[0].already_enrolled ? [name, " already has this picture."] : ["Added this picture to ", name, "."];
}
