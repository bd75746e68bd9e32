// The layout "one folder per person". The rules are those of app/imaging/folders.py, which reads zips.

const CLUTTER = /^(thumbs\.db|ehthumbs\.db|desktop\.ini|icon\r|(readme|licen[cs]e)(\.\w+)?|.*\.(txt|md|aae|xmp))$/i;
const CLUTTER_FOLDERS = ["__MACOSX", "@eaDir"];

export const isClutter = (parts) =>
  parts.some((part) => part.startsWith(".") || CLUTTER_FOLDERS.includes(part)) || CLUTTER.test(parts.at(-1));

/** Each path's person folder, after any folders that only wrap the others. Null where it would be a guess. */
export function owners(paths) {
  let depth = 0;
  let inside = paths.filter((parts) => parts.length > 1);
  while (new Set(inside.map((parts) => parts[depth])).size === 1) {
    const deeper = inside.filter((parts) => parts.length > depth + 2);
    if (2 * deeper.length <= inside.length) break;
    depth++;
    inside = deeper;
  }
  return paths.map((parts) => (parts.length === depth + 2 ? parts[depth] : null));
}
