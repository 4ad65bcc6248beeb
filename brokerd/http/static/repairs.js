// Retrying, discarding, redirecting and purging. What is not a plain retry has a dry run first.

import { action, progress, sleep } from "./actions.js";
import { connection } from "./api.js";
import { counted, dialogLink, line, link, number } from "./parts.js";

const FOLLOW_UPS = [1, 1, 2, 2, 4, 5, 15, 30]; // seconds between looks for retries that failed again
const MOST_IDS = 16000;
const LEFT_SHOWN = 3;

async function inSlices(daemon, request, first, onProgress) {
  const sum = { dead: 0, failing: 0, skipped: {}, ranges: [], woken: [], examined: 0, total: 0 };
  for (let next = first; next;) {
    const slice = await daemon.post("repair", { ...request, next });
    for (const key of ["dead", "failing", "examined", "total"]) sum[key] += slice[key] ?? 0;
    for (const [why, count] of Object.entries(slice.skipped))
      sum.skipped[why] = (sum.skipped[why] ?? 0) + count;
    sum.ranges.push(...slice.id_ranges);
    sum.woken.push(...slice.woken);
    sum.before = slice.before;
    next = slice.next;
    onProgress(sum.examined / Math.max(1, sum.total));
  }
  return sum;
}

const inWords = ({ dead, failing }) =>
  [dead && counted(dead, "dead letter"), failing && counted(failing, "failing message")]
    .filter(Boolean)
    .join(" and ");

const skips = ({ skipped }) =>
  Object.entries(skipped).map(([why, count]) => line(`Skipped ${number(count)}: ${why}`));

/** `scope` says in words what the filters take. With `isUnsure`, even a plain retry asks first. */
async function repair(database, verb, filters, scope, tell, isUnsure) {
  const [daemon, request] = [connection(database), { action: verb, filters }];
  const slices = (label, first) =>
    inSlices(daemon, request, first, (done) => tell("", progress(label, done)));
  const named = (counts) =>
    filters.ids?.length === 1 ? `message ${filters.ids[0]}` : inWords(counts);
  let counts = null;
  if (verb === "discard" || !filters.ids || isUnsure) {
    counts = await slices("Counting", { dry_run: true });
    const question = [
      isUnsure && "The list has moved since you aimed.",
      verb === "retry"
        ? `Retry ${named(counts)} in ${database}?`
        : `Delete ${named(counts)} in ${database} for good?`,
      ...scope,
    ]
      .filter(Boolean)
      .join("\n");
    if (inWords(counts) && !confirm(question)) return tell(null);
  }
  // Only what was counted is touched, and nothing that has failed since.
  if (!counts || inWords(counts)) {
    counts = await slices(verb === "retry" ? "Retrying" : "Discarding", { before: counts?.before });
  }
  const skipped = skips(counts);
  if (!inWords(counts))
    return tell("warn", skipped.length ? skipped : "There is nothing left to repair.");
  if (verb === "discard")
    return tell(skipped.length ? "warn" : "good", `Discarded ${named(counts)}.`, skipped);
  const said = [
    counts.dead > 0 && line(`Posted ${named({ dead: counts.dead })} again.`),
    counts.failing > 0 &&
      line(`Woke ${named({ failing: counts.failing })}, to be tried again now.`),
    skipped,
  ];
  const look = failuresAmong(daemon, database, counts, (...news) => tell("bad", news, skipped));
  if (!(await look())) tell(skipped.length ? "warn" : "good", said);
  keepLooking(look);
}

/** Returns a function that reports, once for each change, how many of the retries failed again. */
function failuresAmong(daemon, database, { ranges, woken, dead, failing }, report) {
  const count = (field, ids) =>
    ids.length > 0 && daemon.post("causes", { filters: { [field]: ids.slice(0, MOST_IDS) } });
  let known = 0;
  return async () => {
    // A message that was woken counts as failing until it succeeds, but only a new failure stops it.
    const [posted, tried] = [await count("id_ranges", ranges), await count("ids", woken)];
    const total = (posted.total ?? 0) + (tried.stopped ?? 0);
    if (total > known) {
      const cause =
        posted.causes?.[0] ?? tried.causes.find((one) => one.stopped) ?? tried.causes[0];
      const all = dead + failing;
      const which =
        all === 1
          ? "The retried message has"
          : `${number(total)} of ${number(all)} retried messages have`;
      report(
        `${which} failed again: ${cause.exception} `,
        link(cause.place, { database }, "See why"),
      );
      known = total;
    }
    return total;
  };
}

async function keepLooking(look) {
  for (const seconds of FOLLOW_UPS) {
    await sleep(1000 * seconds);
    if ((await look().catch(() => null)) === null) return;
  }
}

export function repairButtons(context, filters, what = "", scope = []) {
  const button = (label, verb, style) =>
    action(
      context,
      `${label} ${what}`.trim(),
      (...rest) => repair(context.database, verb, filters, scope, ...rest),
      style,
    );
  return [button("Retry", "retry"), button("Discard", "discard", "danger")];
}

export const resumeButton = (context, queue) =>
  action(context, "Resume", (tell) =>
    repair(context.database, "retry", { queue, places: ["failing"] }, [`Queue: ${queue}`], tell),
  );

/** With a `target` it redirects, and with none it purges. */
export async function sweep(database, old, target, tell) {
  const run = (label, dry_run) =>
    connection(database).follow(
      target ? "redirect" : "purge",
      { old, new: target ?? "", dry_run },
      (done) => tell("", progress(label, done)),
    );
  const what = (counts) =>
    `${counted(counts.dialogs, "dialog")} with ${counted(counts.messages, "message")}`;
  let counts = await run("Counting", true);
  if (counts.dialogs) {
    const question = target
      ? `Send ${what(counts)} for ${old} on to ${target}?`
      : `Delete ${what(counts)} for good?\nThis is every dialog to ${old}, also a healthy one that has nothing held.`;
    if (!confirm(question)) return tell(null);
    counts = await run(target ? "Redirecting" : "Purging", false);
  }
  const left = counts.dialogs_left > 0 && [
    line(`Left ${what({ dialogs: counts.dialogs_left, messages: counts.messages_left })}:`),
    counts.left.slice(0, LEFT_SHOWN).map((one) => line(dialogLink(one.dialog), ` ${one.reason}`)),
  ];
  tell(
    left || !counts.dialogs ? "warn" : "good",
    `${target ? "Redirected" : "Purged"} ${what(counts)}.`,
    left,
  );
}
