// The list of dialogs, and one dialog.

import { address } from "./address.js";
import { ifAllowed } from "./api.js";
import { h } from "./dom.js";
import { messageTable, waiting } from "./messages.js";
import {
  PAGE,
  card,
  dialogLink,
  facts,
  field,
  form,
  heading,
  line,
  link,
  name,
  paged,
  pill,
  queueLink,
  quiet,
  select,
  table,
  time,
} from "./parts.js";

const FILTERS = ["service", "state", "conversation_id", "conversation_group_id"];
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
const far = (row) => [name(row.far_service), row.link && quiet(` at ${row.link}`)];

function search(query) {
  function onValues({ handle, ...filters }) {
    location.hash = handle
      ? address("dialog", { handle: handle.trim() })
      : address("dialogs", filters);
  }
  const states = Object.entries(STATES).map(([code, [label]]) => [code, `${code} · ${label}`]);
  return form(
    "search",
    onValues,
    field("Service", h("input", { name: "service", value: query.service })),
    field("State", select({ name: "state" }, [["", "Any state"], ...states], query.state)),
    field("Or a dialog's handle", h("input", { name: "handle", value: query.handle })),
    h(
      "div",
      { class: "buttons" },
      h("button", { class: "primary" }, "Find"),
      FILTERS.some((key) => query[key]) && link("dialogs", {}, "Clear"),
    ),
  );
}

export async function dialogsPage(context) {
  context.aboveError = () => card("Dialogs", null, search(context.query));
  const where = Object.fromEntries(
    Object.entries(context.query).filter(([key]) => FILTERS.includes(key)),
  );
  const { rows, pager } = await paged(context, (limit, offset) =>
    context.daemon.view("conversation_endpoints", { ...where, limit, offset }),
  );
  return () =>
    card(
      "Dialogs",
      null,
      search(context.query),
      table(
        rows,
        (row) => row.conversation_handle,
        [
          ["Handle", (row) => dialogLink(row.conversation_handle)],
          [
            "Service",
            (row) => [
              name(row.service),
              line(quiet(role(row), row.group_name && [" in ", name(row.group_name)])),
            ],
          ],
          ["Far service", far],
          ["State", state],
          ["Unread", (row) => row.unread, "number"],
          ["Last active", (row) => time(row.last_active)],
        ],
        "There are no such dialogs.",
      ),
      pager(),
    );
}

export async function dialogPage(context) {
  const {
    daemon,
    query: { handle = "" },
  } = context;
  context.aboveError = () => card("Dialogs", null, search(context.query));
  const [row] = await daemon.view("conversation_endpoints", { conversation_handle: handle });
  const unsent = await ifAllowed(
    daemon.find({ dialog: handle, places: ["held", "delayed"] }, PAGE),
    [],
  );
  const toDeliver = () =>
    card("Waiting to be delivered", null, messageTable(context, unsent, "Nothing is waiting."));
  if (!row) {
    const why = "It has ended, was a one-way post, is in another database, or is not yours to see.";
    return () => [
      heading("Dialog", handle),
      h("p", { class: "note warn" }, why),
      unsent.length > 0 && toDeliver(),
    ];
  }
  const [service] = await daemon.view("services", { name: row.service });
  const messages =
    service &&
    (await ifAllowed(daemon.get("peek", { queue: service.queue, dialog: handle }), null));
  return () => [
    heading("Dialog", handle),
    card(
      "This side",
      link("dead", { dialog: handle }, "Its dead letters"),
      facts({
        State: [state(row), line(quiet(meaning(row)[2]))],
        Service: [name(row.service), quiet(` as ${role(row)}`)],
        "Far service": far(row),
        Queue: service && queueLink(service.queue),
        Contract: name(row.contract),
        Priority: row.priority,
        Messages: `${row.send_sequence} sent, ${row.receive_sequence} arrived, ${row.unread} unread`,
        "Last active": time(row.last_active),
        Timer: time(row.dialog_timer),
        Expires: time(row.lifetime),
        Group: link(
          "dialogs",
          { conversation_group_id: row.conversation_group_id },
          name(row.group_name) ?? h("code", {}, row.conversation_group_id),
        ),
        "Both sides": link(
          "dialogs",
          { conversation_id: row.conversation_id },
          h("code", {}, row.conversation_id),
        ),
      }),
    ),
    card("Waiting to be received", null, waiting(messages)),
    toDeliver(),
  ];
}
