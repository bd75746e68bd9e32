// The selected files, and the person to whom the server assigns each file.

const MAX_IMAGE_BYTES = 64 * 2 ** 20;
const naturalOrder = new Intl.Collator("en", { numeric: true }).compare;

const numbered = (path, copy) => path.replace(/(\.\w+)?$/, copy > 1 ? ` (${copy})$1` : "$1");

export const isZip = ({ parts }) => parts.length === 1 && /\.zip$/i.test(parts[0]);

/**
 * Adds files to a list of `{file, parts, choice}`. A duplicate is dropped, and a different file with the same path gets
 * a number. Files that were added together share one `choice`, as do all files outside a folder.
 */
export function withAdded(chosen, added) {
  const byPath = new Map(chosen.map((item) => [item.parts.join("/"), item]));
  const choice = added.some(({ parts }) => parts.length > 1) ? Symbol() : null;
  for (const { file, parts } of added) {
    for (let copy = 1; ; copy++) {
      const path = numbered(parts.join("/"), copy);
      const existing = byPath.get(path)?.file;
      if (!existing) byPath.set(path, { file, parts: path.split("/"), choice });
      if (!existing || (existing.size === file.size && existing.lastModified === file.lastModified)) break;
    }
  }
  return [...byPath.keys()].sort(naturalOrder).map((path) => byPath.get(path));
}

/** Returns 1 if all the paths are inside one top folder, and 0 otherwise. */
const sharedDepth = (items) => Number(items.every(({ parts }) => parts.length > 1 && parts[0] === items[0].parts[0]));

/**
 * Returns the pictures among `chosen`, each with its `path` and either its `person` or a `fault`. `isLoose` marks a
 * picture whose path names no person. Each choice is assigned separately, so adding a folder cannot change how an
 * earlier folder is read.
 */
export async function assignPeople(api, chosen) {
  const shown = sharedDepth(chosen);
  const choices = Map.groupBy(
    chosen.map((item) => ({ ...item, path: item.parts.slice(shown).join("/") })),
    ({ choice }) => choice,
  );
  const assignChoice = (items) => requestLayout(api, items, sharedDepth(items));
  return (await Promise.all([...choices.values()].map(assignChoice))).flat();
}

/** Names each loose picture after its own file or folder. `nameFrom` is "file" or "folder". */
export const nameFromPath = (api, pictures, nameFrom) => requestLayout(api, pictures, -2, nameFrom);

/** Asks the server which person each file belongs to, using the parts of its path from index `from` onwards. */
async function requestLayout(api, chosen, from, nameFrom) {
  const paths = chosen.map(({ parts }) => parts.slice(from).join("/"));
  const { items, flat } = await api.send("POST", "enrol/layout", { body: { paths, name_from: nameFrom } });
  return items
    .map((item, index) => ({ ...chosen[index], person: item.identity, fault: item.code && item, isLoose: flat }))
    .filter((_, index) => !items[index].ignored);
}

/** Splits pictures into `{uploads, skipped}`. An upload is `{file, filename, sentAs, person}`. */
export function uploadsOf(pictures, { onePerson }) {
  const [uploads, skipped] = [[], []];
  const copies = new Map(); // two folders may each hold a 1.jpg for the same person
  const unique = (path) => numbered(path, copies.set(path, (copies.get(path) ?? 0) + 1).get(path));
  for (const { file, parts, path, person, fault } of pictures) {
    const refusal = file.size > MAX_IMAGE_BYTES ? { code: "too_large" } : !onePerson && fault;
    if (refusal) skipped.push({ ...refusal, filename: path });
    else if (onePerson) uploads.push({ file, filename: path, sentAs: path });
    else uploads.push({ file, filename: path, sentAs: unique(`${person}/${parts.at(-1)}`), person });
  }
  return { uploads, skipped };
}
