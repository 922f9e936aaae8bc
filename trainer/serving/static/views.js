// Stateless rendering and formatting functions.

import { createElement } from "./common.js";

export function createCaption(text) {
  return createElement("p", { className: "muted small" }, text);
}

export function createButton(label, onclick) {
  return createElement("button", { type: "button", className: "small", onclick }, label);
}

export function formatModelName({ name, version }) {
  return `${name}, version ${version}`;
}

export function formatNumber(value, digits) {
  return value?.toFixed(digits) ?? "–";
}

export function describeHistoryLimit({ history, context_length: contextLength }) {
  if (contextLength) return `It reads the whole conversation, within a context of ${contextLength} tokens.`;
  if (history === 0) return "It reads only your latest prompt.";
  return `It reads your prompt and up to ${history} earlier ${history === 1 ? "turn" : "turns"}.`;
}

/** Supports only the Markdown that model cards use: headings, lists and code spans. */
export function renderModelCard(markdown) {
  return markdown.trim().split("\n\n").map((block) => {
    if (block.startsWith("#")) return createElement("h2", {}, block.replace(/^#+ /, ""));
    const parts = block.replace(/^- /gm, "• ").split(/(`+)(.+?)\1/); // text, fence, code, text, ...
    return createElement("p", {}, ...parts.map((part, index) => [part, "", createElement("code", {}, part.trim())][index % 3]));
  });
}

export function renderExplanation(details) {
  const { chosen, candidates, candidate_scores: scores, candidate_log_probabilities: logProbs } = details;
  const createNumberCell = (tag, text) => createElement(tag, { className: "number" }, text);
  const segments = chosen
    .filter((chosenBeam) => chosenBeam >= 0) // -1 pads the segments after the end of the reply
    .map((chosenBeam, segment) => {
      const title = createElement("th", {}, `Segment ${segment + 1}`);
      const rows = candidates[segment].map((text, beam) =>
        createElement(
          "tr",
          { className: beam === chosenBeam ? "chosen" : "" },
          createElement(
            "td",
            { dir: "auto" },
            beam === chosenBeam ? createElement("b", {}, "Kept: ") : "",
            text || "(the reply ends)",
          ),
          createNumberCell("td", formatNumber(logProbs[segment][beam], 2)),
          createNumberCell("td", formatNumber(scores[segment][beam], 2)),
        ),
      );
      const header = createElement("tr", {}, title, createNumberCell("th", "log P"), createNumberCell("th", "Score"));
      return createElement("tbody", {}, header, ...rows);
    });
  return createElement(
    "details",
    { className: "card explanation" },
    createElement("summary", {}, "How segment sampling chose its reply"),
    createCaption(
      "The highest score wins each segment. A score starts from the candidate’s log-probability after this prompt, " +
        "and falls if random prompts make it likely too. The model’s settings weigh repetition and length.",
    ),
    createElement("table", {}, ...segments),
  );
}
