// The API key. It lasts as long as the tab, and travels only in a header.

const ITEM = "kernelface-key";

function stored(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null; // storage is blocked, so the key lasts until a reload
  }
}

let key = stored((storage) => storage.getItem(ITEM)) ?? "";

export const hasKey = () => key !== "";

/** As bytes: a mistyped key outside Latin-1 must reach the server and be refused, and not throw here. */
export const keyHeader = () => String.fromCharCode(...new TextEncoder().encode(key));

export function setKey(value) {
  key = value;
  stored((storage) => (key ? storage.setItem(ITEM, key) : storage.removeItem(ITEM)));
}
