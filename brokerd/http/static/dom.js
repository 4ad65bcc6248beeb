// Making and updating nodes. Strings only ever become text nodes, so nothing can become markup.

const HANDLERS = ["onclick", "oninput", "onchange", "onsubmit"];

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (HANDLERS.includes(name) || name === "checked") node[name] = value;
    else if (value != null && value !== false)
      node.setAttribute(name === "key" ? "data-key" : name, value);
  }
  node.append(
    ...children.flat(Infinity).filter((child) => child != null && child !== false && child !== ""),
  );
  return node;
}

export const h = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/**
 * Makes a node's children like the given ones, and keeps every node that it can. So focus, typing,
 * selections and scrolling outlast a refresh. A node with a `key` only ever stands for that thing.
 */
export function show(node, ...content) {
  patchChildren(node, h("div", {}, content));
}

function patchChildren(node, model) {
  const identity = (one) => `${one.nodeName} ${one.dataset?.key ?? ""}`;
  const spare = new Map();
  for (const child of node.childNodes) {
    if (!spare.has(identity(child))) spare.set(identity(child), []);
    spare.get(identity(child)).push(child);
  }
  const children = [...model.childNodes].map((wanted) => {
    const kept = spare.get(identity(wanted))?.shift();
    if (kept) patch(kept, wanted);
    return kept ?? wanted;
  });
  for (const unused of [...spare.values()].flat()) unused.remove();
  children.forEach((child, index) => {
    if (node.childNodes[index] !== child) node.insertBefore(child, node.childNodes[index] ?? null);
  });
}

function patch(node, model) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== model.data) node.data = model.data;
    return;
  }
  for (const name of node.getAttributeNames()) {
    if (!model.hasAttribute(name) && name !== "open") node.removeAttribute(name);
  }
  for (const { name, value } of model.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  for (const name of HANDLERS) node[name] = model[name];
  if (node.type === "checkbox") node.checked = model.checked;
  patchChildren(node, model);
}
