// The page's API client. It uses the same Chat Completions endpoint as any other client.

import { fetchJson, sendRequest, throwNetworkError } from "./common.js";

const POLL_INTERVAL_MS = 3_000;
const METADATA_TIMEOUT_MS = 5_000;

/** Fires "model" on a reconnection or a model change, and "state" whenever `error` may have changed. */
export const server = Object.assign(new EventTarget(), { model: null, error: null });
let activeStreamCount = 0;

export function setApiKey(key) {
  sessionStorage.apiKey = key;
  refreshMetadata();
}

function getAuthHeaders() {
  return sessionStorage.apiKey ? { Authorization: `Bearer ${sessionStorage.apiKey}` } : {};
}

export async function refreshMetadata() {
  try {
    const model = await fetchJson("metadata", null, AbortSignal.timeout(METADATA_TIMEOUT_MS), getAuthHeaders());
    const { model: previousModel, error: previousError } = server;
    const isReplaced = Boolean(previousModel) && previousModel.fingerprint !== model.fingerprint;
    Object.assign(server, { model, error: null });
    if (!previousModel || previousError || isReplaced) {
      server.dispatchEvent(new CustomEvent("model", { detail: { isReplaced } }));
    }
  } catch (error) {
    server.error = Object.assign(error, { hadKey: "Authorization" in getAuthHeaders() });
  }
  server.dispatchEvent(new Event("state"));
}

/** Skips the poll while a reply is streaming, because browsers allow few connections per host. */
export async function pollMetadata() {
  if (!server.model || !(document.hidden || activeStreamCount)) await refreshMetadata();
  setTimeout(pollMetadata, POLL_INTERVAL_MS);
}

/** Yields the single choice of each streamed chunk. */
export async function* streamCompletion(request, signal) {
  activeStreamCount += 1;
  try {
    const body = { ...request, stream: true };
    const response = await sendRequest("v1/chat/completions", { body, signal, headers: getAuthHeaders() });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let buffer = ""; ; ) {
      const { value, done } = await reader.read().catch(throwNetworkError);
      if (done) throwNetworkError();
      const events = (buffer + value).split("\n\n");
      buffer = events.pop();
      for (const data of events.map((event) => event.slice("data: ".length))) {
        if (data === "[DONE]") return;
        const { error, choices, system_fingerprint: fingerprint } = JSON.parse(data);
        if (error) throw new Error(error.message);
        if (fingerprint !== server.model.fingerprint) await refreshMetadata();
        signal.throwIfAborted();
        yield choices[0];
      }
    }
  } catch (error) {
    if (!signal.aborted) refreshMetadata();
    throw error;
  } finally {
    activeStreamCount -= 1;
  }
}
