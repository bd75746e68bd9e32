// Files and folders dragged onto the page.

const carriesFiles = (event) => event.dataTransfer.types.includes("Files");

/** A file dropped where nothing takes it must not replace the console. */
export function ignoreStrayDrops() {
  for (const type of ["dragover", "drop"]) {
    window.addEventListener(type, (event) => carriesFiles(event) && event.preventDefault());
  }
}

export function acceptDrops(area, onDrop) {
  area.addEventListener("dragover", (event) => area.classList.toggle("dragging", carriesFiles(event)));
  area.addEventListener("dragleave", () => area.classList.remove("dragging"));
  area.addEventListener("drop", (event) => {
    area.classList.remove("dragging");
    if (carriesFiles(event)) onDrop(event.dataTransfer);
  });
}

/** Every dropped file as `{file, parts}`, where `parts` is its path. */
export async function droppedFiles(transfer) {
  // The transfer is emptied when the event ends, so it is read before the first await.
  const items = [...transfer.items].filter((item) => item.kind === "file");
  const found = items.map((item) => {
    const entry = item.webkitGetAsEntry();
    return entry?.isDirectory ? filesUnder(entry) : [withPath(item.getAsFile())];
  });
  return (await Promise.all(found)).flat();
}

export const withPath = (file) => ({ file, parts: (file.webkitRelativePath || file.name).split("/") });

async function filesUnder(entry) {
  if (entry.isFile) {
    return [{ file: await new Promise(entry.file.bind(entry)), parts: entry.fullPath.split("/").slice(1) }];
  }
  const reader = entry.createReader();
  const found = [];
  for (;;) {
    const children = await new Promise(reader.readEntries.bind(reader)); // at most 100 a call
    if (!children.length) return found.flat();
    found.push(...(await Promise.all(children.map(filesUnder))));
  }
}
