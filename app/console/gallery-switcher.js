// Choose a gallery, or name a new one.

import { openDialog } from "./dialogs.js";
import { element, fill } from "./dom.js";
import { census } from "./format.js";
import { linkTo } from "./route.js";
import { field, form, showError, submitButton } from "./widgets.js";
import { GALLERY_NAME_RULE } from "./words.js";

export function openGallerySwitcher({ api, canManage }, view) {
  const list = element("div.choices");
  const name = element("input", {
    type: "text",
    required: true,
    pattern: "[A-Za-z0-9][A-Za-z0-9._\\-]{0,63}",
    title: GALLERY_NAME_RULE,
    autocapitalize: "off",
    spellcheck: "false",
  });
  const hint = canManage
    ? `${GALLERY_NAME_RULE} The first enrolment creates it.`
    : "This key cannot list the galleries.";
  const dialog = openDialog(
    { title: "Galleries", signal: api.signal },
    list,
    form(
      () => {
        dialog.close();
        location.hash = linkTo(view, { gallery: name.value });
      },
      field(canManage ? "New gallery" : "Gallery name", name, hint),
      element("div.row.end", submitButton("Open")),
    ),
  );

  const choice = (gallery) =>
    element(
      "a.choice",
      {
        href: linkTo(view, { gallery: gallery.name }),
        "aria-current": String(gallery.name === api.gallery),
        onclick: dialog.close,
      },
      element("strong", gallery.name),
      element("span.hint", census(gallery)),
    );
  if (!canManage) return name.focus();
  api.get("galleries").then(
    ({ items }) => fill(list, items.map(choice)),
    (error) => showError(list, error),
  );
}
