// Calls to the daemon. The login lives in sessionStorage, so it ends with the tab.

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  /** Whether the same call may well work in a moment. */
  get isPassing() {
    return [0, 429, 502, 503, 504].includes(this.status);
  }
}

export const login = {
  get: () => JSON.parse(sessionStorage.getItem("login")),
  set: (value) => sessionStorage.setItem("login", JSON.stringify(value)),
};

const silence = () => new Refusal(0, "The daemon does not answer. Check that it is running.");
const unanswered = () => Promise.reject(silence());

/** Calls that go to one database, whatever the address comes to say meanwhile. */
export function connection(database, signal) {
  async function send(path, options) {
    const token = login.get()?.token;
    const headers = {
      Authorization: `Bearer ${token}`,
      "Brokerd-Database": encodeURIComponent(database),
      "Content-Type": "application/json",
    };
    const response = await fetch(`api/${path}`, { ...options, headers, signal }).catch(unanswered);
    if (response.ok) return response;
    const text = await response.text().catch(unanswered);
    const isJson = response.headers.get("Content-Type")?.startsWith("application/json");
    const why = isJson ? JSON.parse(text).error : text;
    if (response.status === 401 && token && token === login.get()?.token) {
      dispatchEvent(new CustomEvent("expired", { detail: why }));
    }
    throw new Refusal(response.status, why);
  }
  const posting = (path, body = {}) => send(path, { method: "POST", body: JSON.stringify(body) });
  const read = (response) => response.json().catch(unanswered);
  const get = (path, query = {}) => send(`${path}?${new URLSearchParams(query)}`).then(read);
  const post = (path, body) => posting(path, body).then(read);

  /** For an answer that is lines of progress, and then counts. */
  async function follow(path, body, onProgress) {
    const reader = (await posting(path, body)).body
      .pipeThrough(new TextDecoderStream())
      .getReader();
    for (let rest = ""; ;) {
      const { value, done } = await reader.read().catch(unanswered);
      if (done) throw silence();
      const lines = (rest + value).split("\n");
      rest = lines.pop();
      for (const report of lines.map((line) => JSON.parse(line))) {
        if (report.error) throw new Refusal(400, report.error);
        if (report.counts === null) throw silence();
        if (report.counts) return report.counts;
        onProgress(report.progress);
      }
    }
  }
  return {
    get,
    post,
    follow,
    view: (name, query) => get(`view/${name}`, query),
    find: (filters, limit, offset = 0) => post("find", { filters, limit, offset, is_whole: false }),
  };
}

/** What the user may not see is left out, so that the rest of a page still shows. */
export async function ifAllowed(answer, otherwise) {
  try {
    return await answer;
  } catch (error) {
    if (error.status === 403) return otherwise;
    throw error;
  }
}
