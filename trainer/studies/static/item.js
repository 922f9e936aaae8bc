// Renders the form for one study item, and handles its pointer and keyboard input.

import { createElement, createReplyParagraph } from "./common.js";

const TURN_SEPARATOR = "\x1e";
const PREFERENCES = { first: "Reply A", second: "Reply B", neither: "No preference" };
const CLICK_GUARD_MILLISECONDS = 500; // an earlier click was intended for the previous item

const getElement = (id) => document.getElementById(id);
const form = getElement("item");
const getQuestions = () => [...form.querySelectorAll("fieldset")];
const isUnanswered = (fieldset) => !fieldset.querySelector(":checked");

let wasClicked = false; // whether the current item has received a single click
let isArrowDown = false;

export function renderItem({ item, grades, criteria, side_by_side: sideBySide }) {
  const turns = item.prompt.split(TURN_SEPARATOR);
  getElement("prompt").textContent = turns.pop();
  getElement("turns").replaceChildren(...turns.map((turn) => createElement("li", { dir: "auto" }, turn)));
  getElement("history").hidden = turns.length === 0;
  getElement("context").classList.toggle("short", getElement("context").offsetHeight < innerHeight / 4);

  getElement("replies").classList.toggle("side-by-side", sideBySide);
  const cards = item.replies.map((text, replyIndex) => createReplyCard(text, replyIndex, criteria, grades));
  getElement("replies").replaceChildren(...cards);
  const preference = createQuestion("preference", "Which reply is better?", Object.entries(PREFERENCES));
  getElement("preference").replaceChildren(...(sideBySide ? [preference] : []));
  getElement("preference").hidden = !sideBySide;

  wasClicked = false;
  form.animate({ opacity: [0.4, 1], pointerEvents: ["none", "none"] }, CLICK_GUARD_MILLISECONDS);
  focusQuestion(getQuestions()[0]);
  scrollTo(0, 0);
}

export function getAnswers({ item, criteria }) {
  const formData = new FormData(form);
  const grades = item.replies.map((_, replyIndex) =>
    Object.fromEntries(criteria.map(({ name }) => [name, Number(formData.get(`${replyIndex}-${name}`))])),
  );
  return { grades, preference: formData.get("preference") };
}

export function disableInputs() {
  for (const fieldset of getQuestions()) fieldset.disabled = true;
}

function createReplyCard(text, replyIndex, criteria, grades) {
  const fieldsets = criteria.map((criterion) => {
    const options = grades.map((grade, index) => [index + 1, grade, criterion.rubric[index]]);
    return createQuestion(`${replyIndex}-${criterion.name}`, criterion.question, options);
  });
  const title = createElement("h2", {}, `Reply ${String.fromCharCode(65 + replyIndex)}`);
  const container = createElement("div", { className: "questions" }, ...fieldsets);
  return createElement("section", { className: "card" }, title, createReplyParagraph(text), container);
}

/** Creates a radio group. Each of `options` is [value, label, description], and the key n selects the n-th. */
function createQuestion(name, text, options) {
  const labels = options.map(([value, label, description], index) => {
    const input = createElement("input", { type: "radio", name, value, required: true });
    const rubric = description ? createElement("span", { className: "muted" }, `: ${description}`) : "";
    return createElement("label", {}, input, createElement("kbd", {}, String(index + 1)), ` ${label}`, rubric);
  });
  return createElement("fieldset", {}, createElement("legend", {}, text), createElement("div", { className: "options" }, ...labels));
}

/** Moves the focus to `fieldset`, or to the Save button if `fieldset` is undefined. */
function focusQuestion(fieldset, { shouldScroll = true } = {}) {
  const control = fieldset?.querySelector(":checked") ?? fieldset?.querySelector("input") ?? getElement("save");
  control.focus({ preventScroll: true });
  if (shouldScroll) (fieldset ?? control).scrollIntoView({ block: "nearest" });
}

/** Searches cyclically from `fieldset`. Skipping answered questions keeps the next key from overwriting an answer. */
function findNextUnanswered(fieldset) {
  const fieldsets = getQuestions();
  return [...fieldsets.slice(fieldsets.indexOf(fieldset)), ...fieldsets].find(isUnanswered);
}

/** A correction moves on to the very next question, so that keys retrace the questions that Backspace passed. */
function answerQuestion(fieldset, optionIndex) {
  const input = fieldset.querySelectorAll("input:enabled")[optionIndex];
  if (!input) return;
  const fieldsets = getQuestions();
  const revisited = isUnanswered(fieldset) ? undefined : fieldsets[fieldsets.indexOf(fieldset) + 1];
  input.checked = true;
  focusQuestion(revisited ?? findNextUnanswered(fieldset));
}

form.addEventListener("click", (event) => {
  if (event.detail > 1 && !wasClicked) return event.preventDefault(); // second click of a double click on Save
  wasClicked ||= event.detail === 1;
  const fieldset = event.target.closest("input")?.closest("fieldset");
  // Arrow keys also fire click events. Scroll only for keyboard input, so the page does not move under the pointer.
  if (fieldset && !isArrowDown) focusQuestion(findNextUnanswered(fieldset), { shouldScroll: event.detail === 0 });
});

document.addEventListener("keyup", () => (isArrowDown = false));

document.addEventListener("keydown", (event) => {
  isArrowDown = event.key.startsWith("Arrow");
  if (form.hidden || event.ctrlKey || event.metaKey || event.altKey) return;
  // `event.code` is checked too, because some keyboard layouts need Shift for digits.
  const digit = /^[1-9]$/.test(event.key) ? event.key : event.code.match(/^Digit([1-9])$/)?.[1];
  const isSaveKey = event.key === "Enter" && !event.target.matches("#logout");
  if (!digit && !isSaveKey && event.key !== "Backspace") return;
  event.preventDefault();
  if (event.repeat) return; // auto-repeat must not answer further questions
  if (isSaveKey) return getElement("save").click();

  const fieldsets = getQuestions();
  const current =
    fieldsets.find((fieldset) => fieldset.contains(document.activeElement)) ?? fieldsets.find(isUnanswered);
  if (!digit) focusQuestion(current ? fieldsets[Math.max(fieldsets.indexOf(current) - 1, 0)] : fieldsets.at(-1));
  else if (current) answerQuestion(current, digit - 1);
});
