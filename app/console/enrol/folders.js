// The layout "one folder per person". The rules are those of app/imaging/folders.py, which reads zips.

const CLUTTER = /^(thumbs\.db|ehthumbs\.db|desktop\.ini|icon\r|(readme|licen[cs]e)(\.\w+)?|.*\.(txt|md|aae|xmp))$/i;
const CLUTTER_FOLDERS = ["__MACOSX", "@eaDir"];
const PICTURE = /\.(jpe?g|jfif|png|p[bgnp]m|bmp|tiff?|gif|webp|avif|hei[cf])$/i;

export const isClutter = (parts) =>
  parts.some((part) => part.startsWith(".") || CLUTTER_FOLDERS.includes(part)) || CLUTTER.test(parts.at(-1));

/** Each path's person folder, after any folders that only wrap the others. Null where it would be a guess. */
export function owners(paths) {
  // A consent form or a list of members says nothing about the layout.
  const pictures = paths.filter((parts) => PICTURE.test(parts.at(-1)));
  const folderCount = (some) => new Set(some.map((parts) => parts[0])).size;
  const wrappers = [];
  let inside = (pictures.length ? pictures : paths).filter((parts) => parts.length > 1);
  while (folderCount(inside) === 1) {
    const deeper = inside.filter((parts) => parts.length > 2).map((parts) => parts.slice(1));
    // A wrapper may hold a stray picture, but pictures beside a single subfolder are one person's.
    const holdsPeople = folderCount(deeper) > 1 && 2 * deeper.length > inside.length;
    if (deeper.length < inside.length && !holdsPeople) break;
    wrappers.push(inside[0][0]);
    inside = deeper;
  }
  const root = wrappers.join("/");
  return paths.map((parts) => (parts.length > 1 && parts.slice(0, -2).join("/") === root ? parts.at(-2) : null));
}
