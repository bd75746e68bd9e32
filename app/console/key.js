// The API key. It travels only in a header, and lasts as long as the tab unless it can only identify.

const ITEM = "kernelface-key";

function stored(use) {
  try {
    return use();
  } catch {
    return null; // storage is blocked, so the key lasts until a reload
  }
}

let key = stored(() => sessionStorage.getItem(ITEM) ?? localStorage.getItem(ITEM)) ?? "";

export const hasKey = () => key !== "";

/** As bytes: a mistyped key outside Latin-1 must reach the server and be refused, and not throw here. */
export const keyHeader = () => String.fromCharCode(...new TextEncoder().encode(key));

export function setKey(value) {
  key = value;
  stored(() => sessionStorage.setItem(ITEM, key));
}

/** So that a desk comes back by itself when its tablet restarts. */
export const keepKeyOnDevice = () => stored(() => localStorage.setItem(ITEM, key));

export function forgetKey() {
  stored(() => [sessionStorage, localStorage].forEach((it) => it.getItem(ITEM) === key && it.removeItem(ITEM)));
  key = "";
}
