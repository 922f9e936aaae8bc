// DOM and HTTP utilities for the model page and the rating page.

/** Creates an element. Strings in `children` become text nodes, so prompts and replies are never parsed as HTML. */
export function createElement(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export function createReplyParagraph(text) {
  return text.trim()
    ? createElement("p", { className: "reply", dir: "auto" }, text)
    : createElement("p", { className: "reply muted" }, "(an empty reply)");
}

/** Sends a GET, or a POST if `body` is set. Errors have a user-facing `message`, and `status` for HTTP errors. */
export async function sendRequest(url, { body, ...options }) {
  const postOptions = body && { method: "POST", body: JSON.stringify(body) };
  const response = await fetch(url, { ...postOptions, ...options }).catch(throwNetworkError);
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  const message = error?.message ?? error ?? `the server answered with status ${response.status}`;
  throw Object.assign(new Error(message), { status: response.status });
}

export async function fetchJson(url, body, signal, headers) {
  const response = await sendRequest(url, { body, signal, headers });
  return response.json().catch(throwNetworkError);
}

export function throwNetworkError() {
  throw new Error("the server does not answer");
}
