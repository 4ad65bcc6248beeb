// What several pages share: tables of messages, and the buttons that repair messages.

import { post } from "./api.js";
import { body, dialogLink, h, notify, pill, quiet, table, time } from "./dom.js";

const SYSTEM_TYPES = "http://schemas.microsoft.com/SQL/ServiceBroker/";

export const type = (name) =>
  name.startsWith(SYSTEM_TYPES) ? pill(name.slice(SYSTEM_TYPES.length)) : name;

export const journey = (row) =>
  h("span", { class: "journey" }, row.from_service_name, quiet(" → "), row.to_service_name);

/** With a `question`, it asks first. */
export function action(label, name, id, done, question) {
  async function onclick({ target }) {
    if (question && !confirm(question)) return;
    target.disabled = true;
    try {
      await post(name, { id });
      notify(done, "good");
    } catch (error) {
      notify(error.message, "bad");
    }
    dispatchEvent(new Event("changed"));
  }
  return h("button", { onclick, class: question && "danger" }, label);
}

export const repairs = ({ id }) => [
  action("Retry", "retry", id, `Retried ${id}.`),
  action("Discard", "discard", id, `Discarded ${id}.`, `Delete message ${id} for good?`),
];

export const content = (text, headers) => [
  body(text),
  Object.keys(headers ?? {}).length > 0 && h("pre", { class: "quiet" }, JSON.stringify(headers)),
];

/** `messages` is null if the user may not see them. */
export const waiting = (messages) => table(messages ?? [], [
  ["Id", (m) => m.id, "number"],
  ["Dialog", (m) => dialogLink(m.dialog)],
  ["From", (m) => [m.from_service, m.link && quiet(` at ${m.link}`)]],
  ["Type", (m) => [type(m.type), m.status !== "ready" && pill(m.status)]],
  ["Arrived", (m) => time(m.enqueued_at)],
  ["Attempt", (m) => (m.attempts > 1 ? pill(m.attempts, "warn") : 1), "number"],
  ["Body", (m) => content(m.body, m.headers), "wide"],
], messages ? "No messages are waiting." : "You need the permission to receive on this queue.");

export const outgoing = (rows) => table(rows, [
  ["Dialog", (m) => dialogLink(m.conversation_handle)],
  ["Services", journey],
  ["Type", (m) => type(m.message_type_name)],
  ["Sent", (m) => time(m.enqueue_time)],
  ["Body", (m) => body(m.message_body), "wide"],
  ["Why it waits", (m) => m.transmission_status, "wide"],
], "Nothing is waiting to be delivered.");
