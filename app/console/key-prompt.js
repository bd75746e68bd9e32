// What shows in place of any view while the server wants a key.

import { element } from "./dom.js";
import { field, form, note, pageTitle, submitButton } from "./widgets.js";

const REFUSED =
  "The server no longer accepts the key that was in use here. It was revoked or replaced, or its gallery was deleted.";

export function keyPrompt(onKey, wasRefused, role) {
  const input = element("input", { type: "password", required: true, autocomplete: "current-password" });
  return element(
    "section.card.key-prompt",
    pageTitle("This server needs a key"),
    wasRefused && note(REFUSED),
    form(
      () => onKey(input.value.trim()),
      field("API key", input, "An identify key is kept on this device. Any other is kept until this tab closes."),
      submitButton("Continue"),
    ),
    element("p.hint", `No key? On the server, “kernelface keys create --gallery NAME --role ${role}” makes one.`),
  );
}
