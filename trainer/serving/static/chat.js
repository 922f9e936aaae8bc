// The chat page's entry point: the conversation and its controls. Session storage keeps them across a reload.

import { Exchange } from "./exchange.js";
import { followOutput, isFollowingOutput, recoverFocus } from "./interaction.js";
import { pollMetadata, refreshMetadata, server, setApiKey } from "./server.js";
import { describeHistoryLimit, formatModelName, renderModelCard } from "./views.js";

const page = Object.fromEntries([...document.querySelectorAll("[id]")].map((node) => [node.id, node]));
const exchanges = [];

function addExchange(state) {
  const exchange = new Exchange(state, { getHistory, onChange });
  exchanges.push(exchange);
  page.transcript.append(exchange.node);
  return exchange;
}

function getHistory(exchange) {
  const system = page.systemField.hidden ? "" : page.system.value.trim();
  const turns = exchanges.slice(0, exchanges.indexOf(exchange)).flatMap(({ messages }) => messages);
  return system ? [{ role: "system", content: system }, ...turns] : turns;
}

function stopAll() {
  for (const exchange of exchanges) exchange.stop();
}

function onChange(exchange) {
  const isPending = exchanges.some(({ isPending }) => isPending);
  page.send.disabled = !server.model;
  page.send.hidden = isPending;
  page.stop.hidden = !isPending;
  page.restart.disabled = exchanges.length === 0;
  recoverFocus(page.prompt);
  if (isFollowingOutput() && exchange === exchanges.at(-1)) exchange?.scrollDown();
  saveItem("exchanges", JSON.stringify(exchanges));
}

function saveItem(key, value) {
  try {
    sessionStorage.setItem(key, value);
  } catch {
    sessionStorage.removeItem(key); // The quota is exceeded, and a reload must not restore an outdated value.
  }
}

for (const field of [page.system, page.prompt, page.seed]) {
  field.value = sessionStorage[field.id] ?? "";
  field.addEventListener("input", () => saveItem(field.id, field.value));
}

page.promptForm.addEventListener("submit", (event) => {
  event.preventDefault();
  if (!server.model || exchanges.some(({ isPending }) => isPending)) return;
  const prompt = page.prompt.value.trim();
  const isBlank = !/[^\s\p{C}]/u.test(prompt);
  page.status.textContent = isBlank ? "The prompt is blank: type something to send." : "";
  page.prompt.focus();
  if (isBlank) return;

  const seed = page.seed.value ? Number(page.seed.value) : Math.floor(Math.random() * 1e6);
  const method = server.model.methods.find(({ name }) => name === server.model.default);
  exchanges.at(-1)?.closeComparison();
  page.prompt.value = sessionStorage.prompt = "";
  followOutput();
  addExchange({ prompt, reply: { method, seed } }).generate();
});

page.prompt.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  page.promptForm.requestSubmit();
});

page.stop.addEventListener("click", stopAll);
addEventListener("pagehide", stopAll); // saves a partial reply before a reload

page.restart.addEventListener("click", () => {
  stopAll();
  exchanges.length = 0;
  page.transcript.replaceChildren();
  page.status.textContent = "";
  page.prompt.focus();
  onChange();
});

page.keyForm.addEventListener("submit", (event) => {
  event.preventDefault();
  setApiKey(page.key.value.trim());
});

page.connectionError.querySelector("button").addEventListener("click", refreshMetadata);

server.addEventListener("model", ({ detail: { isReplaced } }) => {
  page.model.textContent = formatModelName(server.model);
  page.historyLimit.textContent = describeHistoryLimit(server.model);
  page.card.replaceChildren(...renderModelCard(server.model.card));
  page.about.hidden = false;
  page.systemField.hidden = !server.model.supports_system_prompt;
  page.system.placeholder = server.model.default_system_prompt || "The model’s default";
  if (isReplaced) page.status.textContent = `The server has a new model: ${formatModelName(server.model)}.`;
  if (!exchanges.length) JSON.parse(sessionStorage.exchanges ?? "[]").forEach(addExchange);
  for (const exchange of exchanges) exchange.handleModelChange();
  onChange(exchanges.at(-1));
});

server.addEventListener("state", () => {
  const { error } = server;
  const isUnauthorized = error?.status === 401;
  page.connectionError.hidden = !error;
  page.connectionError.querySelector("button").hidden = isUnauthorized;
  page.keyForm.hidden = !isUnauthorized;
  const [alert, message] = [page.connectionError.querySelector("p"), error ? describeError(error) : ""];
  if (alert.textContent !== message) alert.textContent = message; // else screen readers announce every poll
  recoverFocus(page.prompt);
});

function describeError({ status, hadKey, message }) {
  if (status === 401) return hadKey ? "That is not this server’s API key." : "This server needs its API key.";
  if (status) return `The server returned an error: ${message}.`;
  return "The server does not answer: it has stopped or stalled.";
}

pollMetadata();
