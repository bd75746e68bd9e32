// The webhook's card: its address, its secret and the state of its deliveries.

import { pause } from "../api.js";
import { ask } from "../dialogs.js";
import { element, update } from "../dom.js";
import { clock, count } from "../format.js";
import { button, card, checkbox, field, form, note, submitButton } from "../widgets.js";
import { changeSetting } from "./forms.js";

const TRY_POLL_MILLISECONDS = 300;
const TRY_MILLISECONDS = 20_000; // the server gives a receiver 15 s to answer

export async function webhookCard(context) {
  const { api, gallery, role } = context;
  const { webhook } = gallery;
  const about = element("div", { role: "status" }, deliveryStatus(webhook));
  context.onGalleryUpdate((current) => update(about, deliveryStatus(current.webhook)));
  if (role !== "main") return card("Webhook", about, element("p.muted", "Only the server's main key sets it."));
  return card("Webhook", about, addressForm(context, webhook && (await api.get(`galleries/${gallery.name}/webhook`))));
}

/** Returns a warning if the webhook is failing, for Settings and Check-ins. */
export const webhookWarning = (webhook) =>
  webhook?.state === "failing" &&
  note(
    element(
      "p",
      `${count(webhook.undelivered, "check-in")} could not be posted to ${webhook.host} yet. ${webhook.last_error} `,
      nextTry(webhook),
    ),
  );

function nextTry({ disabled, next_attempt_at: time }) {
  if (disabled) return "Nothing more is tried until the webhook is saved again under Settings.";
  return time ? `The next try is at ${clock(time)}.` : "It is being tried again.";
}

function deliveryStatus(webhook) {
  if (!webhook) return element("p.muted", "Posts each check-in to your membership system.");
  if (webhook.state === "log_off") return note("Nothing is posted while the check-in log is off.");
  const waiting = webhook.undelivered ? `${count(webhook.undelivered, "check-in")} on the way.` : "None is waiting.";
  return webhookWarning(webhook) || element("p.muted", `Each check-in is posted to ${webhook.host}. ${waiting}`);
}

/** Saving a webhook makes the server retry what is waiting. Resolves to a message that gives the result. */
async function resultOfTry(api, waitingBefore) {
  for (const start = performance.now(); performance.now() - start < TRY_MILLISECONDS;) {
    const { webhook } = await api.get(`galleries/${api.gallery}`);
    if (!webhook) break;
    if (webhook.last_error) return `The webhook is saved, but the try failed. ${webhook.last_error}`;
    if (webhook.undelivered < waitingBefore) return `The webhook is saved, and ${webhook.host} accepted what was sent.`;
    await pause(TRY_POLL_MILLISECONDS);
  }
  return "The webhook is saved. The receiver has not answered yet.";
}

function addressForm(context, current) {
  const { api, gallery } = context;
  const path = `galleries/${gallery.name}/webhook`;
  const url = element("input", { type: "url", required: true, value: current?.url, autocomplete: "off" });
  // With autocomplete="off", a password manager would fill in the API key.
  const secret = element("input.secret", { type: "password", value: current?.secret, autocomplete: "new-password" });
  secret.addEventListener("focus", () => (secret.type = "text"));
  const removals = checkbox({ checked: current?.removals });

  const saveLabel = ({ webhook }) => (webhook?.last_error ? "Save and try now" : "Save webhook");
  const saveButton = submitButton(saveLabel(gallery), "plain");
  context.onGalleryUpdate((latest) => update(saveButton, saveLabel(latest)));
  let waiting;

  async function isUnchanged({ webhook }) {
    waiting = webhook?.undelivered;
    const now = webhook && (await api.get(path));
    return ["url", "secret", "removals"].every((name) => now?.[name] === current?.[name]);
  }

  const save = () =>
    changeSetting(context, isUnchanged, async (query) => {
      const body = { url: url.value, secret: secret.value || null, removals: removals.checked };
      await api.send("PUT", path, { query, body });
      return waiting ? resultOfTry(api, waiting) : "The webhook is saved. It will be tried with the next check-in.";
    });

  function remove() {
    const erase = (query) => api.delete(path, query).then(() => "The webhook is removed.");
    const action = () => changeSetting(context, isUnchanged, erase);
    const warning = element("p", "Nothing more is posted, not even what is still waiting. The log stays as it is.");
    ask({ title: "Remove the webhook?", verb: "Remove", destructive: true, signal: api.signal, action }, warning);
  }

  const hint = current ? "Your system checks each message with it. Click to see it." : "Leave it empty to get one.";
  return form(
    save,
    field("Address", url),
    field("Signing secret", secret, hint),
    field("Post removed check-ins too", removals, "Your system must understand the event checkin.removed."),
    element("div.row", saveButton, current && button("Remove webhook", remove, "quiet.danger")),
  );
}
