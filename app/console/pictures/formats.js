// Image formats that browsers do not handle alike: PGM and PPM, and the EXIF orientation of a WebP.

const NUMBER = String.raw`(?:\s|#[^\r\n]*[\r\n])+(\d{1,10})`;
const HEADER = new RegExp(String.raw`^P([56])${NUMBER.repeat(3)}\s`);
const MAX_HEADER_BYTES = 4096;
const ORIENTATION_TAG = 0x0112;

/** Decodes a binary PGM or PPM, the format of the ORL faces. Returns null for any other or truncated file. */
export async function readNetpbm(file) {
  const header = HEADER.exec(new TextDecoder("latin1").decode(await file.slice(0, MAX_HEADER_BYTES).arrayBuffer()));
  if (!header) return null;
  const [kind, width, height, white] = header.slice(1).map(Number);
  const channels = kind === 5 ? 1 : 3;
  const sampleBytes = white < 256 ? 1 : 2;
  const raster = new DataView(await file.slice(header[0].length).arrayBuffer());
  if (!width || !height || !white || raster.byteLength < width * height * channels * sampleBytes) return null;

  const sample = (index) => (sampleBytes === 1 ? raster.getUint8(index) : raster.getUint16(2 * index));
  const image = new ImageData(width, height);
  image.data.fill(255);
  for (let pixel = 0; pixel < width * height; pixel++) {
    for (let colour = 0; colour < 3; colour++) {
      image.data[4 * pixel + colour] = (255 * sample(pixel * channels + (colour % channels))) / white;
    }
  }
  return image;
}

/**
 * Returns a WebP's EXIF orientation (1 to 8) and a copy without it, because only some browsers apply the orientation.
 * Returns null for any other file.
 */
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
