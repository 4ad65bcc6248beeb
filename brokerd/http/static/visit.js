// One visit to a page. A page loads its data, and returns a function that draws it.

import { connection } from "./api.js";
import { h, show } from "./dom.js";
import { figures } from "./figures.js";
import { empty, line, link } from "./parts.js";

// What takes the daemon long is asked for more rarely: after so many times its own duration.
const [PAGE_REST, COSTLY_REST] = [3, 10];

export class Visit {
  /** When the data that is shown was asked for, and why no newer data has come. */
  at = 0;
  failure = null;
  /** The page's own, from one refresh to the next. */
  memory = {};
  /** What of the page stays if its load is refused, such as the form that was filled in wrongly. */
  aboveError = () => null;
  #load;
  #draw = () => empty("Loading…");
  #abort = new AbortController();
  #latest = 0;
  #restsUntil = 0;
  #costly = new Map();

  constructor({ page, database, query }, load) {
    Object.assign(this, { page, database, query, signal: this.#abort.signal });
    this.daemon = connection(database, this.signal);
    this.#load = load;
  }

  end() {
    this.#abort.abort();
  }

  redraw() {
    if (!this.signal.aborted)
      show(document.querySelector("main"), figures.rights ? this.#draw() : empty("Loading…"));
  }

  /** An urgent refresh overtakes one that is under way, and trusts nothing that it has kept. */
  async refresh(isUrgent) {
    if (!figures.rights || !(isUrgent || Date.now() >= this.#restsUntil)) return;
    if (isUrgent) this.#costly.clear();
    const [own, began] = [++this.#latest, Date.now()];
    this.#restsUntil = Infinity;
    let [draw, failure] = [null, null];
    try {
      draw = figures.rights.database ? await this.#load(this) : () => this.#stranded();
    } catch (error) {
      if (error.isPassing) failure = error;
      else
        draw = () => [
          this.aboveError(),
          h("p", { class: "note bad", role: "alert" }, error.message),
        ];
    }
    if (own !== this.#latest) return;
    this.#restsUntil = failure ? 0 : Date.now() + Math.min(60000, PAGE_REST * (Date.now() - began));
    this.failure = failure;
    if (draw) [this.#draw, this.at] = [draw, began];
    this.redraw();
  }

  /** A part that takes long: its `value`, with the time `at` which it was asked for. */
  async costly(name, load) {
    const [kept, at, own] = [this.#costly.get(name), Date.now(), this.#latest];
    if (kept && at < kept.restsUntil) return kept;
    const value = await load();
    const fresh = { value, at, restsUntil: Date.now() + COSTLY_REST * (Date.now() - at) };
    if (own === this.#latest) this.#costly.set(name, fresh);
    return fresh;
  }

  #stranded() {
    const { databases } = figures.rights;
    return h(
      "div",
      { class: "note warn", role: "alert" },
      `There is no database ${this.database}, or you may not connect to it. `,
      databases.length ? "Choose another:" : "Ask an admin for the permission to connect.",
      databases.map((database) => line(link("queues", { database }, database))),
    );
  }
}
