// Calls to the public API.

import { hasKey, keyHeader } from "./key.js";

const ROOT = new URL("../", import.meta.url);
const RETRIES_WHEN_OVERLOADED = 3;
const RETRY_MILLISECONDS = 1000;

// The API's own words for these speak of routes and parameters.
const CONSOLE_WORDING = {
  no_face: "No face was found. Use a photo of someone facing the camera.",
  empty_gallery: "Nobody is enrolled in this gallery yet.",
};

export const explain = (problem) => CONSOLE_WORDING[problem.code] ?? problem.detail;

export class ApiError extends Error {
  constructor(problem) {
    super(explain(problem));
    this.code = problem.code;
    this.skipped = problem.skipped ?? [];
  }
}

/** The API as one view sees it: one gallery, and no answer once `signal` says that the view is gone. */
export class Api {
  constructor(gallery, signal, onUnauthorised) {
    Object.assign(this, { gallery, signal, onUnauthorised });
  }

  get = (path, query) => this.send("GET", path, { query });
  delete = (path) => this.send("DELETE", path);
  image = (id) => this.send("GET", `images/${id}`, { read: (blob) => blob });

  /** `body` is FormData or a JSON document. */
  async send(method, path, { query, body, onUpload, read = readJson } = {}) {
    const url = new URL(path, ROOT);
    for (const [name, value] of Object.entries({ gallery: this.gallery, ...query })) {
      if (value) url.searchParams.set(name, value);
    }
    for (let retries = 0; ; retries++) {
      const { status, response } = await transmit(method, url, body, onUpload, this.signal);
      const succeeded = status >= 200 && status < 300;
      const answer = await (succeeded ? read(response) : readProblem(status, response));
      this.signal.throwIfAborted();
      if (succeeded) return answer;
      if (answer.code === "unauthorised") this.onUnauthorised();
      if (answer.code !== "overloaded" || retries === RETRIES_WHEN_OVERLOADED) throw new ApiError(answer);
      await new Promise((resolve) => setTimeout(resolve, RETRY_MILLISECONDS));
    }
  }
}

export function multipart(...entries) {
  const form = new FormData();
  for (const [name, value] of entries) form.append(name, value);
  return form;
}

const readJson = async (blob) => (blob?.size ? JSON.parse(await blob.text()) : null);

async function readProblem(status, blob) {
  const problem = await readJson(blob).catch(() => null); // a proxy answers in HTML
  return problem?.code ? problem : { code: "http_error", detail: `The server answered with status ${status}.` };
}

// XMLHttpRequest, because fetch does not report an upload's progress.
function transmit(method, url, body, onUpload, signal) {
  signal.throwIfAborted();
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    const abort = () => request.abort();
    const isJson = body !== undefined && !(body instanceof FormData);
    request.open(method, url);
    request.responseType = "blob";
    if (hasKey()) request.setRequestHeader("X-API-Key", keyHeader());
    if (isJson) request.setRequestHeader("Content-Type", "application/json");
    if (onUpload) request.upload.onprogress = ({ loaded, total }) => onUpload(loaded / total);
    request.onload = () => resolve(request);
    request.onabort = () => reject(signal.reason ?? new DOMException("The page was left.", "AbortError"));
    request.onerror = () =>
      reject(new ApiError({ code: "unreachable", detail: "The server did not answer. Check that it is running." }));
    request.onloadend = () => signal.removeEventListener("abort", abort);
    signal.addEventListener("abort", abort);
    request.send(isJson ? JSON.stringify(body) : body);
  });
}
