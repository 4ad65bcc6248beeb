// All queues, and one queue.

import { address } from "./address.js";
import { ifAllowed } from "./api.js";
import { chart, sparkline } from "./chart.js";
import { h } from "./dom.js";
import { figures, totals } from "./figures.js";
import { messageTable, waiting } from "./messages.js";
import {
  card,
  empty,
  heading,
  line,
  link,
  number,
  pill,
  queueLink,
  quiet,
  span,
  table,
  tile,
} from "./parts.js";
import { resumeButton } from "./repairs.js";

const MOST_QUEUES = 200;
const MOST_WARNINGS = 5;
const MOST_FAILING = 10;
/** Where a warning leads, by its subject. */
const LEADS = {
  held: (name) => address("transmission", name ? { database: name[0], to_service: name[1] } : {}),
  link: () => address("map"),
  queue: (name) => name && address("queue", { name }),
  service: (name) => address("dialogs", { service: name }),
  dialogs: () => address("dialogs"),
  failing: (name) => address("failing", { queue: name }),
  dead: () => address("dead"),
  cluster: () => address("cluster"),
  outbox: () => address("outboxes"),
  transactions: () => address("transactions"),
};

const charts = (points) =>
  h(
    "div",
    { class: "charts", key: "charts" },
    chart("Depth", points, { depth: "messages" }),
    figures.status && chart("Messages a second", points, { in: "in", out: "out" }),
  );

function notes({ problems, warnings, subjects }) {
  const lines = [...problems, ...warnings].map((text, index) => {
    const [subject, name] = subjects[index];
    const href = LEADS[subject]?.(name);
    const isElsewhere = subject === "held" && name?.[0] && name[0] !== figures.rights.database;
    const words = [
      isElsewhere && `In database ${name[0]}: `,
      text.split("`").map((part, at) => (at % 2 ? h("code", {}, part) : part)),
    ];
    return h("p", {}, href ? h("a", { href }, words) : words);
  });
  const [bad, first, rest] = [
    lines.splice(0, problems.length),
    lines.splice(0, MOST_WARNINGS),
    lines,
  ];
  return [
    bad.length > 0 && h("div", { class: "note bad", key: "problems" }, bad),
    first.length > 0 &&
      h(
        "div",
        { class: "note warn", key: "warnings" },
        first,
        rest.length > 0 && h("details", {}, h("summary", {}, `${rest.length} more`), rest),
      ),
  ];
}

function tiles(status, queues) {
  const sum = (key) => queues.reduce((total, queue) => total + queue[key], 0);
  const up = status.links.filter((one) => one.state === "up").length;
  return h(
    "div",
    { class: "tiles", key: "tiles" },
    tile("In queues", number(sum("depth")), address("find", { place: "queued" })),
    tile(
      figures.rights.databases.length > 1 ? "Held in all databases" : "In transmission",
      number(status.transmission_queue),
      address("transmission"),
    ),
    tile(
      "Failing groups",
      number(sum("failing_groups")),
      address("failing"),
      sum("failing_groups") ? "warn" : "",
    ),
    tile(
      "Dead letters",
      number(status.dead_letters),
      address("dead"),
      status.dead_letters ? "warn" : "",
    ),
    tile(
      "Links up",
      `${up} of ${status.links.length}`,
      address("map"),
      up < status.links.length ? "bad" : "",
    ),
    tile("Uptime", span(status.uptime), address("cluster")),
  );
}

function firstSteps({ database }) {
  const flag = database === "master" ? "" : " --database NAME";
  if (!figures.rights.may_define) {
    return [
      line("There is no queue that you may see. An admin can show you one:"),
      h("pre", {}, `brokerd grant receive --queue QUEUE --to USER${flag}`),
    ];
  }
  return [
    line("There is no queue yet. Create a service, which gets a queue of its name:"),
    h("pre", {}, `brokerd service create orders${flag}`),
    line("Then ", link("send", {}, "send it a test message"), "."),
  ];
}

