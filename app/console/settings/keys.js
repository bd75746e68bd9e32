// The card that lists, creates and revokes this gallery's keys.

import { hasKey, setKey } from "../auth.js";
import { ask, openDialog } from "../dialogs.js";
import { element, fill, update } from "../dom.js";
import { date } from "../format.js";
import { linkTo } from "../route.js";
import {
  alertLine,
  button,
  card,
  choices,
  field,
  note,
  option,
  personName,
  recoverFocus,
  showError,
} from "../widgets.js";

const ROLES = {
  identify: ["Identify", "For a desk. It learns only the name of the face that it sends."],
  manage: ["Manage", "Enrols, edits and deletes people, and reads the check-ins."],
  checkins: ["Check-ins", "For a membership system. It can only read the check-in log."],
  metrics: ["Metrics", "For Prometheus. It can only read the whole server's metrics."],
};
const FIRST_KEY =
  "From the first key on, the server answers nobody who has none. This tab goes on with a Manage key. More keys " +
  "then come from “kernelface keys create”, or from here once the server has KERNELFACE_API_KEY.";

export async function keysCard({ api, gallery, reload, onGalleryUpdate }) {
  const list = element("div.stack");
  const alert = alertLine();
  const create = button("New key", async () => {
    const made = await createKey(api);
    if (!made) return;
    if (hasKey() && gallery) return refreshAfterChange();
    if (!hasKey() && made.role === "manage") setKey(made.key);
    reload(); // the key has created the gallery, or ended keyless access
  });

  const row = (key) =>
    element(
      "li.media",
      { "data-id": key.id },
      element(
        "div",
        element("strong", personName(key.label || "Unnamed")),
        element("p.hint", `${ROLES[key.role][0]} · made ${date(key.created_at)}`),
      ),
      Object.assign(
        button("Revoke", async () => (await revoke(api, key)) && refreshAfterChange(), "quiet.danger.small.last"),
        {
          ariaLabel: `Revoke ${key.label || "unnamed key"}`,
        },
      ),
    );

  async function refresh() {
    try {
      const { items } = await api.get("keys");
      update(list, items.length > 0 && element("ul.notes", { "aria-label": "Keys" }, items.map(row)));
      fill(alert);
    } catch (error) {
      showError(alert, error);
    }
  }

  const refreshAfterChange = () => refresh().then(() => recoverFocus(create));

  await refresh();
  onGalleryUpdate(refresh);
  return card(
    "Keys",
    element("p.muted", "Each opens this gallery alone. Give every tablet its own, so that a lost one can be revoked."),
    !hasKey() &&
      note(
        "This server has no main key, so it answers only on its own computer. Set KERNELFACE_API_KEY to let tablets in.",
      ),
    list,
    alert,
    element("div.row", create),
  );
}

async function createKey(api) {
  const label = element("input", { type: "text", required: true, maxlength: 100, autocomplete: "off" });
  const roles = choices(
    "What it may do",
    Object.entries(ROLES).map(([value, [name, about]]) =>
      option(
        { name: "role", value, checked: value === (hasKey() ? "identify" : "manage") },
        element("div", element("strong", name), element("p.hint", about)),
      ),
    ),
  );
  let made;
  const action = async () => {
    const body = { gallery: api.gallery, role: roles.querySelector(":checked").value, label: label.value };
    made = await api.send("POST", "keys", { body });
  };
  const question = { title: "New key", verb: "Create", signal: api.signal, action };
  const warning = !hasKey() && note(FIRST_KEY);
  if (await ask(question, warning, field("Label", label, "Where it will be used."), roles)) await showKey(api, made);
  return made;
}

function showKey(api, { key, role }) {
  const text = element("input.secret", { type: "text", value: key, readonly: true });
  const copy = button("Copy", async () => {
    text.select();
    // The clipboard API needs HTTPS. Without it, the text stays selected for the user to copy.
    await navigator.clipboard?.writeText(key).then(
      () => fill(copy, "Copied"),
      () => {},
    );
  });
  const address = new URL(linkTo("desk", {}), location.href).href;
  const dialog = openDialog(
    { title: "Copy the key now", signal: api.signal },
    field("Key", text, "The server keeps only its hash, so it cannot be shown again."),
    role === "identify" && element("p", "On the tablet, open ", element("strong", address), " and enter it."),
    element(
      "div.row.end",
      copy,
      button("Done", () => dialog.close(), "primary"),
    ),
  );
  text.focus();
  text.select();
  return dialog.closed;
}

const revoke = (api, key) =>
  ask(
    {
      title: "Revoke this key?",
      verb: "Revoke",
      destructive: true,
      signal: api.signal,
      action: () => api.delete(`keys/${key.id}`),
    },
    element("p", "Whatever uses ", element("strong", personName(key.label || "it")), " stops working at once."),
  );
