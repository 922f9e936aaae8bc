// One prompt with its selected reply and, optionally, a comparison of all methods' replies.

import { createElement } from "./common.js";
import { Reply } from "./reply.js";
import { server } from "./server.js";
import { createButton, renderExplanation } from "./views.js";

const SCROLL_MARGIN_PIXELS = 12;

export class Exchange {
  #prompt;
  #getHistory;
  #onChange;
  #selected;
  #alternatives = [];
  #resampleButton = createButton("Draw again", () => this.#resample());
  #compareButton = createButton("Compare methods", () =>
    this.#alternatives.length ? this.closeComparison() : this.#openComparison(),
  );
  #actions = createElement("div", { className: "bar actions" }, this.#compareButton, this.#resampleButton);
  #comparison = createElement("div", { className: "comparison" });
  #explainedResult;

  /**
   * The first argument has the form that `toJSON` returns. Both callbacks receive this exchange.
   * `getHistory` returns the preceding messages. It is called for each request, since a retry can add an earlier reply.
   */
  constructor({ prompt, reply }, { getHistory, onChange }) {
    this.#prompt = { role: "user", content: prompt };
    this.#getHistory = getHistory;
    this.#onChange = onChange;
    this.#selected = this.#createReply(reply);
    const promptNode = createElement("p", { className: "prompt", dir: "auto" }, prompt);
    const children = [promptNode, this.#selected.node, this.#actions, this.#comparison];
    this.node = createElement("article", { className: "exchange" }, ...children);
    this.#render();
  }

  get isPending() {
    return this.#selected.isPending;
  }

  /** The messages that this exchange adds to the history. Empty if there is no usable reply. */
  get messages() {
    return this.#selected.result ? [this.#prompt, { role: "assistant", content: this.#selected.result.text }] : [];
  }

  toJSON() {
    return { prompt: this.#prompt.content, reply: this.#selected };
  }

  generate() {
    this.#selected.generate();
  }

  stop() {
    for (const reply of [this.#selected, ...this.#alternatives]) reply.stop();
  }

  /** Scrolls down to the end of the reply, or to the start of an open comparison, which may be several screens long. */
  scrollDown() {
    const comparisonOffset = this.#actions.getBoundingClientRect().top - SCROLL_MARGIN_PIXELS;
    scrollBy(0, this.#alternatives.length ? Math.max(comparisonOffset, 0) : document.body.scrollHeight);
  }

  /** Reruns an open comparison, so that all of its replies come from the same model. */
  handleModelChange() {
    this.#selected.handleModelChange();
    if (this.#alternatives.length) this.#openComparison();
  }

  closeComparison() {
    for (const alternative of this.#alternatives.splice(0)) alternative.stop();
    this.#comparison.replaceChildren();
    this.#update();
  }

  #createReply(options) {
    const getMessages = () => [...this.#getHistory(this), this.#prompt];
    return new Reply({ ...options, getMessages, onChange: () => this.#update() });
  }

  #openComparison() {
    this.closeComparison();
    const options = { seed: this.#selected.latestSeed, onSelect: (reply) => this.#selectReply(reply) };
    this.#alternatives = server.model.methods.map((method) => this.#createReply({ method, ...options }));
    const nodes = this.#alternatives.map((alternative) => alternative.node);
    this.#comparison.append(createElement("div", { className: "cards" }, ...nodes));
    for (const alternative of this.#alternatives) alternative.generate();
  }

  #selectReply(alternative) {
    this.#selected.stop();
    this.#selected.node.replaceWith(alternative.node);
    this.#selected = Object.assign(alternative, { onSelect: null });
    alternative.render();
    this.closeComparison();
  }

  /** A repeated prompt gets the next seed, as in the Python API. */
  #resample() {
    const replies = [this.#selected, ...this.#alternatives];
    const seed = Math.max(...replies.map((reply) => reply.seed)) + 1;
    for (const reply of replies) {
      if (reply.method.is_seeded) reply.generate(seed);
    }
  }

  #update() {
    this.#render();
    this.#onChange(this);
  }

  #render() {
    const { result, method } = this.#selected;
    const isComparing = this.#alternatives.length > 0;
    this.#comparison.hidden = !isComparing;
    this.#compareButton.textContent = isComparing ? "Hide the comparison" : "Compare methods";
    this.#compareButton.hidden = !isComparing && !result;
    this.#resampleButton.hidden = !isComparing && !(result && method.is_seeded);

    const explainedResult = this.#alternatives.find((reply) => reply.result?.details.candidates)?.result;
    if (explainedResult === this.#explainedResult) return;
    this.#explainedResult = explainedResult;
    this.#comparison.querySelector(".explanation")?.remove();
    if (explainedResult) this.#comparison.append(renderExplanation(explainedResult.details));
  }
}
