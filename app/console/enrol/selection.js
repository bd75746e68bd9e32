// The chosen files, and whose the server takes them to be.

const MAX_IMAGE_BYTES = 64 * 2 ** 20;
const naturalOrder = new Intl.Collator("en", { numeric: true }).compare;

const numbered = (path, copy) => path.replace(/(\.\w+)?$/, copy > 1 ? ` (${copy})$1` : "$1");

export const isZip = ({ parts }) => parts.length === 1 && /\.zip$/i.test(parts[0]);

/**
 * Adds to a list of `{file, parts, choice}`. A repeat is left out, and another file of the same path gets a number.
 * What was added together has one `choice`, and so have all loose files.
 */
export function withAdded(chosen, added) {
  const byPath = new Map(chosen.map((item) => [item.parts.join("/"), item]));
  const choice = added.some(({ parts }) => parts.length > 1) ? Symbol() : null;
  for (const { file, parts } of added) {
    for (let copy = 1; ; copy++) {
      const path = numbered(parts.join("/"), copy);
      const twin = byPath.get(path)?.file;
      if (!twin) byPath.set(path, { file, parts: path.split("/"), choice });
      if (!twin || (twin.size === file.size && twin.lastModified === file.lastModified)) break;
    }
  }
  return [...byPath.keys()].sort(naturalOrder).map((path) => byPath.get(path));
}

/** How many of each path's parts are the one folder that holds them all: 1 or 0. */
const sharedDepth = (items) => Number(items.every(({ parts }) => parts.length > 1 && parts[0] === items[0].parts[0]));

/**
 * The pictures among `chosen`, each with its `path` and either its `person` or a `fault`. One that `isLoose` lies with
 * others that name nobody. Each choice is laid out by itself, so that a second folder cannot unsettle the first.
 */
export async function layOut(api, chosen) {
  const shown = sharedDepth(chosen);
  const choices = Map.groupBy(
    chosen.map((item) => ({ ...item, path: item.parts.slice(shown).join("/") })),
    ({ choice }) => choice,
  );
  const layOutOne = (items) => place(api, items, sharedDepth(items));
  return (await Promise.all([...choices.values()].map(layOutOne))).flat();
}

/** Loose pictures, each named after its own "file" or "folder". */
export const nameAfter = (api, pictures, nameFrom) => place(api, pictures, -2, nameFrom);

/** Asks the server whose they are, by their paths `from` that part on. */
async function place(api, chosen, from, nameFrom) {
  const paths = chosen.map(({ parts }) => parts.slice(from).join("/"));
  const { items, flat } = await api.send("POST", "enrol/layout", { body: { paths, name_from: nameFrom } });
  return items
    .map((item, index) => ({ ...chosen[index], person: item.identity, fault: item.code && item, isLoose: flat }))
    .filter((_, index) => !items[index].ignored);
}

/** What to send, as `{uploads, skipped}`. An upload is `{file, filename, sentAs, person}`. */
export function uploadsOf(pictures, { onePerson }) {
  const [uploads, skipped] = [[], []];
  const copies = new Map(); // two folders may each hold a person's 1.jpg
  const unique = (path) => numbered(path, copies.set(path, (copies.get(path) ?? 0) + 1).get(path));
  for (const { file, parts, path, person, fault } of pictures) {
    const refusal = file.size > MAX_IMAGE_BYTES ? { code: "too_large" } : !onePerson && fault;
    if (refusal) skipped.push({ ...refusal, filename: path });
    else if (onePerson) uploads.push({ file, filename: path, sentAs: path });
    else uploads.push({ file, filename: path, sentAs: unique(`${person}/${parts.at(-1)}`), person });
  }
  return { uploads, skipped };
}
