// The user's rights, the daemon's status, and the queues' history since the page was opened.

import { connection, ifAllowed } from "./api.js";

export const WINDOW = 5 * 60 * 1000;
const PATIENCE = 10000;

/** `at` is when they were asked for, and `failure` why no newer ones have come. */
export const figures = {};

export function forget() {
  Object.assign(figures, {
    rights: null,
    status: null,
    queues: [],
    history: new Map(),
    at: 0,
    failure: null,
  });
}

async function ask(database) {
  const daemon = connection(database, AbortSignal.timeout(PATIENCE));
  const rights = await daemon.get("rights");
  if (!rights.database) return { rights, status: null, queues: [] };
  const status = rights.may_monitor ? await ifAllowed(daemon.get("status"), null) : null;
  const queues =
    status?.queues ??
    (await daemon.view("service_queues", { limit: 2000 })).map((row) => ({
      name: row.name,
      depth: row.depth,
      enabled: row.is_receive_enabled,
    }));
  return { rights, status, queues };
}

export async function sample(database) {
  const [earlier, at] = [figures.history, Date.now()];
  const found = await ask(database).catch((failure) => ({ failure }));
  if (earlier !== figures.history) return; // the database has changed, or another sample has come
  figures.failure = found.failure;
  if (found.failure) return;
  const history = new Map();
  for (const queue of found.queues) {
    const points = (earlier.get(queue.name) ?? []).filter((point) => point.at > at - WINDOW);
    const [last, uptime] = [points.at(-1), found.status?.uptime];
    const elapsed = uptime - last?.uptime;
    const rate = (counter) =>
      elapsed > 0 ? Math.max(0, queue[counter] - last[counter]) / elapsed : null;
    Object.assign(queue, { in: rate("enqueued"), out: rate("received") });
    history.set(queue.name, [...points, { ...queue, at, uptime }]);
  }
  Object.assign(figures, found, { history, at });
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
