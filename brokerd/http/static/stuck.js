// Where messages get stuck: the transmission queue, dead letters and open transactions.

import { ifAllowed, view } from "./api.js";
import { PAGE, card, h, link, number, paged, pager, pill, quiet, table, time } from "./dom.js";
import { action, content, journey, outgoing, repairs, type } from "./parts.js";

export async function transmissionPage(query) {
  const reasons = await ifAllowed(view("transmission_summary"), null);
  const rows = await ifAllowed(view("transmission_queue", paged(query)), []);
  const destination = ({ database, to_service_name }) => to_service_name && database
    && link("transmission", { database, to_service_name }, to_service_name);
  const title = query.to_service_name ? `Messages to ${query.to_service_name}` : "Messages";
  return [
    card("The transmission queue, by reason", table(reasons ?? [], [
      ["Messages", (row) => number(row.messages), "number"],
      ["To", destination],
      ["Link", (row) => row.link],
      ["Database", (row) => row.database],
      ["Why they wait", (row) => row.transmission_status, "wide"],
    ], reasons ? "Nothing is waiting." : "You need the permission to monitor.")),
    rows.length > 0 && card(title, outgoing(rows.slice(0, PAGE)), pager("transmission", query, rows)),
  ];
}

export async function deadPage(query) {
  const rows = await view("dead_letters", paged(query));
  return card("Dead letters",
    table(rows.slice(0, PAGE), [
      ["Id", (row) => row.id, "number"],
      ["Services", journey],
      ["Type", (row) => type(row.message_type_name)],
      ["Since", (row) => time(row.dead_time)],
      ["Body", (row) => content(row.message_body, row.headers), "wide"],
      ["Reason", (row) => h("div", { class: "long" }, row.reason ?? quiet("hidden")), "wide"],
      ["", repairs, "actions"],
    ], "There are no dead letters."),
    pager("dead", query, rows));
}

export async function transactionsPage(query) {
  const rows = await view("transactions", paged(query));
  const end = ({ id, state }) => state !== "prepared" && action(
    "Roll back", "kill", id, `Rolled back transaction ${id}.`, `Roll back transaction ${id}?`);
  return card("Transactions that hold or want locks",
    table(rows.slice(0, PAGE), [
      ["Id", (row) => row.id, "number"],
      ["User", (row) => [row.user, row.client && quiet(` from ${row.client}`)]],
      ["Database", (row) => row.database],
      ["State", (row) => (row.blocked_by ? pill(`blocked by ${row.blocked_by}`, "warn") : pill(row.state))],
      ["Since", (row) => time(row.locked_since)],
      ["Received", (row) => number(row.received), "number"],
      ["Sent", (row) => number(row.sent), "number"],
      ["Locks", (row) => h("div", { class: "long" }, row.locks.map((lock) => h("div", {}, lock))), "wide"],
      ["", end, "actions"],
    ], "There are none that you may see."),
    pager("transactions", query, rows));
}
