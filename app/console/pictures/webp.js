// A WebP's EXIF orientation, which some browsers apply and some ignore.

const ORIENTATION_TAG = 0x0112;

/** Null for any other file. Otherwise its orientation, 1 to 8, and a copy in which no browser will find one. */
export async function splitWebp(file) {
  if ((await file.slice(8, 12).text()) !== "WEBP") return null;
  const bytes = new Uint8Array(await file.arrayBuffer());
  const view = new DataView(bytes.buffer);
  const text = (start, length) => String.fromCharCode(...bytes.subarray(start, start + length));
  for (let chunk = 12; chunk + 8 <= bytes.length; chunk += 8 + 2 * Math.ceil(view.getUint32(chunk + 4, true) / 2)) {
    if (text(chunk, 4) !== "EXIF") continue;
    const tiff = chunk + (text(chunk + 8, 4) === "Exif" ? 14 : 8);
    const little = text(tiff, 2) === "II";
    const directory = tiff + view.getUint32(tiff + 4, little);
    for (let index = 0; index < view.getUint16(directory, little); index++) {
      const entry = directory + 2 + 12 * index;
      if (view.getUint16(entry, little) !== ORIENTATION_TAG) continue;
      const orientation = view.getUint16(entry + 8, little);
      view.setUint16(entry + 8, 1, little);
      return { orientation, plain: new Blob([bytes]) };
    }
  }
  return null;
}
