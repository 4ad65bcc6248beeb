// All queues, and one queue.

import { get, ifAllowed, view } from "./api.js";
import { chart, sparkline } from "./chart.js";
import { body, card, dialogLink, h, link, number, pill, quiet, span, table, tile, time } from "./dom.js";
import { figures, totals } from "./figures.js";
import { repairs, waiting } from "./parts.js";

const MOST_QUEUES = 200;
const MOST_WARNINGS = 5;

const charts = (points) => h("div", { class: "charts" },
  chart("Depth", points, { depth: "messages" }),
  figures.status && chart("Messages a second", points, { in: "in", out: "out" }));

function notes(status) {
  const more = status.warnings.length - MOST_WARNINGS;
  const warnings = status.warnings.slice(0, MOST_WARNINGS);
  if (more > 0) warnings.push(`${more} more: see \`brokerd status\`.`);
  return [
    status.problems.map((text) => h("p", { class: "note bad" }, text)),
    warnings.length > 0 && h("ul", { class: "note warn" }, warnings.map((text) => h("li", {}, text))),
  ];
}

function tiles(status, queues) {
  const sum = (key) => queues.reduce((total, queue) => total + queue[key], 0);
  const up = status.links.filter((one) => one.state === "up").length;
  return h("div", { class: "tiles" },
    tile("In queues", number(sum("depth"))),
    tile("In transmission", number(status.transmission_queue)),
    tile("Failing groups", number(sum("failing_groups")), sum("failing_groups") ? "warn" : ""),
    tile("Dead letters", number(status.dead_letters), status.dead_letters ? "warn" : ""),
    tile("Links up", `${up} of ${status.links.length}`, up < status.links.length ? "bad" : ""),
    tile("Uptime", span(status.uptime)));
}

function overview(wanted) {
  const { status, queues, history } = figures;
  const found = queues.filter((queue) => queue.name.toLowerCase().includes(wanted.toLowerCase()))
    .sort((a, b) => a.name.localeCompare(b.name));
  // With too many to show, the deep ones matter most.
  if (found.length > MOST_QUEUES) found.sort((a, b) => b.depth - a.depth);
  const monitored = [
    ["Oldest", (q) => span(q.oldest_age), "number"],
    ["In/s", (q) => number(q.in), "number"],
    ["Out/s", (q) => number(q.out), "number"],
    ["", (q) => sparkline(history.get(q.name), ["in", "out"])],
    ["Readers", (q) => [`${q.readers} waiting`, quiet(` · ${q.busy_readers} busy`)]],
    ["Failing", (q) => (q.failing_groups ? pill(q.failing_groups, "warn") : quiet(0)), "number"],
  ];
  return [
    table(found.slice(0, MOST_QUEUES), [
      ["Queue", (q) => [link("queue", { name: q.name }, q.name), !q.enabled && pill("disabled", "bad")]],
      ["Depth", (q) => number(q.depth), "number"],
      ["", (q) => sparkline(history.get(q.name), ["depth"])],
      ...(status ? monitored : []),
    ], queues.length ? "No queue has such a name." : "There is no queue that you may see."),
    found.length > MOST_QUEUES && h("p", { class: "empty" }, `The deepest ${MOST_QUEUES} of ${found.length}.`),
  ];
}

export async function queuesPage(query, live) {
  const filter = h("input", { type: "search", placeholder: "Filter", "aria-label": "Filter queues" });
  const list = live(() => overview(filter.value));
  filter.addEventListener("input", list.redraw);
  return [
    live(() => [
      figures.status && [notes(figures.status), tiles(figures.status, figures.queues)],
      charts(totals()),
    ]),
    card([h("span", {}, "Queues"), filter], list),
  ];
}

export async function queuePage({ name = "" }, live) {
  const messages = await ifAllowed(get("peek", { queue: name }), null);
  const failing = await ifAllowed(view("failing_messages", { queue: name, limit: 50 }), []);
  const figuresNow = () => {
    const queue = figures.queues.find((one) => one.name === name);
    return queue && [
      h("div", { class: "tiles" },
        tile("State", queue.enabled ? "enabled" : "disabled", queue.enabled ? "" : "bad"),
        tile("Depth", number(queue.depth)),
        figures.status && [
          tile("Oldest", span(queue.oldest_age) ?? "–"),
          tile("Waiting readers", queue.readers),
          tile("Busy readers", queue.busy_readers),
          tile("Failing groups", queue.failing_groups, queue.failing_groups ? "warn" : ""),
        ]),
      charts(figures.history.get(name)),
    ];
  };
  return [
    h("h1", {}, quiet("Queue "), name),
    live(figuresNow),
    failing.length > 0 && card("Failing messages", table(failing, [
      ["Id", (m) => m.id, "number"],
      ["Dialog", (m) => dialogLink(m.conversation_handle)],
      ["Failures", (m) => m.attempts, "number"],
      ["Next try", (m) => (m.is_parked ? pill("parked", "warn") : time(m.retry_time))],
      ["Body", (m) => body(m.message_body), "wide"],
      ["Last failure", (m) => body(m.last_failure), "wide"],
      ["", repairs, "actions"],
    ])),
    card("The next messages", waiting(messages)),
  ];
}
