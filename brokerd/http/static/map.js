// A map of who talks to whom, drawn from open dialogs, topics, routes and links.

import { address } from "./address.js";
import { ifAllowed } from "./api.js";
import { h, svg } from "./dom.js";
import { card, counted, empty, line, name, number, pill, quiet, table } from "./parts.js";

const SAMPLE = 1000;
const MOST_NODES = 150;
const MOST_IDLE = 6; // of those that nothing joins
const [WIDTH, HEIGHT, ACROSS, DOWN] = [176, 50, 262, 70];

function graph({ services, queues, topics, routes, links, dialogs, held }, database) {
  const [nodes, edges] = [new Map(), new Map()];
  function node(kind, name, more = {}, at = "") {
    const key = JSON.stringify([kind, name, at]);
    if (!nodes.has(key)) nodes.set(key, { key, kind, name, note: kind, ...more });
    return nodes.get(key);
  }
  function edge(from, to, dialog) {
    const key = from.key + to.key;
    if (!edges.has(key)) edges.set(key, { from, to, dialogs: new Set() });
    if (dialog) edges.get(key).dialogs.add(dialog);
  }
  const local = new Map(
    services.map((row) => {
      const queue = queues.find((one) => one.name === row.queue);
      const isOff = queue?.is_receive_enabled === false;
      return [
        row.name,
        node("service", row.name, {
          note: isOff ? "queue disabled" : queue ? `${number(queue.depth)} in queue` : "service",
          tone: isOff ? "bad" : "",
          href: address("queue", { name: row.queue }),
        }),
      ];
    }),
  );
  for (const row of links) {
    const tone = row.state === "up" ? "good" : "bad";
    const one = node("link", row.name, { note: `link · ${row.state}`, tone });
    for (const name of row.allow) if (local.has(name)) edge(one, local.get(name));
  }
  function remote(name, link, dialog) {
    const far = node("remote", name, { note: `at ${link}` }, link);
    edge(node("link", link), far, dialog);
    return node("link", link);
  }
  const stuck = new Set(
    held.filter((row) => !row.link && row.database === database).map((row) => row.to_service_name),
  );
  const other = (name) =>
    local.get(name) ??
    node(
      "other",
      name,
      stuck.has(name)
        ? {
            note: "messages are held",
            tone: "warn",
            href: address("transmission", { to_service: name }),
          }
        : { note: "elsewhere" },
    );
  for (const name of stuck) if (name) other(name);
  for (const { remote_service_name: name, address: to } of routes) {
    const link = to.startsWith("link://")
      ? to.slice(7)
      : (links.find((row) => to === `tcp://${row.address}`)?.name ?? to);
    if (to !== "LOCAL") remote(name ?? "any service", link);
  }
  for (const row of topics) {
    const topic = node("topic", row.name);
    for (const { service, link } of row.subscriptions) {
      edge(topic, link ? remote(service, link) : other(service));
    }
  }
  for (const row of dialogs) {
    const [near, id] = [other(row.service), row.conversation_id];
    if (row.is_initiator) {
      edge(near, row.link ? remote(row.far_service, row.link, id) : other(row.far_service), id);
    } else {
      edge(row.link ? node("link", row.link) : other(row.far_service), near, id);
    }
  }
  return { nodes: [...nodes.values()], edges: [...edges.values()].filter((e) => e.from !== e.to) };
}

/** Callers go left of those they call, then links, then what lies beyond them. */
function arrange(nodes, edges) {
  const isHere = (node) => node.kind !== "link" && node.kind !== "remote";
  const here = nodes.filter(isHere);
  const inner = edges.filter(({ from, to }) => isHere(from) && isHere(to));
  const depths = new Map();
  function visit(node, depth, path) {
    if (path.includes(node) || depths.get(node) >= depth) return;
    depths.set(node, depth);
    for (const { from, to } of inner) {
      if (from === node) visit(to, Math.min(depth + 1, 2), [...path, node]);
    }
  }
  for (const node of here) if (!inner.some(({ to }) => to === node)) visit(node, 0, []);
  for (const node of here) if (!depths.has(node)) visit(node, 0, []);
  const columns = [
    ...[0, 1, 2].map((depth) => here.filter((node) => depths.get(node) === depth)),
    ...["link", "remote"].map((kind) => nodes.filter((node) => node.kind === kind)),
  ].filter((column) => column.length);
  const rows = Math.max(...columns.map((column) => column.length));
  columns.forEach((column, across) => {
    const pull = (node) => edges.find(({ from, to }) => to === node && from.y != null)?.from.y ?? 0;
    column
      .sort((a, b) => pull(a) - pull(b))
      .forEach((node, down) =>
        Object.assign(node, {
          x: 8 + across * ACROSS,
          y: 48 + (down + (rows - column.length) / 2) * DOWN,
        }),
      );
  });
  return [columns.length * ACROSS - 30, rows * DOWN + 48];
}

