// Controls the rating page. The next item is displayed only after the server has saved the current rating.

import { fetchJson } from "./common.js";
import * as item from "./item.js";

const REQUEST_TIMEOUT_SECONDS = 10;

const getElement = (id) => document.getElementById(id);

let rater = sessionStorage.getItem("rater");
let pageState = null; // the server's latest response
let submission = null; // retries resend the same rating, because the server may have saved the first request

async function postJson(url, body) {
  const signal = AbortSignal.timeout(1000 * REQUEST_TIMEOUT_SECONDS);
  return fetchJson(url, body, signal).catch((error) => {
    throw signal.aborted ? new Error(`the server did not answer within ${REQUEST_TIMEOUT_SECONDS} seconds`) : error;
  });
}

function showView(viewId) {
  for (const id of ["login", "name-conflict", "item", "finished"]) getElement(id).hidden = id !== viewId;
  getElement("logout").hidden = getElement("progress").hidden = !["item", "finished"].includes(viewId);
}

function setMessage(id, text) {
  Object.assign(getElement(id), { textContent: text, hidden: !text });
}

function setSaveButton(text, isBusy = false) {
  getElement("save").textContent = text;
  getElement("save").disabled = getElement("logout").disabled = isBusy;
}

function showLoginForm(name) {
  showView("login");
  getElement("name").value = name;
  getElement("name").focus();
}

function showNameConflict() {
  showView("name-conflict");
  const countText = pageState.rated === 1 ? "1 rating" : `${pageState.rated} ratings`;
  setMessage("name-in-use", `Someone has already started as “${rater}”, and has given ${countText}. Was that you?`);
  getElement("rename").focus();
}

function renderPageState() {
  sessionStorage.setItem("rater", rater);
  sessionStorage.setItem("study", pageState.study);
  submission = null;
  showView(pageState.item ? "item" : "finished");
  getElement("progress").textContent = `${rater}: ${pageState.rated} rated, ${pageState.left} to go`;
  setMessage("unconfirmed", "");
  setSaveButton("Save and go on");
  if (pageState.item) item.renderItem(pageState);
}

async function logIn() {
  const button = getElement("login").querySelector("button");
  button.disabled = getElement("name").readOnly = true;
  try {
    pageState = await postJson("next", { rater });
    const isOwnTab = sessionStorage.getItem("rater") === rater && sessionStorage.getItem("study") === pageState.study;
    if (pageState.name_in_use && !isOwnTab) showNameConflict();
    else renderPageState();
  } catch (error) {
    showLoginForm(rater);
    setMessage("error", `Cannot start: ${error.message}.`);
  }
  button.disabled = getElement("name").readOnly = false;
}

async function saveRating() {
  submission ??= { study: pageState.study, rater, item: pageState.item.number, ...item.getAnswers(pageState) };
  item.disableInputs();
  setMessage("error", "");
  setSaveButton("Saving…", true);
  try {
    pageState = await postJson("ratings", submission);
    renderPageState();
  } catch (error) {
    if (error.status === 409) {
      setMessage("error", `Not saved: ${error.message}.`); // a conflict is not retryable
      return logIn();
    }
    const hint = "It may have been saved, so your answers stay as you sent them. Try again: they will count once.";
    setMessage("unconfirmed", `Your rating is not confirmed: ${error.message}. ${hint}`);
    setSaveButton("Try again");
    getElement("save").focus();
  }
}

getElement("login").addEventListener("submit", (event) => {
  event.preventDefault();
  rater = getElement("name").value.trim();
  setMessage("error", "");
  logIn();
});

getElement("item").addEventListener("submit", (event) => {
  event.preventDefault();
  saveRating();
});

// Ignore the second click of a double click on Start, which lands on these buttons.
getElement("resume").addEventListener("click", (event) => event.detail < 2 && renderPageState());
getElement("rename").addEventListener("click", (event) => event.detail < 2 && showLoginForm(rater));

getElement("logout").addEventListener("click", () => {
  sessionStorage.clear();
  setMessage("error", "");
  showLoginForm("");
});

if (rater) logIn();
else showLoginForm("");
