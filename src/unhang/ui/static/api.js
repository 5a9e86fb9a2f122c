// Requests to the server that served this page.

const PATIENCE = 15_000;
const token = new URLSearchParams(location.search).get("token");

export class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** The answer's JSON. Throws a Refusal, whose message is for a person. */
export async function ask(path, method = "GET") {
  let response, body;
  try {
    const headers = { Authorization: `Bearer ${token}` };
    response = await fetch(`api/${path}`, { method, headers, signal: AbortSignal.timeout(PATIENCE) });
    body = await response.text();
  } catch {
    throw new Refusal("unhang ui does not answer. If it was stopped, start it and open its new link.");
  }
  const isJson = response.headers.get("Content-Type") === "application/json";
  if (response.ok && isJson) return JSON.parse(body);
  throw new Refusal(isJson ? JSON.parse(body).error : body, response.status);
}
