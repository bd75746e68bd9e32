// Enrolled names, offered while a name is typed.

import { element, fill } from "../dom.js";

const SUGGESTIONS = 8;
let listCount = 0;

/** Gives the list, which must be put on the page. */
export function suggestNames(api, input) {
  const list = element("datalist", { id: `names-${++listCount}` });
  input.setAttribute("list", list.id);
  input.addEventListener("input", async () => {
    const name = input.value;
    const { items } = await api
      .get("identities", { name: name.trim(), limit: SUGGESTIONS })
      .catch(() => ({ items: [] }));
    const names = new Set(items.map((person) => person.name));
    if (name === input.value)
      fill(
        list,
        [...names].map((value) => element("option", { value })),
      );
  });
  return list;
}
