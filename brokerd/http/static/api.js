// Calls to the daemon. The login lives in sessionStorage, so it ends with the tab.

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const login = {
  get: () => JSON.parse(sessionStorage.getItem("login")),
  set: (value) => sessionStorage.setItem("login", JSON.stringify(value)),
};

async function call(path, options) {
  const token = login.get()?.token;
  const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json" };
  let response;
  try {
    response = await fetch(`api/${path}`, { ...options, headers });
  } catch {
    throw new Refusal(0, "The daemon does not answer. Check that it is running.");
  }
  const isJson = response.headers.get("Content-Type")?.startsWith("application/json");
  const answer = isJson ? await response.json() : { error: await response.text() };
  if (response.ok) return answer;
  if (response.status === 401 && token && token === login.get()?.token) {
    dispatchEvent(new CustomEvent("expired", { detail: answer.error }));
  }
  throw new Refusal(response.status, answer.error);
}

export const get = (path, query = {}) => call(`${path}?${new URLSearchParams(query)}`);
export const post = (path, body = {}) => call(path, { method: "POST", body: JSON.stringify(body) });
export const view = (name, query) => get(`view/${name}`, query);

/** What the user may not see is left out, so that the rest of a page still shows. */
export async function ifAllowed(answer, otherwise) {
  try {
    return await answer;
  } catch (error) {
    if (error.status === 403) return otherwise;
    throw error;
  }
}
