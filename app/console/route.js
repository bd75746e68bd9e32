// Routing. The address holds the view, the gallery and the view's state, so that Back, reloads and bookmarks work.

const holds = [];

export function linkTo(view, parameters) {
  const query = String(new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)));
  return `#${view}${query && `?${query}`}`;
}

export function currentRoute() {
  const [view, query] = location.hash.slice(1).split("?");
  return { ...Object.fromEntries(new URLSearchParams(query)), view };
}

/** Updates the address without adding a history entry. `state` holds values that do not belong in a bookmark. */
export function updateRoute(changes, state = history.state) {
  const { view, ...parameters } = { ...currentRoute(), ...changes };
  history.replaceState(state, "", linkTo(view, parameters));
}

/** Blocks navigation until the returned function is called. Meanwhile, an attempt to leave calls `onAttempt`. */
export function blockNavigation(onAttempt) {
  holds.push(onAttempt);
  return () => holds.splice(holds.indexOf(onAttempt), 1);
}

export function onRouteChange(onChange) {
  window.addEventListener("beforeunload", (event) => holds.length && event.preventDefault());
  window.addEventListener("hashchange", ({ oldURL }) => {
    if (!holds.length) return onChange();
    history.pushState(null, "", oldURL);
    holds.at(-1)();
  });
}
