// Where a gallery's check-ins are posted, and whether they arrive.

import { ask } from "../dialogs.js";
import { element } from "../dom.js";
import { clock, count } from "../format.js";
import { button, card, field, form, note, submitButton } from "../widgets.js";
import { changeSetting } from "./save.js";

export async function webhookCard(context) {
  const { api, gallery, role } = context;
  const { webhook } = gallery;
  const about = webhook ? standing(webhook) : element("p.muted", "Posts each check-in to your membership system.");
  if (role !== "main") return card("Webhook", about, element("p.muted", "Only the server's main key sets it."));
  return card("Webhook", about, addressForm(context, webhook && (await api.get(`galleries/${gallery.name}/webhook`))));
}

/** For any page on which staff should learn that check-ins are not getting through. */
export const webhookTrouble = (webhook) =>
  webhook?.state === "failing" &&
  note(
    element(
      "p",
      `${count(webhook.undelivered, "check-in")} could not be posted to ${webhook.host} yet. ${webhook.last_error} `,
      webhook.next_attempt_at ? `The next try is at ${clock(webhook.next_attempt_at)}.` : "It is being tried again.",
    ),
  );

function standing(webhook) {
  if (webhook.state === "log_off") return note("Nothing is posted while the check-in log is off.");
  const waiting = webhook.undelivered ? `${count(webhook.undelivered, "check-in")} on the way.` : "None is waiting.";
  return webhookTrouble(webhook) || element("p.muted", `Each check-in is posted to ${webhook.host}. ${waiting}`);
}

function addressForm(context, current) {
  const { api, gallery } = context;
  const path = `galleries/${gallery.name}/webhook`;
  const url = element("input", { type: "url", required: true, value: current?.url, autocomplete: "off" });
  // Under "off", a password manager would fill in the API key.
  const secret = element("input.secret", { type: "password", value: current?.secret, autocomplete: "new-password" });
  secret.addEventListener("focus", () => (secret.type = "text"));

  async function isAsShown({ webhook }) {
    const now = webhook && (await api.get(path));
    return now?.url === current?.url && now?.secret === current?.secret;
  }

  function save() {
    const put = (query) => api.send("PUT", path, { query, body: { url: url.value, secret: secret.value || null } });
    return changeSetting(context, isAsShown, put, "New check-ins are posted to the webhook.");
  }

  function remove() {
    const erase = (query) => api.delete(path, query);
    const action = () => changeSetting(context, isAsShown, erase, "The webhook is removed.");
    const warning = element("p", "Nothing more is posted, not even what is still waiting. The log stays as it is.");
    ask({ title: "Remove the webhook?", verb: "Remove", destructive: true, signal: api.signal, action }, warning);
  }

  const hint = current ? "Your system checks each message with it. Click to see it." : "Leave it empty to get one.";
  return form(
    save,
    field("Address", url),
    field("Signing secret", secret, hint),
    element(
      "div.row",
      submitButton(gallery.webhook?.state === "failing" ? "Save and try now" : "Save webhook", "plain"),
      current && button("Remove webhook", remove, "quiet.danger"),
    ),
  );
}
