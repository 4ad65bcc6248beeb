// What the pages are built from.

import { address } from "./address.js";
import { h } from "./dom.js";

export const PAGE = 50;

/** A long name breaks at its separators before it breaks anywhere. */
export const name = (text) =>
  text &&
  h(
    "span",
    { class: "name" },
    text.split(/(?<=[/._-])(?![/._-])/).map((part, index) => [index > 0 && h("wbr"), part]),
  );
export const link = (page, query, ...text) => h("a", { href: address(page, query) }, text);
export const queueLink = (queue) => queue && link("queue", { name: queue }, name(queue));
export const dialogLink = (handle) => handle && link("dialog", { handle }, h("code", {}, handle));
export const pill = (text, tone = "") => h("span", { class: `pill ${tone}` }, text);
export const quiet = (...text) => h("span", { class: "quiet" }, text);
export const line = (...content) => h("div", {}, content);
export const empty = (...text) => h("div", { class: "empty" }, text);
export const time = (iso) => iso && h("time", { title: iso }, new Date(iso).toLocaleString());
export const heading = (kind, title) => h("h1", {}, quiet(`${kind} `), name(String(title)));

/** Its title names it from one refresh to the next. `beside` goes on the title's line. */
export const card = (title, beside, ...content) =>
  h(
    "section",
    { class: "card", key: title },
    h("div", { class: "title" }, h("h2", {}, title), beside),
    content,
  );

export const tile = (label, value, href, tone = "") =>
  h(href ? "a" : "div", { class: `card tile ${tone}`, href }, quiet(label), h("strong", {}, value));

export const facts = (known) =>
  h(
    "dl",
    {},
    Object.entries(known).map(([label, value]) =>
      h("div", {}, h("dt", {}, label), h("dd", {}, value || "–")),
    ),
  );

export const field = (label, input) => h("label", {}, quiet(label), input);

export const choices = (id, names) =>
  h(
    "datalist",
    { id },
    names.map((value) => h("option", { value })),
  );

/** `options` maps each value to its label. */
export const select = (attributes, options, chosen) =>
  h(
    "select",
    attributes,
    options.map(([value, label]) =>
      h("option", { value, key: value, selected: value === chosen }, label),
    ),
  );

/** A form whose fields go to `onValues`, without the empty ones. */
export function form(key, onValues, ...content) {
  function onsubmit(event) {
    event.preventDefault();
    const values = [...new FormData(event.target, event.submitter)].filter(([, value]) => value);
    onValues(Object.fromEntries(values));
  }
  return h("form", { class: "fields", key, onsubmit }, content);
}

export function number(value) {
  return value?.toLocaleString("en", { maximumFractionDigits: value < 10 ? 1 : 0 });
}

export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export function span(seconds) {
  if (seconds == null) return null;
  const [unit, size] = [
    ["d", 86400],
    ["h", 3600],
    ["min", 60],
  ].find(([, s]) => seconds >= 2 * s) ?? ["s", 1];
  return `${Math.floor(seconds / size)} ${unit}`;
}

/** Each column is [heading, cell from row, class]. A narrow screen shows each row as a block. */
export function table(rows, keyOf, columns, ifEmpty) {
  if (!rows.length) return empty(ifEmpty);
  const shown = columns.filter(Boolean);
  const cell = (row, [title, content, style]) =>
    h(
      "td",
      {
        class: style,
        "data-label": typeof title === "string" && title,
      },
      content(row),
    );
  return h(
    "div",
    { class: "scroll" },
    h(
      "table",
      {},
      h(
        "thead",
        {},
        h(
          "tr",
          {},
          shown.map(([title, , style]) => h("th", { class: style }, title)),
        ),
      ),
      h(
        "tbody",
        {},
        rows.map((row) =>
          h(
            "tr",
            { key: keyOf(row) },
            shown.map((one) => cell(row, one)),
          ),
        ),
      ),
    ),
  );
}

/**
 * One page of a list, by the address's offset. `load` takes a limit and an offset.
 * If the list has shrunk to before that page, the address moves to one that is still there.
 */
export async function paged({ page, query, signal }, load, total) {
  let offset = Math.max(0, parseInt(query.offset) || 0);
  let rows = await load(PAGE + 1, offset);
  while (!rows.length && offset > 0) {
    const last = total == null ? Math.floor(offset / PAGE / 2) : Math.ceil(total / PAGE) - 1;
    offset = Math.max(0, Math.min(offset - PAGE, last * PAGE));
    rows = await load(PAGE + 1, offset);
    query.offset = offset;
    if (!signal.aborted) history.replaceState(null, "", address(page, query));
  }
  const [hasMore, shown] = [rows.length > PAGE, rows.slice(0, PAGE)];
  const to = (start, text) => link(page, { ...query, offset: Math.max(0, start) }, text);
  const range = `${number(offset + 1)} to ${number(offset + shown.length)}`;
  const pager = () =>
    (offset > 0 || hasMore) &&
    h(
      "p",
      { class: "pager" },
      offset > 0 && to(offset - PAGE, "Previous"),
      quiet(total == null ? range : `${range} of ${number(total)}`),
      hasMore && to(offset + PAGE, "Next"),
    );
  return { rows: shown, pager };
}
