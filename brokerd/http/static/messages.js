// Messages: lists of them, the search, dead letters and failing messages, and one message.

import { address } from "./address.js";
import { h } from "./dom.js";
import { figures } from "./figures.js";
import {
  card,
  choices,
  counted,
  dialogLink,
  empty,
  facts,
  field,
  form,
  heading,
  line,
  link,
  name,
  number,
  paged,
  pill,
  queueLink,
  quiet,
  select,
  span,
  table,
  time,
} from "./parts.js";
import { repairButtons } from "./repairs.js";

const SYSTEM_TYPES = "http://schemas.microsoft.com/SQL/ServiceBroker/";
const TONES = { queued: "", delayed: "", held: "warn", failing: "warn", dead: "bad" };
const SINCE = [
  ["", "Any time"],
  ["900", "15 minutes"],
  ["3600", "An hour"],
  ["86400", "A day"],
  ["604800", "A week"],
];
const TEXT_FILTERS = {
  text: "Text in the body",
  queue: "Queue",
  type: "Type",
  group: "Group",
  reason: "Reason",
};
const NARROWINGS = { cause: "Cause", to_service: "For", dialog: "Dialog" };
const OLD_COUNT = 5; // seconds

export const type = (text) =>
  text.startsWith(SYSTEM_TYPES) ? pill(text.slice(SYSTEM_TYPES.length)) : name(text);
export const body = (text) =>
  text ? h("pre", {}, text) : quiet(text === null ? "hidden" : "empty");
export const headers = (given) =>
  Object.keys(given ?? {}).length > 0 && h("pre", { class: "quiet" }, JSON.stringify(given));

/** The daemon hides the body of a message that the user may not receive, and so may not repair. */
const isRepairable = (row) => ["failing", "dead"].includes(row.place) && row.body !== null;
const place = (row) => pill(row.is_parked ? "parked" : row.place, TONES[row.place]);
const journey = (row) => [
  name(row.from_service),
  quiet(" → "),
  name(row.to_service),
  row.link && quiet(` over ${row.link}`),
];

function why(row) {
  const whole = row.reason ?? row.last_failure;
  if (row.body === null) return quiet("hidden");
  if (!whole || whole === row.exception || !["failing", "dead"].includes(row.place)) return whole;
  return h("details", {}, h("summary", {}, row.exception), h("pre", {}, whole));
}

/** With `chosen`, a set of ids, rows can be selected. */
export function messageTable(context, rows, ifEmpty, chosen) {
  const own = rows.filter(isRepairable);
  const box = (label, some) =>
    h("input", {
      type: "checkbox",
      "aria-label": label,
      checked: some.every((row) => chosen.has(row.id)),
      onchange: ({ target }) => {
        for (const { id } of some) chosen[target.checked ? "add" : "delete"](id);
        context.redraw();
      },
    });
  return table(
    rows,
    (row) => row.id,
    [
      chosen &&
        own.length > 0 && [
          box("Select the page", own),
          (row) => isRepairable(row) && box(`Select ${row.id}`, [row]),
          "pick",
        ],
      [
        "Id",
        (row) => [
          link("message", { id: row.id }, row.id),
          " ",
          place(row),
          line(time(row.dead_at ?? row.enqueued_at)),
        ],
        "tight",
      ],
      [
        "Message",
        (row) => [
          line(journey(row)),
          line(quiet(type(row.type), row.group_name && [" in ", name(row.group_name)])),
        ],
      ],
      ["Body", (row) => [body(row.body), headers(row.headers)], "wide"],
      rows.some((row) => row.place !== "queued") && [
        "Why",
        (row) => [
          why(row),
          row.place === "failing" &&
            line(
              quiet(
                counted(row.attempts, "failure"),
                row.due_at && [", next try ", time(row.due_at)],
              ),
            ),
        ],
        "wide",
      ],
      own.length > 0 && [
        "",
        (row) => isRepairable(row) && repairButtons(context, { ids: [row.id] }),
        "actions",
      ],
    ],
    ifEmpty,
  );
}

