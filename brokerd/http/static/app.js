// Logging in, following the address, and keeping what is shown current or saying how old it is.

import { sleep } from "./actions.js";
import { address, here } from "./address.js";
import { connection, login } from "./api.js";
import { clusterPage, outboxesPage, schedulesPage } from "./background.js";
import { dialogPage, dialogsPage } from "./dialogs.js";
import { h, show } from "./dom.js";
import { figures, forget, sample } from "./figures.js";
import { mapPage } from "./map.js";
import { deadPage, failingPage, findPage, messagePage } from "./messages.js";
import { pill, span } from "./parts.js";
import { queuePage, queuesPage } from "./queues.js";
import { sendPage } from "./send.js";
import { transactionsPage, transmissionPage } from "./stuck.js";
import { Visit } from "./visit.js";

const INTERVAL = 2000;
const STALE = 5000;
/** Each page, with its tab's label or the page whose tab it is under. */
const PAGES = new Map(
  Object.entries({
    queues: [queuesPage, "Queues"],
    map: [mapPage, "Map"],
    find: [findPage, "Find"],
    failing: [failingPage, "Failing"],
    dead: [deadPage, "Dead letters"],
    transmission: [transmissionPage, "Transmission"],
    dialogs: [dialogsPage, "Dialogs"],
    transactions: [transactionsPage, "Transactions"],
    schedules: [schedulesPage, "Schedules"],
    outboxes: [outboxesPage, "Outboxes"],
    cluster: [clusterPage, "Cluster"],
    send: [sendPage, "Send"],
    queue: [queuePage, null, "queues"],
    message: [messagePage, null, "find"],
    dialog: [dialogPage, null, "dialogs"],
  }),
);

const $ = (selector) => document.querySelector(selector);
let visit = null;

function health(isSilent) {
  if (isSilent) return pill(figures.failure?.isPassing === false ? "refused" : "no answer", "bad");
  return (
    figures.status && (figures.status.healthy ? pill("healthy", "good") : pill("unhealthy", "bad"))
  );
}

/** It has a timer of its own, so a daemon that hangs cannot keep it from telling the age. */
function drawFrame() {
  if (!visit) return;
  const tab = PAGES.get(visit.page)[2] ?? visit.page;
  show(
    $("nav"),
    [...PAGES].map(
      ([page, [, label]]) =>
        label && h("a", { href: address(page), "aria-current": page === tab && "page" }, label),
    ),
  );
  show(
    $("#database"),
    [...new Set([visit.database, ...(figures.rights?.databases ?? [])])]
      .sort()
      .map((name) => h("option", { value: name, key: name }, name)),
  );
  if ($("#database").value !== visit.database) $("#database").value = visit.database;
  const [now, failure] = [Date.now(), figures.failure ?? visit.failure];
  const isSilent = Boolean(figures.failure) || (figures.at > 0 && now - figures.at > STALE);
  const age = visit.at ? now - Math.min(figures.at, visit.at) : 0;
  const why =
    failure?.message ??
    (isSilent
      ? "The daemon does not answer."
      : "It is slow to load, so it is refreshed more rarely.");
  show($("#health"), health(isSilent));
  show($("#age"), visit.at > 0 && `What is shown is ${span(age / 1000)} old. `, why);
  $("#age").hidden = !(failure || age > STALE);
  $("main").classList.toggle("stale", isSilent);
}

async function refresh(isUrgent) {
  const own = visit;
  if (!own) return;
  await sample(own.database);
  drawFrame();
  own.redraw();
  const loading = own.refresh(isUrgent).then(drawFrame);
  if (isUrgent) await loading;
}

function open() {
  if (!login.get()) return;
  const { page, database = login.get().database, query } = here();
  const place = { page: PAGES.has(page) ? page : "queues", database, query };
  history.replaceState(null, "", address(place.page, { database, ...query }));
  if (database !== visit?.database) forget();
  visit?.end();
  visit = new Visit(place, PAGES.get(place.page)[0]);
  document.title = `${database} · brokerd`;
  $("#user").textContent = login.get().user;
  $("#login").hidden = true;
  $("#console").hidden = false;
  visit.redraw();
  drawFrame();
  refresh(true);
}

function leave(why) {
  login.set(null);
  visit?.end();
  visit = null;
  for (const part of ["main", "#notices"]) $(part).replaceChildren();
  $("#console").hidden = true;
  $("#login").hidden = false;
  $("#login").database.value = here().database ?? $("#login").database.value;
  $("#login-error").textContent = why;
  $("#login-error").hidden = !why;
  $("#login").password.focus();
}

$("#login").addEventListener("submit", async (event) => {
  event.preventDefault();
  const { user, password, database } = Object.fromEntries(new FormData(event.target));
  event.target.password.value = "";
  $("#login button").disabled = true;
  // The rest of the address is about its own database.
  if (database !== (here().database ?? database))
    history.replaceState(null, "", address("queues", { database }));
  try {
    const { token } = await connection(database).post("login", { user, password, database });
    login.set({ token, user, database });
    open();
  } catch (error) {
    leave(error.message);
  }
  $("#login button").disabled = false;
});

$("#logout").addEventListener("click", () => {
  connection(visit.database)
    .post("logout")
    .catch(() => {}); // a daemon that is away has forgotten it
  leave("");
});

$("#database").addEventListener("change", ({ target }) => {
  location.hash = address(PAGES.get(visit.page)[2] ?? visit.page, { database: target.value });
});

// A click on the page that is already open loads it again.
$("nav").addEventListener("click", ({ target }) => target.hash === location.hash && refresh(true));
addEventListener("hashchange", open);
addEventListener("expired", ({ detail }) => leave(detail));
addEventListener("changed", async ({ detail: finished }) => {
  await refresh(true);
  finished();
  visit?.redraw();
});
document.addEventListener(
  "visibilitychange",
  () => document.hidden || (drawFrame(), refresh(false)),
);

forget();
if (login.get()) open();
else leave("");
setInterval(drawFrame, 1000);
for (;;) {
  await sleep(INTERVAL);
  await refresh(false);
}
