// Turns the server's answer for a frame into the Desk's messages, one for each face.

import { clock } from "../format.js";
import { isDark, qualityProblem } from "../pictures/canvas.js";

// Most members are recognised within this time, so they never see "One moment".
const WAIT_MESSAGE_SECONDS = 0.8;
// A greeting stays up this long after its face was missed, unless an unnamed person is in view.
const MISSED_MILLISECONDS = 400;
const WORDS = {
  starting: ["One moment", "Starting the camera. Allow it, if the browser asks."],
  idle: ["Look at the camera", "There is nothing to press."],
  looking: ["One moment", "Keep looking at the camera."],
  small: ["Come closer", "Let your face fill the middle of the picture."],
  dark: ["More light, please", "It is too dark to see a face."],
  poor: ["Look straight at the camera", "Hold still, with nothing over your face."],
  unknown: ["Not recognised", "Please ask a member of staff."],
  picture: ["Step away, and try again", "Put away any photo, and stay out of view for five seconds. Or ask the staff."],
  "dark-picture": ["More light, please", "Then step out of view for five seconds, and try again."],
  refused: ["Please see a member of staff", "The desk could not check you in this time."],
  "no-camera": ["The camera is not working", "Trying again."],
  "no-server": ["Check-in is not available", "Trying again."],
};
// The usual text of these errors tells the user to try again, but the Desk retries by itself.
const TRANSIENT_ERRORS = ["unreachable", "overloaded", "database_unavailable", "request_timeout"];

/** A message is {state, headline, subline}. A message about a face has a `box`, and a greeting has a `name`. */
export const messageOf = (state, box) => ({ state, headline: WORDS[state][0], subline: WORDS[state][1], box });

export function failureMessage(state, error) {
  const message = messageOf(state);
  const cause = TRANSIENT_ERRORS.includes(error.code) ? "The server does not answer." : error.message;
  return { ...message, subline: `${cause} ${message.subline}` };
}

export class Messages {
  #greetings = new Map(); // by visit id. The first greeting is kept, because later answers all say "repeat"

  /** Returns at least one message, ordered from left to right in the mirrored picture. */
  for({ visits, ignored }, frame) {
    const now = performance.now();
    const present = visits.filter((visit) => visit.in_view);
    const isAnyoneUnnamed = ignored.some(isDistant) || present.some((visit) => !this.#greetings.has(visit.id));
    const wasJustMissed = (visit) =>
      !isAnyoneUnnamed && now - this.#greetings.get(visit.id)?.seen < MISSED_MILLISECONDS;
    this.#greetings = new Map(
      visits.filter((visit) => visit.status === "named").map((visit) => [visit.id, this.#greeting(visit, now)]),
    );
    const messages = visits
      .filter((visit) => visit.in_view || wasJustMissed(visit))
      .map((visit) => this.#greetings.get(visit.id) ?? unnamedMessage(visit, frame))
      .filter(Boolean)
      .sort((first, second) => second.box.x - first.box.x);
    if (messages.length) return messages;
    const distant = !present.length && ignored.find(isDistant);
    return [distant ? messageOf("small", distant.box) : messageOf(isDark(frame) ? "dark" : "idle")];
  }

  #greeting(visit, now) {
    const earlier = this.#greetings.get(visit.id);
    const state = needsStaff(visit) ? "lapsed" : "greeting";
    // A face that this frame missed has no check-in status, so its message stays as it was.
    const isSame = earlier?.name === visit.identity && (earlier.state === state || !visit.in_view);
    return { ...(isSame ? earlier : greetingFor(visit)), box: visit.box, seen: visit.in_view ? now : earlier?.seen };
  }
}

const isDistant = (face) => face.reason === "distant";

/** The membership has ended, or staff have removed this stay's check-in. */
const needsStaff = (visit) => visit.lapsed || visit.checkin?.status === "removed";

function greetingFor(visit) {
  const { identity: name, checkin } = visit;
  if (needsStaff(visit))
    return { state: "lapsed", headline: "Hello, ", name, subline: "Please see a member of staff." };
  const logged = { recorded: "Checked in", repeat: "Already checked in" }[checkin?.status];
  return { state: "greeting", headline: "Welcome, ", name, subline: logged && `${logged} at ${clock(checkin.at)}` };
}

function unnamedMessage(visit, frame) {
  if (visit.status === "refused") return messageOf(refusalState(visit, frame), visit.box);
  if (visit.status === "undecided" && visit.last_seen - visit.first_seen < WAIT_MESSAGE_SECONDS) return null;
  return messageOf(qualityProblem(visit, frame) ?? (visit.status === "unknown" ? "unknown" : "looking"), visit.box);
}

/** Chooses advice for a refused visit. A "looks like a picture" verdict holds until the face has left the view. */
function refusalState({ photo_check: { reason }, box }, frame) {
  if (reason === "looks_like_picture") return isDark(frame, box) ? "dark-picture" : "picture";
  if (reason === "too_dark" || (reason === "grey" && isDark(frame, box))) return "dark";
  return reason === "too_small" ? "small" : "refused";
}