function filtersOf(query, places) {
  const filters = { places: query.place in TONES && !places ? [query.place] : places };
  for (const key of [...Object.keys(TEXT_FILTERS), ...Object.keys(NARROWINGS)])
    filters[key] = query[key] || undefined;
  if (query.header) {
    const [header, ...value] = query.header.split("=");
    filters.headers = { [header.trim()]: value.join("=") };
  }
  return { ...filters, since: Number(query.since) || undefined };
}

function searchForm({ page, query }, withPlace) {
  const narrowed = Object.keys(NARROWINGS).filter((key) => query[key]);
  const input = (key, more) => h("input", { name: key, value: query[key], ...more });
  return form(
    "search",
    (values) => {
      location.hash = address(page, values);
    },
    Object.entries(TEXT_FILTERS).map(([key, label]) =>
      field(label, input(key, { list: key === "queue" && "queues" })),
    ),
    field("Header", input("header", { placeholder: "name=value", pattern: ".+=.*" })),
    field("Since", select({ name: "since" }, SINCE, query.since)),
    withPlace &&
      field(
        "Place",
        select(
          { name: "place" },
          [["", "Anywhere"], ...Object.keys(TONES).map((one) => [one, one])],
          query.place,
        ),
      ),
    narrowed.map((key) => input(key, { type: "hidden" })),
    choices(
      "queues",
      figures.queues.map((queue) => queue.name),
    ),
    h(
      "div",
      { class: "buttons" },
      h("button", { class: "primary" }, "Search"),
      narrowed.map((key) => pill(`${NARROWINGS[key]}: ${query[key]}`)),
      isFiltered(query) && link(page, {}, "Clear"),
    ),
  );
}

const isFiltered = (query) => inWords(query).length > 0;

function inWords(query) {
  const labels = {
    ...TEXT_FILTERS,
    ...NARROWINGS,
    header: "Header",
    since: "Seconds back",
    place: "Place",
  };
  return Object.keys(labels)
    .filter((key) => query[key])
    .map((key) => `${labels[key]}: ${query[key]}`);
}

function noMatch({ text, reason, header, cause }) {
  const { may_monitor, may_purge } = figures.rights;
  const isBlind = (text || reason || header || cause) && may_monitor && !may_purge;
  return `No message matches.${isBlind ? " Only those that you may receive were searched by their content." : ""}`;
}

/** Keeps only those that are on the page, so that nothing unseen is acted on. */
function selection(context, rows) {
  const chosen = (context.memory.chosen ??= new Set());
  for (const id of chosen)
    if (!rows.some((row) => row.id === id && isRepairable(row))) chosen.delete(id);
  return chosen;
}

const selectionButtons = (context, chosen) =>
  chosen.size > 0 && repairButtons(context, { ids: [...chosen] }, `${chosen.size} selected`);

export async function findPage(context) {
  const filters = filtersOf(context.query);
  context.aboveError = () => card("Find a message", null, searchForm(context, true));
  const { rows, pager } = await paged(context, (limit, offset) =>
    context.daemon.find(filters, limit, offset),
  );
  const chosen = selection(context, rows);
  return () => [
    context.aboveError(),
    card(
      "Messages",
      selectionButtons(context, chosen),
      messageTable(context, rows, noMatch(context.query), chosen),
      pager(),
    ),
  ];
}

function causeTable(context, filters, { causes, kinds }) {
  const own = (row) => ({ cause: row.cause, to_service: row.to_service });
  return [
    table(causes, (row) => `${row.cause} ${row.to_service}`, [
      [
        "Messages",
        (row) =>
          link(context.page, { ...context.query, offset: 0, ...own(row) }, number(row.messages)),
        "number",
      ],
      [
        "Cause",
        (row) =>
          row.cause
            ? [row.exception, " ", link("message", { id: row.example }, "Details")]
            : quiet("hidden"),
        "wider",
      ],
      ["For", (row) => name(row.to_service)],
      ["Latest", (row) => time(row.last)],
      [
        "",
        (row) =>
          row.cause &&
          repairButtons(context, { ...filters, ...own(row) }, "these", [
            `Like: ${row.exception}`,
            ...inWords({ ...context.query, to_service: row.to_service, cause: "" }),
          ]),
        "actions",
      ],
    ]),
    kinds > causes.length &&
      empty(`And ${counted(kinds - causes.length, "rarer cause")}. Search to narrow them down.`),
  ];
}

