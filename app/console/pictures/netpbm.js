// Binary PGM and PPM, which no browser draws. The ORL faces come as PGM.

const NUMBER = String.raw`(?:\s|#[^\r\n]*[\r\n])+(\d{1,10})`;
const HEADER = new RegExp(String.raw`^P([56])${NUMBER.repeat(3)}\s`);
const MAX_HEADER_BYTES = 4096;

/** The file's pixels, or null if it is not a whole PGM or PPM. */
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
