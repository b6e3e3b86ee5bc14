// Talk to the service.

import { ask } from "./dom.js";

export async function send(path, body) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(path, {
    method: body === undefined ? "GET" : "POST",
    headers: token ? { Authorization: `Bearer ${token}` } : {},
    body: body === undefined || body instanceof Blob ? body : JSON.stringify(body),
  }).catch(() => {
    throw new Error("The service does not answer. Is it still running?");
  });
  if (response.status === 401) {
    const given = await ask("token", {}, token ? "That is not its token." : "");
    if (given) {
      sessionStorage.setItem("token", given.token.trim());
      return send(path, body);
    }
  }
  if (!response.ok) {
    const { error } = await response.json().catch(() => ({ error: response.statusText }));
    throw Object.assign(new Error(error), { status: response.status });
  }
  return response;
}

export const call = async (path, body) => (await send(path, body)).json();

export const entityWithMentions = (id) => call(`entities/${encodeURIComponent(id)}?snippets=true&limit=10`);