const troublePage = (where, title, noun) => async (context) => {
  const filters = filtersOf(context.query, [where]);
  context.aboveError = () => card(title, null, searchForm(context, false));
  const counts = await context.costly("causes", () => context.daemon.post("causes", { filters }));
  const { total, own } = counts.value;
  const { rows, pager } = await paged(
    context,
    (limit, offset) => context.daemon.find(filters, limit, offset),
    total,
  );
  const chosen = selection(context, rows);
  const none = isFiltered(context.query)
    ? noMatch(context.query)
    : `There are no ${noun}s${figures.rights.may_monitor ? "" : " that you may see"}.`;
  return () => {
    const age = (Date.now() - counts.at) / 1000;
    const counting = quiet(counted(total, noun), age > OLD_COUNT && `, counted ${span(age)} ago`);
    return [
      card(
        title,
        [
          counting,
          own > 0 && repairButtons(context, filters, `all ${number(own)}`, inWords(context.query)),
        ],
        searchForm(context, false),
      ),
      total > 0 && card("By cause", null, causeTable(context, filters, counts.value)),
      card(
        "Messages",
        selectionButtons(context, chosen),
        messageTable(context, rows, none, chosen),
        pager(),
      ),
    ];
  };
};

export const deadPage = troublePage("dead", "Dead letters", "dead letter");
export const failingPage = troublePage("failing", "Failing messages", "failing message");

export async function messagePage(context) {
  const id = Number(context.query.id) || 0;
  const [row] = await context.daemon.post("find", {
    filters: { ids: [id] },
    limit: 1,
    offset: 0,
    is_whole: true,
  });
  const gone =
    "It has been received, retried or discarded, has moved on under a new id, or is not yours to see.";
  if (!row) return () => [heading("Message", id), h("p", { class: "note warn" }, gone)];
  const [failure, whole] = [
    row.reason ?? row.last_failure,
    (text) => h("pre", { class: "whole" }, text),
  ];
  const cut =
    row.size > 2 ** 20 && `. This is the first MiB; \`brokerd find --id ${id} --json\` has it all.`;
  return () => [
    heading("Message", id),
    card(
      "Envelope",
      isRepairable(row) && repairButtons(context, { ids: [id] }),
      facts({
        Place: place(row),
        Services: journey(row),
        Queue: queueLink(row.queue),
        Type: type(row.type),
        Group:
          row.group_name || row.group
            ? link(
                "find",
                { group: row.group_name ?? row.group },
                name(row.group_name ?? row.group),
              )
            : null,
        Dialog: dialogLink(row.dialog),
        Sent: time(row.enqueued_at),
        "Dead since": time(row.dead_at),
        Due: time(row.due_at),
        Failures: String(row.attempts),
      }),
    ),
    failure &&
      card(
        "Why",
        null,
        h("p", { class: "cause" }, row.exception),
        failure !== row.exception && whole(failure),
        row.last_failure && !failure.includes(row.last_failure) && whole(row.last_failure),
      ),
    card(
      "Body",
      quiet(counted(row.size, "byte"), cut),
      row.body ? whole(row.body) : empty(body(row.body)),
    ),
    headers(row.headers) && card("Headers", null, whole(JSON.stringify(row.headers, null, 2))),
  ];
}

/** The answer of a peek, which is null if the user may not see it. */
export const waiting = (messages) =>
  table(
    messages ?? [],
    (m) => `${m.status} ${m.id}`,
    [
      [
        "Id",
        (m) => [
          m.status === "ready" ? link("message", { id: m.id }, m.id) : [m.id, " ", pill(m.status)],
          line(time(m.enqueued_at)),
        ],
        "tight",
      ],
      [
        "From",
        (m) => [
          line(name(m.from_service), m.link && quiet(` at ${m.link}`)),
          line(dialogLink(m.dialog)),
        ],
      ],
      ["Type", (m) => type(m.type)],
      ["Attempt", (m) => (m.attempts > 1 ? pill(m.attempts, "warn") : 1), "number"],
      ["Body", (m) => [body(m.body), headers(m.headers)], "wide"],
    ],
    messages ? "No messages are waiting." : "You need the permission to receive on this queue.",
  );
