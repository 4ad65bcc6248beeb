// Where messages get stuck: the transmission queue, and open transactions.

import { action, perform, performing } from "./actions.js";
import { connection } from "./api.js";
import { h } from "./dom.js";
import { figures } from "./figures.js";
import { messageTable } from "./messages.js";
import {
  card,
  choices,
  line,
  link,
  name,
  number,
  paged,
  pill,
  quiet,
  table,
  time,
} from "./parts.js";
import { sweep } from "./repairs.js";

const MOST_REASONS = 200;
const MOST_REMEDIES = 10;

/** Each service has a form of its own, so that no refresh can change what a button is for. */
function remedies(context, names) {
  const { targets, may_purge } = figures.rights;
  function remedy(old) {
    function onsubmit(event) {
      event.preventDefault();
      const target = event.target.elements.target.value.trim();
      perform(context, (tell) => sweep(context.database, old, target, tell));
    }
    const label = `Send what is for ${old} on to`;
    return h(
      "form",
      { class: "remedy", key: old, onsubmit },
      name(old),
      h("input", {
        name: "target",
        list: "targets",
        placeholder: "New service",
        "aria-label": label,
        required: true,
        pattern: ".*\\S.*",
      }),
      h("button", performing(), "Redirect"),
      may_purge &&
        action(context, "Purge", (tell) => sweep(context.database, old, null, tell), "danger"),
    );
  }
  return card(
    "Redirect or purge by destination",
    null,
    choices("targets", targets),
    names.slice(0, MOST_REMEDIES).map(remedy),
  );
}

export async function transmissionPage(context) {
  const {
    daemon,
    query: { to_service },
  } = context;
  const reasons =
    figures.rights.may_monitor &&
    (await daemon.view("transmission_summary", { limit: MOST_REASONS }));
  const filters = { places: ["held", "delayed"], to_service };
  const isEmpty = reasons && !reasons.length;
  const { rows, pager } = await paged(context, async (limit, offset) =>
    isEmpty ? [] : daemon.find(filters, limit, offset),
  );
  const names = [
    ...new Set([
      ...(reasons || [])
        .filter((row) => row.database === figures.rights.database)
        .map((row) => row.to_service_name),
      ...rows.map((row) => row.to_service),
    ]),
  ]
    .filter((one) => one && one === (to_service ?? one))
    .sort();
  const destination = ({ database, to_service_name: to }) =>
    to && database && link("transmission", { database, to_service: to }, name(to));
  const none = `Nothing${reasons ? "" : " that you may see"} is waiting in this database.`;
  return () => [
    reasons.length > 0 &&
      card(
        "The transmission queue, by reason",
        null,
        table(reasons, (row) => [row.database, row.to_service_name, row.link].join(), [
          ["Messages", (row) => number(row.messages), "number"],
          ["To", destination],
          ["Link", (row) => name(row.link)],
          ["Database", (row) => name(row.database)],
          ["Why they wait", (row) => row.transmission_status, "wider"],
        ]),
      ),
    names.length > 0 && figures.rights.senders.length > 0 && remedies(context, names),
    card(
      "Waiting to be delivered",
      to_service && [quiet("to ", name(to_service)), link("transmission", {}, "Show all")],
      messageTable(context, rows, none),
      pager(),
    ),
  ];
}

export async function transactionsPage(context) {
  const title = "Transactions that hold or want locks";
  const { rows, pager } = await paged(context, (limit, offset) =>
    context.daemon.view("transactions", { limit, offset }),
  );
  const rollBack = (id) => async (tell) => {
    if (!confirm(`Roll back transaction ${id}?`)) return;
    await connection(context.database).post("kill", { id });
    tell("good", `Rolled back transaction ${id}.`);
  };
  const state = (row) => [
    row.blocked_by ? pill(`blocked by ${row.blocked_by}`, "warn") : pill(row.state),
    row.waits_for && line("Waits for ", name(row.waits_for)),
    row.state === "prepared" && line(quiet("If it stays, see `brokerd resolve`.")),
  ];
  return () =>
    card(
      title,
      null,
      table(
        rows,
        (row) => row.id,
        [
          ["Id", (row) => row.id, "number"],
          [
            "User",
            (row) => [
              line(name(row.user), quiet(" in ", name(row.database))),
              line(quiet(name(row.client))),
            ],
          ],
          ["State", state],
          ["Since", (row) => time(row.locked_since)],
          ["Received", (row) => number(row.received), "number"],
          ["Sent", (row) => number(row.sent), "number"],
          [
            "Holds",
            (row) =>
              row.locks.length > 0 &&
              h(
                "div",
                { class: "long" },
                row.locks.map((lock) => line(name(lock))),
              ),
            "wide",
          ],
          figures.rights.is_admin && [
            "",
            (row) =>
              row.state !== "prepared" && action(context, "Roll back", rollBack(row.id), "danger"),
            "actions",
          ],
        ],
        figures.rights.may_monitor ? "There are none." : "You need the permission to monitor.",
      ),
      pager(),
    );
}
