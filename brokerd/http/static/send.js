// A form that posts a test message.

import { perform, performing } from "./actions.js";
import { connection } from "./api.js";
import { h } from "./dom.js";
import { figures } from "./figures.js";
import { card, choices, empty, field, form, line, link, select } from "./parts.js";

function readHeaders(text) {
  return Object.fromEntries(
    text
      .split("\n")
      .map((one) => one.trim())
      .filter(Boolean)
      .map((one) => {
        const [name, ...value] = one.split("=");
        if (!name || !value.length) throw new Error(`The header ${one} is not name=value.`);
        return [name.trim(), value.join("=")];
      }),
  );
}

async function send(database, { headers = "", ...given }, tell) {
  given.to = given.to.trim();
  const isKnown = figures.rights.targets.includes(given.to);
  const blank = { type: "", contract: "", group: "", body: "" };
  await connection(database).post("send", { ...blank, ...given, headers: readHeaders(headers) });
  tell(
    isKnown ? "good" : "warn",
    isKnown
      ? `Posted to ${given.to}. `
      : `Posted, but this database has no service ${given.to}, so it may be held. `,
    link("find", { database, to_service: given.to, since: 900 }, "Find it"),
  );
}

export async function sendPage(context) {
  const onValues = (values) => perform(context, (tell) => send(context.database, values, tell));
  const area = (label, name, rows, placeholder) =>
    h("div", { class: "all" }, field(label, h("textarea", { name, rows, placeholder })));
  return () => {
    const { senders = [], targets = [], may_define } = figures.rights;
    const cure = may_define
      ? [
          line("There is no service to send from. Create one:"),
          h("pre", {}, "brokerd service create orders"),
        ]
      : "To send from a service, you need the permission to receive on its queue.";
    return card(
      "Send a test message",
      null,
      !senders.length
        ? empty(cure)
        : form(
            "send",
            onValues,
            field(
              "From",
              select(
                { name: "from" },
                senders.map((one) => [one, one]),
              ),
            ),
            field("To", h("input", { name: "to", list: "targets", required: true })),
            field("Type", h("input", { name: "type", placeholder: "DEFAULT" })),
            field("Contract", h("input", { name: "contract", placeholder: "DEFAULT" })),
            field("Target group", h("input", { name: "group" })),
            area("Body", "body", 8),
            area("Headers", "headers", 2, "name=value, one on each line"),
            choices("targets", targets),
            h("div", { class: "buttons" }, h("button", performing("primary"), "Post")),
          ),
    );
  };
}
