// The client for the public API.

import { hasKey, keyHeader } from "./auth.js";
import { deviceZone } from "./format.js";
import { explain } from "./words.js";

const ROOT = new URL("../", import.meta.url);
const RETRIES_WHEN_OVERLOADED = 3;
const RETRY_MILLISECONDS = 1000;

/** Inactivity timeouts, in seconds. A write may queue and then refit the model; a job processes every image. */
export const PATIENCE = { read: 30, write: 180, job: 3600 };

export class ApiError extends Error {
  constructor(problem) {
    super(explain(problem));
    this.problem = problem;
    this.code = problem.code;
    this.skipped = problem.skipped ?? [];
    this.identityIds = problem.identity_ids ?? [];
  }
}

/** One view's API client. It addresses one gallery, and rejects every request once `signal` has aborted. */
export class Api {
  constructor(gallery, signal, onUnauthorised) {
    Object.assign(this, { gallery, signal, onUnauthorised });
  }

  get = (path, query) => this.send("GET", path, { query });
  delete = (path, query) => this.send("DELETE", path, { query });
  file = (path, query) => this.send("GET", path, { query, read: (blob) => blob });
  image = (id) => this.file(`images/${id}`, { part: "best" });

  identify = (image, query, patience = PATIENCE.read) =>
    this.send("POST", "identify", { query, body: multipart(["image", image]), patience });

  /** `body` is FormData or a JSON document. */
  async send(method, path, { query, read = readJson, onStatus, signal = this.signal, ...options } = {}) {
    const url = new URL(path, ROOT);
    for (const [name, value] of Object.entries({ gallery: this.gallery, ...query })) {
      for (const one of [value].flat()) if (one || one === 0) url.searchParams.append(name, one);
    }
    for (let retries = 0; ; retries++) {
      const { status, response } = await transmit(method, url, signal, options);
      const succeeded = status >= 200 && status < 300;
      const answer = await (succeeded ? read(response) : readProblem(status, response));
      signal.throwIfAborted();
      onStatus?.(status);
      if (succeeded) return answer;
      if (answer.code === "unauthorised") this.onUnauthorised();
      if (answer.code !== "overloaded" || retries === RETRIES_WHEN_OVERLOADED) throw new ApiError(answer);
      await pause(RETRY_MILLISECONDS);
    }
  }
}

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Builds FormData from `[name, value]` entries, and omits the entries that have no value. */
export function multipart(...entries) {
  const form = new FormData();
  for (const [name, value] of entries) if (value) form.append(name, value);
  return form;
}

const readJson = async (blob) => (blob?.size ? JSON.parse(await blob.text()) : null);

async function readProblem(status, blob) {
  const problem = await readJson(blob).catch(() => null); // a proxy's error page is HTML
  if (problem?.code) return problem;
  if (status === 413) return { code: "too_large" };
  return { code: "unreachable", detail: `The server could not be reached (status ${status}).` };
}

// XMLHttpRequest, because fetch does not report an upload's progress.
function transmit(method, url, signal, { body, onUpload, patience = PATIENCE[method === "GET" ? "read" : "write"] }) {
  signal.throwIfAborted();
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    const abort = () => request.abort();
    const fail = (detail) => reject(new ApiError({ code: "unreachable", detail }));
    const isJson = body !== undefined && !(body instanceof FormData);
    let timer;
    function restartTimer() {
      clearTimeout(timer);
      timer = setTimeout(() => {
        const doubt = patience > PATIENCE.read ? "It may still make the change: reload to see." : "Try again.";
        fail(`The server took too long to answer. ${doubt}`);
        abort();
      }, 1000 * patience);
    }
    request.open(method, url);
    request.responseType = "blob";
    request.setRequestHeader("Time-Zone", deviceZone()); // a new gallery takes this zone
    if (hasKey()) request.setRequestHeader("X-API-Key", keyHeader());
    if (isJson) request.setRequestHeader("Content-Type", "application/json");
    request.upload.onprogress = ({ loaded, total }) => {
      restartTimer();
      onUpload?.(loaded / total);
    };
    request.onprogress = restartTimer;
    request.onload = () => resolve(request);
    request.onabort = () => reject(signal.reason ?? new DOMException("The page was left.", "AbortError"));
    request.onerror = () => fail("The server did not answer. Check that it is running.");
    request.onloadend = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", abort);
    };
    signal.addEventListener("abort", abort);
    restartTimer();
    request.send(isJson ? JSON.stringify(body) : body);
  });
}
