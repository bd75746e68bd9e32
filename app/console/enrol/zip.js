// Writes an uncompressed zip, so that many people share one request and one refit of the model.

const VERSION = 20;
const UTF8_NAMES = 0x800;
const FIRST_DOS_DATE = 0x21;

const CRC_TABLE = Uint32Array.from({ length: 256 }, (_, value) => {
  for (let bit = 0; bit < 8; bit++) value = value & 1 ? 0xedb88320 ^ (value >>> 1) : value >>> 1;
  return value;
});

export function crc32(bytes) {
  let crc = -1;
  for (let index = 0; index < bytes.length; index++) crc = CRC_TABLE[(crc ^ bytes[index]) & 255] ^ (crc >>> 8);
  return ~crc;
}

const u16 = (...values) => values.flatMap((value) => [value & 255, (value >>> 8) & 255]);
const u32 = (...values) => values.flatMap((value) => u16(value, value >>> 16));

/** Builds a zip of `{filename, bytes}` members. A Blob member also needs its `crc`. The limit is 4 GB (no Zip64). */
export function zip(members) {
  const contents = [];
  const directory = [];
  let offset = 0;
  for (const { filename, bytes, crc = crc32(bytes) } of members) {
    const size = bytes.size ?? bytes.length;
    const name = new TextEncoder().encode(filename);
    const description = [
      ...u16(VERSION, UTF8_NAMES, 0, 0, FIRST_DOS_DATE),
      ...u32(crc, size, size),
      ...u16(name.length, 0),
    ];
    const header = Uint8Array.from([...u32(0x04034b50), ...description, ...name]);
    contents.push(header, bytes);
    directory.push(...u32(0x02014b50), ...u16(VERSION), ...description, ...u16(0, 0, 0), ...u32(0, offset), ...name);
    offset += header.length + size;
  }
  const end = [
    ...u32(0x06054b50),
    ...u16(0, 0, members.length, members.length),
    ...u32(directory.length, offset),
    0,
    0,
  ];
  return new File([...contents, Uint8Array.from(directory), Uint8Array.from(end)], "batch.zip");
}
