// Changing things: one action at a time, with its outcome on screen.

import { h, show } from "./dom.js";

const MOST_NOTICES = 3;
const GOOD_NEWS_LASTS = 15000;
const DOUBLE_CLICK = 700; // for so long after a click, nothing takes the place of what was clicked

const TREMOR = 4; // pixels

let isActing = false;
let aim = {};

export const sleep = (time) => new Promise((resolve) => setTimeout(resolve, time));

/** Returns a function that fills the notice, and later changes it. */
export function notice() {
  const [box, node] = [document.getElementById("notices"), h("div")];
  let timer;
  return (tone, ...content) => {
    clearTimeout(timer);
    if (tone === null) return node.remove();
    node.className = `note ${tone}`;
    node.role = tone === "bad" ? "alert" : "status";
    const close = h("button", { "aria-label": "Dismiss", onclick: () => node.remove() }, "×");
    show(node, h("div", {}, content), close);
    if (!node.isConnected) box.append(node);
    while (box.children.length > MOST_NOTICES) box.firstChild.remove();
    if (tone === "good") timer = setTimeout(() => node.remove(), GOOD_NEWS_LASTS);
  };
}

export const progress = (label, done) => [label, h("progress", { value: done })];

/** `work` gets a notice to report in. Until the page shows its effects, no other action starts. */
export async function perform(context, work) {
  if (isActing) return;
  isActing = true;
  context.redraw();
  const [tell, calm] = [notice(), sleep(DOUBLE_CLICK)];
  try {
    await work(tell);
  } catch (error) {
    tell("bad", error.message);
  }
  await calm;
  const finished = () => {
    isActing = false;
  };
  dispatchEvent(new CustomEvent("changed", { detail: finished }));
}

/** Attributes for a button that performs. It keeps the keyboard's focus, as a disabled one would not. */
export const performing = (style) => ({ class: style, "aria-disabled": isActing && "true" });

/** `work` also learns whether the click may have been meant for a row that was there before. */
export function action(context, label, work, style) {
  function onclick({ detail, target }) {
    const isUnsure = detail > 0 && aim.row !== rowOf(target);
    if (detail < 2) perform(context, (tell) => work(tell, isUnsure));
  }
  return h("button", { ...performing(style), type: "button", onclick }, label);
}

const rowOf = (node) => node.closest("tr")?.dataset.key;

// Lists move under a pointer that rests, so this keeps the row at which it was last aimed.
function noteAim({ pageX: x, pageY: y, target }) {
  if (!(Math.hypot(x - aim.x, y - aim.y) < TREMOR)) aim = { x, y, row: rowOf(target) };
}
addEventListener("pointermove", noteAim);
addEventListener("pointerdown", noteAim);
addEventListener("hashchange", () => {
  aim = {};
});
