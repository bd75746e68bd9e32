// The webcam.

import { element } from "../dom.js";
import { copy, whole } from "./canvas.js";

const START_MILLISECONDS = 10_000;
const REASONS = {
  NotAllowedError: "The browser was not allowed to use the camera. Allow it in this site's settings.",
  NotFoundError: "No camera was found.",
  NotReadableError: "The camera could not be started. Another program may be using it.",
};

/** Starts the camera, and resolves to a playing video element. The camera runs until `signal` aborts. */
export async function startCamera(signal) {
  if (!navigator.mediaDevices) throw new Error("Browsers allow the camera only over HTTPS or at localhost.");
  const stream = await navigator.mediaDevices
    .getUserMedia({ video: { facingMode: "user", width: { ideal: 1280 } } })
    .catch((error) => {
      throw new Error(REASONS[error.name] ?? `The camera could not be started: ${error.message}`);
    });
  const stop = () => stream.getTracks().forEach((track) => track.stop());
  if (signal.aborted) stop(); // the user left while the browser was asking for permission
  signal.throwIfAborted();
  signal.addEventListener("abort", stop);

  const video = element("video", { playsinline: true, "aria-label": "Camera preview" });
  Object.assign(video, { muted: true, srcObject: stream });
  const silence = new Promise((_, reject) =>
    setTimeout(reject, START_MILLISECONDS, new Error("The camera gives no picture.")),
  );
  await Promise.race([video.play(), silence]);
  return video;
}

const sizeOf = (video) => ({ width: video.videoWidth, height: video.videoHeight });

/** Copies the camera's current frame to a canvas. */
export const frameOf = (video, maxSide) => copy(video, whole(sizeOf(video)), maxSide);
