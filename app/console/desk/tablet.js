// What an unattended tablet needs: a screen that stays on, and a place on its home screen.

import { element } from "../dom.js";

/** The browser drops the lock whenever the page is hidden, and Safari grants one only on a touch. */
export function keepAwake(signal, onChange) {
  if (!navigator.wakeLock) return;
  let lock = null;
  async function request() {
    if (document.hidden || (lock && !lock.released)) return;
    const granted = await navigator.wakeLock.request().catch(() => null);
    await lock?.release();
    lock = granted;
    if (signal.aborted) lock?.release();
    onChange(Boolean(lock));
  }
  request();
  for (const type of ["visibilitychange", "click"]) document.addEventListener(type, request, { signal });
  signal.addEventListener("abort", () => lock?.release());
}

/** While the desk shows, the browser offers to install it, for this gallery. */
export function offerInstall({ gallery, signal }) {
  const links = [
    element("link", { rel: "manifest", href: `console/desk.webmanifest?${new URLSearchParams({ gallery })}` }),
    element("link", { rel: "apple-touch-icon", href: "console/desk/icon.png" }),
  ];
  document.head.append(...links);
  signal.addEventListener("abort", () => links.forEach((link) => link.remove()));
}
