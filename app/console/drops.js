// Drag and drop of files and folders. A drop anywhere goes to the top dialog or, if none is open, to the view.

import { toast } from "./widgets.js";

const receivers = new WeakMap();
const carriesFiles = (event) => event.dataTransfer.types.includes("Files");

/** Registers a dialog, or a child of the view, for drops. `onFiles` gets `{file, parts}` items; `parts` is the path. */
export function acceptDrops(area, onFiles) {
  receivers.set(area, onFiles);
}

export function watchDrops(view) {
  const topDialog = () => [...document.querySelectorAll("dialog[open]")].at(-1);
  const receiver = () => (topDialog() ? [topDialog()] : [...view.children]).find((area) => receivers.has(area));
  const highlight = (on) => receiver()?.classList.toggle("dragging", on);
  window.addEventListener("dragover", (event) => {
    if (!carriesFiles(event)) return;
    event.preventDefault();
    highlight(true);
  });
  window.addEventListener("dragleave", () => highlight(false));
  window.addEventListener("drop", (event) => {
    if (!carriesFiles(event)) return;
    event.preventDefault(); // otherwise the browser navigates to the file
    highlight(false);
    const onFiles = receivers.get(receiver());
    if (!onFiles) return toast("Files cannot be dropped here. Drop them on Identify or People.");
    droppedFiles(event.dataTransfer).then(
      (files) => (files.length ? onFiles(files) : toast("That folder is empty.")),
      () => toast("The browser could not read what was dropped."),
    );
  });
}

async function droppedFiles(transfer) {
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
    const children = await new Promise(reader.readEntries.bind(reader)); // returns at most 100 entries per call
    if (!children.length) return found.flat();
    found.push(...(await Promise.all(children.map(filesUnder))));
  }
}
