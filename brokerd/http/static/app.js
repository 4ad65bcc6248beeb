// Logging in, choosing the page, and keeping its figures fresh.

import { ifAllowed, login, post, view } from "./api.js";
import { dialogPage, dialogsPage } from "./dialogs.js";
import { h, notify, pill } from "./dom.js";
import { figures, forget, sample } from "./figures.js";
import { mapPage } from "./map.js";
import { queuePage, queuesPage } from "./queues.js";
import { deadPage, transactionsPage, transmissionPage } from "./stuck.js";

const INTERVAL = 2000;
const PAGES = new Map(Object.entries({
  queues: queuesPage, queue: queuePage, map: mapPage, dialogs: dialogsPage, dialog: dialogPage,
  transmission: transmissionPage, dead: deadPage, transactions: transactionsPage,
}));

const $ = (selector) => document.querySelector(selector);
let liveParts = [];
let visit = 0; // a slow page must not replace a later one

async function showPage() {
  if (!login.get()) return;
  const own = ++visit;
  const [wanted, query] = location.hash.slice(1).split("?");
  const name = PAGES.has(wanted) ? wanted : "queues";
  for (const tab of document.querySelectorAll("nav a")) {
    tab.ariaCurrent = tab.hash.startsWith(`#${name}`) ? "page" : null;
  }
  const parts = [];
  function live(draw) {
    const part = h("div", { class: "live" });
    part.redraw = () => part.replaceChildren(...h("div", {}, draw()).childNodes);
    part.redraw();
    parts.push(part);
    return part;
  }
  const content = await PAGES.get(name)(Object.fromEntries(new URLSearchParams(query)), live)
    .catch((error) => h("p", { class: "note bad", role: "alert" }, error.message));
  if (own === visit) {
    liveParts = parts;
    $("main").replaceChildren(h("div", { class: "live" }, content));
  }
}

async function refresh() {
  let health;
  try {
    await sample();
    const { status } = figures;
    health = status && (status.healthy ? pill("healthy", "good") : pill("unhealthy", "bad"));
  } catch (error) {
    health = h("span", { class: "pill bad", title: error.message },
      error.status === 403 ? "not permitted" : "no answer");
  }
  $("#health").replaceChildren(health ?? "");
  // Redrawing would take away what is being selected, clicked or reached by the keyboard.
  const isSelecting = !getSelection().isCollapsed;
  for (const part of liveParts) {
    if (!isSelecting && !part.querySelector(":active, :focus-visible")) part.redraw();
  }
}

async function enter() {
  const { user, database } = login.get();
  forget();
  $("#user").textContent = user;
  $("#login").hidden = true;
  $("#console").hidden = false;
  await refresh();
  await showPage();
  const rows = await ifAllowed(view("databases", { limit: 1000 }), []).catch(() => []);
  $("#database").replaceChildren(...[...new Set([database, ...rows.map((row) => row.name)])].sort()
    .map((name) => h("option", { value: name, selected: name === database }, name)));
}

function leave(why) {
  login.set(null);
  forget();
  visit++;
  liveParts = [];
  notify("");
  $("main").replaceChildren();
  $("#console").hidden = true;
  $("#login").hidden = false;
  $("#login-error").textContent = why;
  $("#login-error").hidden = !why;
  $("#login").password.focus();
}

$("#login").addEventListener("submit", async (event) => {
  event.preventDefault();
  const { user, password, database } = Object.fromEntries(new FormData(event.target));
  event.target.password.value = "";
  $("#login button").disabled = true;
  try {
    const { token } = await post("login", { user, password, database });
    login.set({ token, user, database });
    enter();
  } catch (error) {
    leave(error.message);
  }
  $("#login button").disabled = false;
});

$("#logout").addEventListener("click", async () => {
  await post("logout").catch(() => {}); // a daemon that is away has forgotten the login
  leave("");
});

$("#database").addEventListener("change", async ({ target }) => {
  try {
    await post("database", { database: target.value });
    login.set({ ...login.get(), database: target.value });
    notify("");
    await enter();
  } catch (error) {
    target.value = login.get()?.database;
    notify(error.message, "bad");
  }
});

// A click on the page that is already open loads it again.
$("nav").addEventListener("click", ({ target }) => target.hash === location.hash && showPage());
addEventListener("hashchange", () => { notify(""); showPage(); });
addEventListener("changed", showPage);
addEventListener("expired", ({ detail }) => leave(detail));

if (login.get()) await enter();
else leave("");
for (;;) {
  await new Promise((resolve) => setTimeout(resolve, INTERVAL));
  if (login.get()) await refresh();
}
