// Requests to the server that served this page.

import { keepKey, sign } from "./key.js";

const PATIENCE = 15_000;
const UNAUTHORIZED = 401;
let token = new URLSearchParams(location.search).get("token") ?? "";

export class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** The answer's JSON. Throws a Refusal, whose message is for a person. */
export async function ask(path, method = "GET") {
  let { response, body } = await send(path, method);
  const renewed = response.status === UNAUTHORIZED && (await sign(response.headers.get("Unhang-Challenge")));
  if (renewed) {
    token = renewed; // The server has been restarted.
    ({ response, body } = await send(path, method));
  }
  const isJson = response.headers.get("Content-Type") === "application/json";
  if (response.ok && isJson) return JSON.parse(body);
  throw new Refusal(isJson ? JSON.parse(body).error : body, response.status);
}

/** If this is the first browser to use the link, it is given the means to outlast a restart. */
export async function pair() {
  const { key } = await ask("pair", "POST").catch(() => ({}));
  if (key) await keepKey(key);
}

async function send(path, method) {
  try {
    const headers = { Authorization: `Bearer ${token}` };
    const response = await fetch(`api/${path}`, { method, headers, signal: AbortSignal.timeout(PATIENCE) });
    return { response, body: await response.text() };
  } catch {
    throw new Refusal("unhang ui does not answer. If it was stopped, start it again on the same port.");
  }
}
