// What shows in place of any view while the server wants a key.

import { element } from "./dom.js";
import { field, form, pageTitle, submitButton } from "./widgets.js";

export function keyPrompt(onKey) {
  const input = element("input", { type: "password", required: true, autocomplete: "current-password" });
  return element(
    "section.card.key-prompt",
    pageTitle("This server needs a key"),
    form(
      () => onKey(input.value.trim()),
      field("API key", input, "An identify key is kept on this device. Any other is kept until this tab closes."),
      submitButton("Continue"),
    ),
    element("p.hint", "No key? On the server, “kernelface keys create --gallery NAME --role manage” makes one."),
  );
}
