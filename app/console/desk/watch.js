// The desk's loop: keep the camera on, send the server what it sees, and outlast the loss of either.
//
// Each frame is one request, which carries the tracker's state from the answer before. So any replica can answer, and
// a proxy needs nothing special.

import { multipart, pause } from "../api.js";
import { frameOf, startCamera } from "../pictures/camera.js";
import { greyLevels, toJpeg } from "../pictures/canvas.js";

const FRAME_SIDE = 640;
const FRAME_MILLISECONDS = 160;
const RETRY_MILLISECONDS = 2000;
const PATIENCE_SECONDS = 8;
const LATE_MILLISECONDS = 1500; // by then the last answer's faces may have given way to others
// An empty scene that does not change is sent only this often, which also shows that the server is still there.
const STILL_MILLISECONDS = 5000;
const MOVEMENT_LEVELS = 12; // in any cell of the grid; a sensor's noise averages out well below this
const STALLED_MILLISECONDS = 3000;

/**
 * Until the view ends. `onAnswer` also gets the frame, and `onFailure` "no-camera" or "no-server" and the error.
 * `onLate` says that the last answer is too old to show.
 */
export async function watch(api, { onVideo, ...listeners }) {
  while (!api.signal.aborted) {
    const camera = new AbortController();
    const stop = () => camera.abort();
    api.signal.addEventListener("abort", stop);
    try {
      const video = await startCamera(camera.signal);
      onVideo(video);
      await follow(api, video, listeners);
    } catch (error) {
      listeners.onFailure("no-camera", error);
    }
    stop();
    api.signal.removeEventListener("abort", stop);
    await pause(RETRY_MILLISECONDS);
  }
}

/** Returns when the view ends, and throws when the camera does. */
async function follow(api, video, { onAnswer, onLate, onFailure }) {
  const isLive = liveness(video);
  let [state, emptyScene] = [null, null];
  for (let next; !api.signal.aborted; await next) {
    next = pause(FRAME_MILLISECONDS);
    if (document.hidden || !isLive()) continue;
    const frame = frameOf(video, FRAME_SIDE);
    const scene = { levels: greyLevels(frame), at: performance.now() };
    if (emptyScene && isStill(emptyScene, scene)) continue;
    const late = state && setTimeout(onLate, LATE_MILLISECONDS);
    try {
      const body = multipart(["images", await toJpeg(frame)], ["times", String(scene.at / 1000)], ["state", state]);
      const query = { follow: true, checkin: true };
      const answer = await api.send("POST", "identify/frames", { query, body, patience: PATIENCE_SECONDS });
      [state, emptyScene] = [answer.state, answer.visits.length ? null : scene];
      onAnswer(answer, frame);
    } catch (error) {
      [state, emptyScene] = [null, null];
      onFailure("no-server", error);
      next = pause(RETRY_MILLISECONDS);
    }
    clearTimeout(late);
  }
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
    waited += FRAME_MILLISECONDS;
    if (track.readyState === "ended" || waited > STALLED_MILLISECONDS) throw new Error("The camera has stopped.");
    return isFresh;
  };
}
