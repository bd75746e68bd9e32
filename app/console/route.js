// The address holds the view, the gallery and a view's own state, so that Back, reloads and bookmarks work.

const holds = [];

export function linkTo(view, parameters) {
  const query = String(new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)));
  return `#${view}${query && `?${query}`}`;
}

export function currentRoute() {
  const [view, query] = location.hash.slice(1).split("?");
  return { ...Object.fromEntries(new URLSearchParams(query)), view };
}

/** Changes the address with no new visit. `state` is for what is no use in a bookmark. */
export function remember(changes, state = history.state) {
  const { view, ...parameters } = { ...currentRoute(), ...changes };
  history.replaceState(state, "", linkTo(view, parameters));
}

/** Until the result is called, going to another view calls `onAttempt` instead, and closing the tab asks. */
export function holdPage(onAttempt) {
  holds.push(onAttempt);
  return () => holds.splice(holds.indexOf(onAttempt), 1);
}

export function followAddress(onChange) {
  window.addEventListener("beforeunload", (event) => holds.length && event.preventDefault());
  window.addEventListener("hashchange", ({ oldURL }) => {
    if (!holds.length) return onChange();
    history.pushState(null, "", oldURL);
    holds.at(-1)();
  });
}
