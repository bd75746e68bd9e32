// Send a member list. Photos go only when the server, which has their checksums, asks for them.

import { PATIENCE, multipart } from "../api.js";
import { crc32, zip } from "../enrol/zip.js";
import { count, number } from "../format.js";

const MAX_PHOTO_BYTES = 32 * 2 ** 20;
const MAX_ZIP = { bytes: 4e9, files: 65_535 }; // without Zip64
const TOO_MUCH = "That is more photos than a browser can send at once. Run “kernelface sync” instead.";

/** A browser refuses to read a file that was saved again after it was chosen. */
async function readChosen(blob, advice) {
  try {
    return await blob.arrayBuffer();
  } catch {
    throw new Error(advice);
  }
}

const readPhoto = (blob) =>
  readChosen(blob, "A photo has changed since you chose the folder. Choose the folder again.");

/** Copy the file into memory, so that the list that is applied is the list that was previewed. */
export const readList = async (file) =>
  new File([await readChosen(file, "The list has changed since you chose it. Choose it again.")], file.name);

/** A chosen folder. Each file is read once, however often the list is previewed. */
export function photoFolder(files) {
  const members = new Map();
  async function read(onProgress, signal) {
    for (const file of files.slice(members.size)) {
      signal.throwIfAborted();
      onProgress(`Reading photos… ${number(members.size)} of ${number(files.length)}.`);
      const bytes = file.slice(0, MAX_PHOTO_BYTES + 1); // enough of an oversized file for the server to refuse it
      const crc = crc32(new Uint8Array(await readPhoto(bytes))) >>> 0;
      members.set(file.webkitRelativePath, { filename: file.webkitRelativePath, bytes, crc });
    }
    return members;
  }
  return { read, label: `${files[0].webkitRelativePath.split("/")[0]}: ${count(files.length, "file")}` };
}

export async function sendList(api, { sheet, folder, query }, { onProgress, signal }) {
  const members = await folder?.read(onProgress, signal);
  const checksum = ({ filename, bytes, crc }) => [filename, `${bytes.size}-${crc.toString(16).padStart(8, "0")}`];
  const checksums = members && JSON.stringify(Object.fromEntries([...members.values()].map(checksum)));
  const send = (photos) =>
    api.send("POST", "identities/sync", {
      query,
      body: multipart(["sheet", sheet], ["checksums", checksums], ["photos", photos]),
      patience: PATIENCE.job,
      onUpload: (share) => onProgress(share < 1 ? `Sending… ${Math.round(100 * share)}%` : "Comparing…"),
      signal,
    });
  try {
    return await send();
  } catch (error) {
    if (error.code !== "photos_needed") throw error;
    const needed = error.problem.photos.map((path) => members.get(path));
    const size = needed.reduce((sum, { bytes }) => sum + bytes.size, 0);
    if (size > MAX_ZIP.bytes || needed.length > MAX_ZIP.files) throw new Error(TOO_MUCH);
    for (const { bytes } of needed) await readPhoto(bytes.slice(0, 1));
    return send(zip(needed));
  }
}
