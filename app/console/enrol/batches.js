// Send a selection in requests of bounded size, and gather what became of each file.

import { multipart } from "../api.js";
import { zip } from "./zip.js";

const BATCH_FILES = 100;
const BATCH_BYTES = 32 * 2 ** 20;
const UNREADABLE = { code: "unreadable", detail: "The browser could not read this file. It may have been moved." };

function* batchesOf(uploads) {
  let batch = [];
  let bytes = 0;
  for (const upload of uploads) {
    if (batch.length === BATCH_FILES || (batch.length && bytes + upload.file.size > BATCH_BYTES)) {
      yield batch;
      [batch, bytes] = [[], 0];
    }
    batch.push(upload);
    bytes += upload.file.size;
  }
  if (batch.length) yield batch;
}

async function requestFor(kind, batch, name, report) {
  if (kind === "zip") return ["enrol/archive", multipart(["archive", batch[0].file])];
  if (kind === "photos") return ["enrol", multipart(["identity", name], ...batch.map(({ file }) => ["images", file]))];
  const members = [];
  for (const { file, filename } of batch) {
    try {
      members.push({ filename, bytes: new Uint8Array(await file.arrayBuffer()) });
    } catch {
      report.skipped.push({ filename, ...UNREADABLE });
    }
  }
  return ["enrol/archive", multipart(["archive", zip(members)])];
}

/** Adds to `report` as it goes, so that a failure or a stop still accounts for what was done. */
export async function sendInBatches(api, { kind, uploads, name, query }, report, { onProgress, shouldStop }) {
  let done = 0;
  report.unsent = uploads.length;
  for (const batch of batchesOf(uploads)) {
    if (shouldStop()) return;
    const [path, body] = await requestFor(kind, batch, name, report);
    const onUpload = (share) => onProgress(done, share);
    const answer = await api.send("POST", path, { query, body, onUpload }).catch((error) => {
      if (error.code !== "no_usable_image") throw error;
      return { enrolled: [], warnings: [], skipped: error.skipped };
    });
    for (const list of ["enrolled", "skipped", "warnings"]) report[list].push(...answer[list]);
    done += batch.length;
    report.unsent -= batch.length;
  }
}
