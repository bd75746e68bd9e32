// The desk's loop: keep the camera on, ask the server about what it sees, and outlast the loss of either.

import { pause } from "../api.js";
import { startCamera, visibleFrameOf } from "../pictures/camera.js";
import { greyLevels, toFile } from "../pictures/pixels.js";
import { isDark, troubleWith } from "../pictures/trouble.js";
import { Greeter } from "./greeter.js";

const FRAME_SIDE = 640;
const LOOK_MILLISECONDS = 250;
const RETRY_MILLISECONDS = 2000;
const PATIENCE_SECONDS = 8;
// An empty scene that does not change is sent only this often, which also shows that the server is still there.
const STILL_MILLISECONDS = 5000;
const MOVEMENT_LEVELS = 12; // in any cell of the grid; a sensor's noise averages out well below this
const STALLED_MILLISECONDS = 3000;

/** Until the view ends. `onState` gets a Greeter's word, "no-camera" or "no-server", and the answer or the error. */
export async function watch(api, onVideo, onState) {
  while (!api.signal.aborted) {
    const camera = new AbortController();
    const stop = () => camera.abort();
    api.signal.addEventListener("abort", stop);
    try {
      const video = await startCamera(camera.signal);
      onVideo(video);
      await greet(api, video, onState);
    } catch (error) {
      onState("no-camera", error);
    }
    stop();
    api.signal.removeEventListener("abort", stop);
    await pause(RETRY_MILLISECONDS);
  }
}

/** Returns when the view ends, and throws when the camera does. */
async function greet(api, video, onState) {
  const greeter = new Greeter();
  const isLive = liveness(video);
  let emptyScene = null;
  for (; !api.signal.aborted; await pause(LOOK_MILLISECONDS)) {
    if (document.hidden || !isLive()) continue;
    const frame = visibleFrameOf(video, FRAME_SIDE); // nobody is checked in from outside the picture
    const scene = { levels: greyLevels(frame), at: performance.now() };
    if (emptyScene && isStill(emptyScene, scene)) continue;
    try {
      const image = await toFile(frame, "desk.jpg");
      const face = await api.identify(image, {}, PATIENCE_SECONDS).catch(noFace);
      const state = greeter.see(face, face ? troubleWith(face, frame) : isDark(frame) ? "dark" : null);
      // The same frame again, so that the log has just the person who is greeted.
      onState(state, state === "arrived" ? await checkIn(api, image, face) : face);
      emptyScene = greeter.isAlone ? scene : null;
    } catch (error) {
      greeter.forget();
      emptyScene = null;
      onState("no-server", error);
      await pause(RETRY_MILLISECONDS);
    }
  }
}

function noFace(error) {
  if (error.code === "no_face" || error.code === "blank_image") return null;
  throw error;
}

async function checkIn(api, image, face) {
  const answer = await api.identify(image, { checkin: true }, PATIENCE_SECONDS);
  if (answer.identity_id !== face.identity_id) throw new Error("The gallery has just changed.");
  return answer;
}

const isStill = (before, now) =>
  now.at - before.at < STILL_MILLISECONDS &&
  now.levels.every((level, cell) => Math.abs(level - before.levels[cell]) < MOVEMENT_LEVELS);

/** A test of whether a new frame has come. A frozen frame would greet its person for ever, so a long wait throws. */
function liveness(video) {
  const [track] = video.srcObject.getVideoTracks();
  let waited = 0;
  const onFrame = () => {
    waited = 0;
    video.requestVideoFrameCallback(onFrame);
  };
  onFrame();
  return () => {
    const isFresh = waited === 0;
    waited += LOOK_MILLISECONDS;
    if (track.readyState === "ended" || waited > STALLED_MILLISECONDS) throw new Error("The camera has stopped.");
    return isFresh;
  };
}
