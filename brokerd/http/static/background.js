// What runs by itself: schedules, the relays of outboxes, and a cluster's nodes.

import { h } from "./dom.js";
import { figures } from "./figures.js";
import { body, type } from "./messages.js";
import { card, line, name, number, paged, pill, quiet, span, table, time } from "./parts.js";

const ROLES = { primary: "good", standby: "", gone: "bad" };
const LATE = 60000;
const NEEDS_MONITOR = "You need the permission to monitor.";

const list = (context, view) =>
  paged(context, (limit, offset) => context.daemon.view(view, { limit, offset }));
const isSilent = (row) => !row.reported_at || Date.now() - new Date(row.reported_at) > LATE;
const isUnknown = (service) => figures.rights.is_admin && !figures.rights.targets.includes(service);
const nextStep = (text, command) => [line(text), h("pre", {}, command)];

export async function schedulesPage(context) {
  const { rows, pager } = await list(context, "schedules");
  return () =>
    card(
      "Schedules",
      null,
      table(
        rows,
        (row) => row.name,
        [
          ["Schedule", (row) => name(row.name)],
          ["When", (row) => [h("code", {}, row.cron), line(quiet(row.timezone))]],
          [
            "Message",
            (row) => [
              line(name(row.from_service_name), quiet(" → "), name(row.to_service_name)),
              line(quiet(type(row.message_type_name))),
              isUnknown(row.to_service_name) && pill("no such service in this database", "warn"),
            ],
          ],
          ["Body", (row) => body(row.message_body), "wide"],
          ["Last", (row) => time(row.last_time) ?? quiet("never")],
          ["Next", (row) => time(row.next_time) ?? quiet("never")],
        ],
        figures.rights.may_define || figures.rights.may_monitor
          ? nextStep(
              "There is no schedule. To post a message at set times:",
              "brokerd schedule create NAME @daily FROM TO",
            )
          : "There is no schedule that you may see.",
      ),
      pager(),
    );
}

export async function outboxesPage(context) {
  const { rows, pager } = await list(context, "outboxes");
  return () =>
    card(
      "Outboxes",
      null,
      table(
        rows,
        (row) => `${row.database} ${row.name}`,
        [
          [
            "Outbox",
            (row) => [
              name(row.place || row.name),
              line(quiet(name(row.user), " in ", name(row.database))),
            ],
          ],
          ["Pending", (row) => number(row.pending), "number"],
          ["Oldest", (row) => row.pending > 0 && span(row.oldest_age), "number"],
          [
            "Refused",
            (row) => (row.refused ? pill(number(row.refused), "warn") : row.refused),
            "number",
          ],
          [
            "Relay last heard",
            (row) => [time(row.reported_at), isSilent(row) && line(pill("silent", "bad"))],
          ],
          ["Last error", (row) => row.last_error, "wide"],
        ],
        figures.rights.may_monitor
          ? nextStep(
              "No outbox has a relay. To send from an application's SQL database:",
              "brokerd outbox run --postgres DSN",
            )
          : NEEDS_MONITOR,
      ),
      pager(),
    );
}

export async function clusterPage() {
  return () => {
    const { status } = figures;
    const cluster = status?.cluster;
    const about =
      status &&
      quiet(
        cluster
          ? `${cluster.name}, whose log keeps ${number(cluster.log_size / 1e6)} MB`
          : `brokerd ${status.version} (${status.build}), up for ${span(status.uptime)}`,
      );
    return card(
      "Cluster",
      about,
      table(
        cluster?.nodes ?? [],
        (node) => node.name,
        [
          ["Node", (node) => name(node.name)],
          ["Role", (node) => pill(node.role, node.problem ? "warn" : ROLES[node.role])],
          ["Position", (node) => number(node.position), "number"],
          ["Lag", (node) => node.role !== "gone" && `${number(node.lag)} s`, "number"],
          ["Last heard", (node) => `${span(node.silence)} ago`, "number"],
          ["Version", (node) => node.version],
          ["Address", (node) => name(node.address)],
          ["Problem", (node) => node.problem, "wide"],
        ],
        status
          ? nextStep(
              "This is a single daemon. To have it outlive its machine:",
              "brokerd cluster init --help",
            )
          : NEEDS_MONITOR,
      ),
    );
  };
}
