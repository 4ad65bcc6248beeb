// The list of dialogs, and one dialog.

import { get, ifAllowed, view } from "./api.js";
import { PAGE, address, card, dialogLink, h, link, paged, pager, pill, quiet, table, time } from "./dom.js";
import { outgoing, waiting } from "./parts.js";

const STATES = {
  SO: ["started", "", "Nothing has been sent on it yet."],
  SI: ["starting", "", "Its first message is arriving."],
  CO: ["conversing", "good", "Both sides may send."],
  DI: ["far side ended", "warn", "The far side has ended it. This side should end it too."],
  DO: ["ended here", "", "This side has ended it, and waits for the far side."],
  ER: ["error", "bad", "It has failed. This side should receive the Error, and end it."],
  CD: ["closed", "", "Both sides have ended it."],
};
const POSTED = ["posted", "", "It is a one-way post, which goes once it has been received."];

const meaning = (row) => (row.is_one_way && row.state === "DI" ? POSTED : STATES[row.state]);
const state = (row) => pill(`${row.state} · ${meaning(row)[0]}`, meaning(row)[1]);
const role = (row) => (row.is_initiator ? "initiator" : row.is_one_way ? "post" : "target");
const far = (row) => [row.far_service, row.link && quiet(` at ${row.link}`)];

function search(query) {
  function onsubmit(event) {
    event.preventDefault();
    const given = Object.fromEntries([...new FormData(event.target)].filter(([, value]) => value));
    location.hash = address(given.handle ? "dialog" : "dialogs", given);
  }
  const option = (code) =>
    h("option", { value: code, selected: code === query.state }, `${code} · ${STATES[code][0]}`);
  return h("form", { onsubmit },
    h("input", { name: "service", placeholder: "Service", "aria-label": "Service", value: query.service }),
    h("select", { name: "state", "aria-label": "State" },
      h("option", { value: "" }, "Any state"), Object.keys(STATES).map(option)),
    h("input", { name: "handle", placeholder: "Or a dialog's handle", "aria-label": "Handle" }),
    h("button", {}, "Find"));
}

export async function dialogsPage(query) {
  const rows = await view("conversation_endpoints", paged(query));
  return card([h("span", {}, "Dialogs"), search(query)],
    table(rows.slice(0, PAGE), [
      ["Handle", (row) => dialogLink(row.conversation_handle)],
      ["Service", (row) => row.service],
      ["Far service", far],
      ["Role", role],
      ["State", state],
      ["Group", (row) => row.group_name],
      ["Unread", (row) => row.unread, "number"],
      ["Last active", (row) => time(row.last_active)],
    ], "There are no such dialogs."),
    pager("dialogs", query, rows));
}

export async function dialogPage({ handle = "" }) {
  const own = { conversation_handle: handle.trim() };
  const [row] = await view("conversation_endpoints", own);
  const unsent = await ifAllowed(view("transmission_queue", { ...own, limit: PAGE }), []);
  const heading = h("h1", {}, quiet("Dialog "), handle);
  const toDeliver = card("Waiting to be delivered", outgoing(unsent));
  if (!row) {
    const why = "It has ended, was a one-way post, is in another database, or is not yours to see.";
    return [heading, h("p", { class: "note warn" }, why), unsent.length > 0 && toDeliver];
  }
  const [service] = await view("services", { name: row.service });
  const messages = service
    && await ifAllowed(get("peek", { queue: service.queue, dialog: row.conversation_handle }), null);
  const facts = {
    "State": [state(row), h("div", { class: "quiet" }, meaning(row)[2])],
    "Service": [row.service, quiet(` as ${role(row)}`)],
    "Far service": far(row),
    "Queue": service && link("queue", { name: service.queue }, service.queue),
    "Contract": row.contract,
    "Priority": row.priority,
    "Messages": `${row.send_sequence} sent, ${row.receive_sequence} arrived, ${row.unread} unread`,
    "Last active": time(row.last_active),
    "Timer": time(row.dialog_timer),
    "Expires": time(row.lifetime),
    "Group": link("dialogs", { conversation_group_id: row.conversation_group_id },
      row.group_name ?? h("code", {}, row.conversation_group_id)),
    "Both sides": link("dialogs", { conversation_id: row.conversation_id },
      h("code", {}, row.conversation_id)),
  };
  return [
    heading,
    card(null, h("dl", {}, Object.entries(facts).map(([name, value]) =>
      h("div", {}, h("dt", {}, name), h("dd", {}, value ?? "–"))))),
    card("Waiting to be received", waiting(messages)),
    toDeliver,
  ];
}
