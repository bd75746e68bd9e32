// The Desk's main loop: it sends camera frames to the server, and recovers if the camera or the server fails. Each
// frame is one request that carries the tracker's state from the previous answer, so any replica can answer.

import { multipart, pause } from "../api.js";
import { frameOf, startCamera } from "../pictures/camera.js";
import { greyLevels, toJpeg } from "../pictures/canvas.js";

const FRAME_SIDE = 640;
const FRAME_MILLISECONDS = 160;
const RETRY_MILLISECONDS = 2000;
const TIMEOUT_SECONDS = 8;
const LATE_MILLISECONDS = 1500; // after this, different people may be in front of the camera
// An empty, unchanging scene is sent only this often, which checks the server and keeps the door from going quiet.
const STILL_MILLISECONDS = 5000;
const MOVEMENT_LEVELS = 12; // grey levels, in any cell of the grid; sensor noise averages well below this
const STALLED_MILLISECONDS = 3000;

/**
 * Runs until the view ends. Calls `onAnswer(answer, frame)` for each answer, `onFailure(state, error)` with the state
 * "no-camera" or "no-server", and `onLate()` when the last answer is too old to show. `query()` gives further
 * parameters for each request.
 */
export async function watch(api, { onVideo, ...listeners }) {
  while (!api.signal.aborted) {
    const camera = new AbortController();
    const stop = () => camera.abort();
    api.signal.addEventListener("abort", stop);
    try {
      const video = await startCamera(camera.signal);
      onVideo(video);
      await sendFrames(api, video, listeners);
    } catch (error) {
      listeners.onFailure("no-camera", error);
    }
    stop();
    api.signal.removeEventListener("abort", stop);
    await pause(RETRY_MILLISECONDS);
  }
}

/** Sends frames until the view ends. Throws if the camera stops. */
async function sendFrames(api, video, { onAnswer, onLate, onFailure, query }) {
  const hasNewFrame = frameMonitor(video);
  let [state, emptyScene] = [null, null];
  for (let next; !api.signal.aborted; await next) {
    next = pause(FRAME_MILLISECONDS);
    if (document.hidden || !hasNewFrame()) continue;
    const frame = frameOf(video, FRAME_SIDE);
    const scene = { levels: greyLevels(frame), at: performance.now() };
    if (emptyScene && isStill(emptyScene, scene)) continue;
    const late = state && setTimeout(onLate, LATE_MILLISECONDS);
    try {
      const body = multipart(["images", await toJpeg(frame)], ["times", String(scene.at / 1000)], ["state", state]);
      const options = { query: { ...query(), follow: true, checkin: true }, body, patience: TIMEOUT_SECONDS };
      const answer = await api.send("POST", "identify/frames", options);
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

/**
 * Returns a function that tells whether a new frame has arrived. It throws if the camera has stalled, because a frozen
 * frame would keep greeting the same person.
 */
function frameMonitor(video) {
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
