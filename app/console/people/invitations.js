// The dialogs that invite one person, or everyone who has no picture, to enrol their own photo.

import { ask, openDialog } from "../dialogs.js";
import { element } from "../dom.js";
import { count, date } from "../format.js";
import { announce, button, download, field, note, personName, toast } from "../widgets.js";

const CONSOLE_ROOT = new URL("../../", import.meta.url);
const isLocal = (url) => /^(localhost|127\.[\d.]+|\[::1\])$/.test(new URL(url).hostname);
const LOCAL_LINK =
  "This link opens only on the server itself. For phones, start the server with a key on an address that they can " +
  "reach, and enter that address.";

/** Asks for the consent text, the address and the days, saves the first two, and then runs `create` with the days. */
async function askToInvite(api, { create, needsAddress, ...question }, explanation) {
  const path = `galleries/${api.gallery}`;
  const gallery = await api.get(path);
  const text = element("textarea", { rows: 5, maxlength: 10_000, dir: "auto" }, gallery.consent_text);
  const address = element("input", {
    type: "url",
    required: needsAddress,
    value: gallery.invitation_url || (isLocal(CONSOLE_ROOT) ? "" : CONSOLE_ROOT.href),
    placeholder: "https://join.club.example",
  });
  const days = element("input", { type: "number", required: true, min: 1, max: 90, value: 14 });
  async function action() {
    const settings = Object.entries({ consent_text: text.value, invitation_url: address.value });
    const changed = settings.filter(([name, value]) => value !== gallery[name]);
    if (changed.length) await api.send("PATCH", path, { body: Object.fromEntries(changed) });
    await create(days.value);
  }
  return ask(
    { ...question, action, signal: api.signal },
    element("p", explanation),
    field("Consent text", text, "Every member is asked to agree to this. If it is empty, a general text is shown."),
    field("Address for members", address, "Where their phones reach this server."),
    field("Days that a link works", days),
  );
}

export async function invitePerson(api, person) {
  let invitation;
  const create = async (days) => {
    invitation = await api.send("POST", `identities/${person.id}/invitation`, { query: { days } });
  };
  const withdraw = () =>
    api.delete(`identities/${person.id}/invitation`).then(
      () => announce(api, personName(person.name), " has no working link now."),
      (error) => toast(error.message),
    );
  const alternative = { verb: "End the old link", action: withdraw };
  const question = { title: ["Invite ", personName(person.name)], verb: "Make the link", create, alternative };
  const explanation = "With the link they add a photo on their own phone, or decline. It replaces any earlier link.";
  if (!(await askToInvite(api, question, explanation))) return;

  const qrCode = URL.createObjectURL(new Blob([invitation.qr_code], { type: "image/svg+xml" }));
  const link = element("input.secret", { type: "text", readonly: true, value: invitation.url });
  function copy() {
    link.select();
    // Unlike navigator.clipboard, this also works without HTTPS.
    if (document.execCommand("copy")) toast("The link is copied.");
  }
  const dialog = openDialog(
    { title: ["Invitation for ", personName(person.name)], signal: api.signal },
    isLocal(invitation.url) && note(LOCAL_LINK),
    element("img.qr-code", { src: qrCode, alt: "QR code of the link" }),
    field("Link", link, `For this person only. It works until ${date(invitation.expires_at)}, and is shown once.`),
    element(
      "div.row.end",
      button("Copy the link", copy),
      button("Done", () => dialog.close(), "primary"),
    ),
  );
  await dialog.closed;
  URL.revokeObjectURL(qrCode);
}

export async function inviteEveryone(api) {
  const { total } = await api.get("identities", { has_picture: "false", limit: 1 });
  if (!total) return announce(api, "Everyone has a picture.");
  async function create(days) {
    const sheet = await api.send("POST", "invitations", { query: { days, format: "xlsx" }, read: (blob) => blob });
    download(sheet, `invitations-${api.gallery}.xlsx`);
  }
  const explanation =
    `${count(total, "person has", "people have")} no picture. You get a sheet for your own mail merge, with a link ` +
    "for each who has not declined. Their earlier links stop working. No email is sent.";
  const title = "Invite everyone who has no picture";
  await askToInvite(api, { title, verb: "Download the sheet", create, needsAddress: true }, explanation);
}
