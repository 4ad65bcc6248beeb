// Building blocks. Strings only ever become text nodes, so no name or body can become markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return node;
}

export const h = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const address = (page, query) => `#${page}?${new URLSearchParams(query)}`;
export const link = (page, query, ...text) => h("a", { href: address(page, query) }, text);
export const dialogLink = (handle) =>
  handle && link("dialog", { handle }, h("code", {}, handle.slice(-12)));
export const pill = (text, tone = "") => h("span", { class: `pill ${tone}` }, text);
export const quiet = (text) => h("span", { class: "quiet" }, text);
export const body = (text) => (text ? h("pre", {}, text) : quiet(text === null ? "hidden" : "empty"));
export const time = (iso) => iso && h("time", { title: iso }, new Date(iso).toLocaleString());
export const card = (title, ...children) =>
  h("section", { class: "card" }, title && h("h2", {}, title), children);
export const tile = (label, value, tone = "") =>
  h("div", { class: `card tile ${tone}` }, quiet(label), h("strong", {}, value));

export function number(value) {
  return value?.toLocaleString("en", { maximumFractionDigits: value < 10 ? 1 : 0 });
}

export function span(seconds) {
  if (seconds == null) return null;
  const [unit, size] = [["d", 86400], ["h", 3600], ["min", 60]].find(([, s]) => seconds >= 2 * s)
    ?? ["s", 1];
  return `${Math.floor(seconds / size)} ${unit}`;
}

/** Each column is [heading, cell from row, class]. */
export function table(rows, columns, empty) {
  if (!rows.length) return h("p", { class: "empty" }, empty);
  const cells = (tag, content) => columns.map((one) => h(tag, { class: one[2] }, content(one)));
  return h("div", { class: "scroll" }, h("table", {},
    h("thead", {}, h("tr", {}, cells("th", ([heading]) => heading))),
    h("tbody", {}, rows.map((row) => h("tr", {}, cells("td", ([, cell]) => cell(row)))))));
}

export const PAGE = 50;

/** Asks for one row more than a page, which tells `pager` whether there is another. */
export const paged = (query) => ({ ...query, limit: PAGE + 1 });

export function pager(page, query, rows) {
  const offset = Number(query.offset ?? 0);
  const to = (start, text) => link(page, { ...query, offset: Math.max(0, start) }, text);
  const links = [offset > 0 && to(offset - PAGE, "Previous"), rows.length > PAGE && to(offset + PAGE, "Next")];
  return links.some(Boolean) && h("p", { class: "pager" }, links);
}

export function notify(text, tone) {
  const notice = document.getElementById("notice");
  notice.textContent = text;
  notice.className = `note ${tone}`;
  notice.hidden = !text;
}
