// The daemon's status, and the queues' recent history. It starts when the page is opened.

import { get, ifAllowed, view } from "./api.js";

export const WINDOW = 5 * 60 * 1000;

export const figures = { status: null, queues: [], history: new Map() };

export function forget() {
  Object.assign(figures, { status: null, queues: [], history: new Map() });
}

export async function sample() {
  const earlier = figures.history;
  const status = await ifAllowed(get("status"), null);
  const queues = status?.queues ?? (await view("service_queues", { limit: 2000 })).map(
    (row) => ({ name: row.name, depth: row.depth, enabled: row.is_receive_enabled }));
  if (earlier !== figures.history) return; // the database or the user changed meanwhile
  const now = Date.now();
  const history = new Map();
  for (const queue of queues) {
    const points = (earlier.get(queue.name) ?? []).filter((point) => point.at > now - WINDOW);
    const last = points.at(-1);
    const elapsed = status?.uptime - last?.uptime;
    const rate = (counter) =>
      elapsed > 0 ? Math.max(0, queue[counter] - last[counter]) / elapsed : null;
    Object.assign(queue, { in: rate("enqueued"), out: rate("received") });
    history.set(queue.name, [...points, { ...queue, at: now, uptime: status?.uptime }]);
  }
  Object.assign(figures, { status, queues, history });
}

/** The history of all queues together. */
export function totals() {
  const sums = new Map();
  for (const point of [...figures.history.values()].flat()) {
    const sum = sums.get(point.at) ?? { at: point.at };
    for (const key of ["depth", "in", "out"]) {
      if (point[key] != null) sum[key] = (sum[key] ?? 0) + point[key];
    }
    sums.set(point.at, sum);
  }
  return [...sums.values()].sort((a, b) => a.at - b.at);
}