function overview(context) {
  const { status, queues, history } = figures;
  const wanted = (context.memory.filter ?? "").toLowerCase();
  const found = queues.filter((queue) => queue.name.toLowerCase().includes(wanted));
  // Those in trouble come first. With too many to show, the deep ones come next.
  const isTroubled = (queue) => queue.failing_groups > 0 || !queue.enabled;
  const depth = (queue) => (found.length > MOST_QUEUES ? queue.depth : 0);
  found.sort(
    (a, b) => isTroubled(b) - isTroubled(a) || depth(b) - depth(a) || a.name.localeCompare(b.name),
  );
  const monitored = [
    ["Oldest", (q) => span(q.oldest_age), "number"],
    ["In/s", (q) => number(q.in), "number"],
    ["Out/s", (q) => number(q.out), "number"],
    ["", (q) => sparkline(history.get(q.name), ["in", "out"]), "optional"],
    ["Readers", (q) => [`${q.readers} waiting`, quiet(` · ${q.busy_readers} busy`)], "tight"],
    [
      "Failing",
      (q) =>
        q.failing_groups
          ? link("failing", { queue: q.name }, pill(number(q.failing_groups), "warn"))
          : quiet(0),
      "number",
    ],
  ];
  return [
    table(
      found.slice(0, MOST_QUEUES),
      (q) => q.name,
      [
        ["Queue", (q) => [queueLink(q.name), !q.enabled && [" ", pill("disabled", "bad")]]],
        ["Depth", (q) => number(q.depth), "number"],
        ["", (q) => sparkline(history.get(q.name), ["depth"]), "optional"],
        ...(status ? monitored : []),
      ],
      queues.length ? "No queue has such a name." : firstSteps(context),
    ),
    found.length > MOST_QUEUES &&
      empty(
        `These are ${MOST_QUEUES} of ${number(found.length)}: those in trouble, and the deepest.`,
      ),
  ];
}

export async function queuesPage(context) {
  function oninput({ target }) {
    context.memory.filter = target.value;
    context.redraw();
  }
  const filter = () =>
    h("input", { type: "search", placeholder: "Filter", "aria-label": "Filter queues", oninput });
  return () => [
    figures.status && [notes(figures.status), tiles(figures.status, figures.queues)],
    figures.queues.length > 0 && charts(totals()),
    card("Queues", figures.queues.length > 0 && filter(), overview(context)),
  ];
}

function queueFigures(queue) {
  const name = queue.name;
  return [
    h(
      "div",
      { class: "tiles", key: "tiles" },
      tile("State", queue.enabled ? "enabled" : "disabled", null, queue.enabled ? "" : "bad"),
      tile("Depth", number(queue.depth), address("find", { queue: name })),
      figures.status && [
        tile("Oldest", span(queue.oldest_age) ?? "–"),
        tile("Waiting readers", queue.readers),
        tile("Busy readers", queue.busy_readers, address("transactions")),
        tile(
          "Failing groups",
          number(queue.failing_groups),
          address("failing", { queue: name }),
          queue.failing_groups ? "warn" : "",
        ),
      ],
    ),
    charts(figures.history.get(name)),
  ];
}

export async function queuePage(context) {
  const {
    daemon,
    query: { name = "" },
  } = context;
  const messages = await ifAllowed(daemon.get("peek", { queue: name }), null);
  const failing = await ifAllowed(
    daemon.find({ queue: name, places: ["failing"] }, MOST_FAILING),
    [],
  );
  return () => [
    heading("Queue", name),
    figures.queues.filter((one) => one.name === name).map(queueFigures),
    failing.length > 0 &&
      card(
        "Failing messages",
        [
          link("failing", { queue: name }, "All, by cause"),
          messages && resumeButton(context, name),
        ],
        messageTable(context, failing),
      ),
    card(
      "The next messages",
      [link("find", { queue: name }, "Search"), link("dead", { queue: name }, "Its dead letters")],
      waiting(messages),
    ),
  ];
}
