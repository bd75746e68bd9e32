// The chosen files, and whose the server takes them to be.

const MAX_IMAGE_BYTES = 64 * 2 ** 20;
const naturalOrder = new Intl.Collator("en", { numeric: true }).compare;

export const isZip = ({ parts }) => parts.length === 1 && /\.zip$/i.test(parts[0]);

/** Adds to a list of `{file, parts}`. A repeat is left out, and another file of the same path gets a number. */
export function withAdded(chosen, added) {
  const byPath = new Map(chosen.map((item) => [item.parts.join("/"), item]));
  for (const { file, parts } of added) {
    for (let copy = 1; ; copy++) {
      const path = parts.join("/").replace(/(\.\w+)?$/, copy > 1 ? ` (${copy})$1` : "$1");
      const twin = byPath.get(path)?.file;
      if (!twin) byPath.set(path, { file, parts: path.split("/") });
      if (!twin || (twin.size === file.size && twin.lastModified === file.lastModified)) break;
    }
  }
  return [...byPath.keys()].sort(naturalOrder).map((path) => byPath.get(path));
}

/**
 * `{pictures, folder, flat}`. A picture is a chosen item with its `path` and either its `person` or a `fault`.
 * `folder` is the name of the one folder that holds them all, if there is one; `flat` says that they name nobody.
 */
export async function layOut(api, chosen, nameFrom) {
  const top = chosen[0].parts[0];
  const folder = chosen.every(({ parts }) => parts.length > 1 && parts[0] === top) ? top : null;
  const paths = chosen.map(({ parts }) => parts.slice(folder ? 1 : 0).join("/"));
  const { items, flat } = await api.send("POST", "enrol/layout", { body: { paths, name_from: nameFrom } });
  const pictures = items
    .map((item, index) => ({ ...chosen[index], path: paths[index], person: item.identity, fault: item.code && item }))
    .filter((_, index) => !items[index].ignored);
  return { pictures, folder, flat };
}

/** What to send, as `{uploads, skipped}`. An upload is `{file, filename, sentAs, person}`. */
export function uploadsOf(pictures, { onePerson }) {
  const [uploads, skipped] = [[], []];
  for (const { file, parts, path, person, fault } of pictures) {
    const refusal = file.size > MAX_IMAGE_BYTES ? { code: "too_large" } : !onePerson && fault;
    if (refusal) skipped.push({ ...refusal, filename: path });
    else if (onePerson) uploads.push({ file, filename: path, sentAs: path });
    else uploads.push({ file, filename: path, sentAs: `${person}/${parts.at(-1)}`, person });
  }
  return { uploads, skipped };
}
