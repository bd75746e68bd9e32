// The address holds the view and the gallery, so that Back, reloads and bookmarks work.

const DEFAULT_GALLERY = "default";

export const linkTo = (view, gallery) =>
  `#${view}${gallery === DEFAULT_GALLERY ? "" : `?${new URLSearchParams({ gallery })}`}`;

export function currentRoute() {
  const [view, query] = location.hash.slice(1).split("?");
  return { view, gallery: new URLSearchParams(query).get("gallery") || DEFAULT_GALLERY };
}