function arrow({ from, to, dialogs }) {
  const isBack = to.x < from.x;
  const [x1, y1] = [from.x + (isBack ? 0 : WIDTH), from.y + HEIGHT / 2 + 10 * isBack];
  const [x2, y2] = [to.x + (to.x > from.x ? 0 : WIDTH), to.y + HEIGHT / 2 + 10 * isBack];
  const [out, back] = isBack ? [-44, 44] : [44, to.x > from.x ? -44 : 44];
  // An arrow that skips a column arches, so as not to seem to end behind a box there.
  const arch = Math.abs(to.x - from.x) > ACROSS ? (isBack ? 72 : -72) : 0;
  const d = `M${x1},${y1}C${x1 + out},${y1 + arch} ${x2 + back},${y2 + arch} ${x2},${y2}`;
  const middle = { x: (x1 + x2) / 2 + 0.375 * (out + back), y: (y1 + y2) / 2 + 0.75 * arch + 4 };
  return svg(
    "g",
    { class: dialogs.size ? "edge used" : "edge" },
    svg("path", { d, "marker-end": "url(#head)" }),
    dialogs.size > 0 && svg("text", middle, number(dialogs.size)),
  );
}

function box({ key, kind, name, note, tone = "", href, x, y }) {
  const cut = (text) => (text.length > 19 ? `…${text.slice(-18)}` : text);
  return svg(
    href ? "a" : "g",
    { class: `node ${kind} ${tone}`, href, key },
    svg("title", {}, name),
    svg("rect", { x, y, width: WIDTH, height: HEIGHT, rx: kind === "link" ? 25 : 8 }),
    svg("text", { x: x + WIDTH / 2, y: y + 22 }, cut(name)),
    svg("text", { x: x + WIDTH / 2, y: y + 38, class: "under" }, cut(note)),
  );
}

/** The same as a list, for a screen that is too narrow for the drawing. */
function listing(nodes, edges) {
  const entry = (node) =>
    h(
      "li",
      { key: node.key },
      node.href ? h("a", { href: node.href }, name(node.name)) : name(node.name),
      " ",
      pill(node.note, node.tone),
      edges
        .filter(({ from }) => from === node)
        .map(({ to, dialogs }) =>
          line(
            quiet("→ "),
            name(to.name),
            dialogs.size > 0 && quiet(` · ${counted(dialogs.size, "dialog")}`),
          ),
        ),
    );
  return h("ul", { class: "listing narrow" }, nodes.map(entry));
}

function drawing(whole) {
  if (!whole.nodes.length) return empty("There is no service that you may see.");
  const joined = new Set(whole.edges.flatMap(({ from, to }) => [from, to]));
  const idle = whole.nodes.filter((node) => !joined.has(node) && !node.tone).slice(MOST_IDLE);
  const nodes = whole.nodes
    .filter((node) => !idle.includes(node))
    .sort((a, b) => joined.has(b) - joined.has(a))
    .slice(0, MOST_NODES);
  const edges = whole.edges.filter(({ from, to }) => nodes.includes(from) && nodes.includes(to));
  const [width, height] = arrange(nodes, edges);
  const head = svg(
    "marker",
    {
      id: "head",
      viewBox: "0 0 8 8",
      refX: 8,
      refY: 4,
      markerWidth: 6,
      markerHeight: 6,
      orient: "auto",
    },
    svg("path", { d: "M0,0L8,4L0,8Z" }),
  );
  return [
    h(
      "div",
      { class: "scroll optional" },
      svg(
        "svg",
        { class: "map", width, viewBox: `0 0 ${width} ${height}` },
        head,
        edges.map(arrow),
        nodes.map(box),
      ),
    ),
    listing(nodes, edges),
    empty(
      `Open dialogs and unread posts are counted among the first ${number(SAMPLE)} endpoints. `,
      "Arrows without a count are subscriptions, routes and what a link is allowed.",
      nodes.length < whole.nodes.length &&
        ` Only ${nodes.length} of ${whole.nodes.length} are drawn: those that are joined come first.`,
    ),
  ];
}

export async function mapPage({ daemon, database }) {
  const views = {
    services: "services",
    queues: "service_queues",
    topics: "topics",
    routes: "routes",
    links: "links",
    dialogs: "conversation_endpoints",
    held: "transmission_summary",
  };
  const found = {};
  for (const [key, view] of Object.entries(views)) {
    found[key] = await ifAllowed(daemon.view(view, { limit: SAMPLE }), []);
  }
  return () => [
    card("Services and links", null, drawing(graph(found, database))),
    found.links.length > 0 &&
      card(
        "Links",
        null,
        table(found.links, (row) => row.name, [
          ["Link", (row) => name(row.name)],
          ["State", (row) => pill(row.state, row.state === "up" ? "good" : "bad")],
          ["Address", (row) => name(row.address)],
          ["Backlog", (row) => number(row.backlog), "number"],
          ["May send to", (row) => row.allow.map((one) => line(name(one)))],
          ["Last error", (row) => row.last_error, "wide"],
        ]),
      ),
  ];
}
