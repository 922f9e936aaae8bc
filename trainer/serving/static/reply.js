// One method's reply to one conversation, and the request that generates or replaces it.

import { createElement, createReplyParagraph } from "./common.js";
import { server, streamCompletion } from "./server.js";
import { createButton, createCaption, formatModelName, formatNumber } from "./views.js";

const STALL_TIMEOUT_SECONDS = 10;
const STALLED_MESSAGE =
  `No data for ${STALL_TIMEOUT_SECONDS} seconds: the server is busy, or has stalled. ` +
  "Each method’s first reply is slow, and beam search sends nothing until it ends.";
const TRUNCATED_MESSAGE = "The prompt was too long, or had too many earlier turns: the model read only part of it.";

export class Reply {
  #body = createElement("div", { className: "contents" });
  #retryButton = createButton("Try again", () => this.generate());
  #selectButton = createButton("Go on with this", () => this.onSelect(this));
  node = createElement("section", { className: "card answer" }, this.#body);
  #request = null; // the pending request: { seed, draft, abortController, isStalled }
  #errorMessage = null;

  /**
   * `method` is one of `server.model.methods`. `onSelect` is set only for a reply in a comparison.
   * `result` is the latest usable output, which a request replaces only if it produces another.
   */
  constructor({ method, seed, result = null, getMessages, onChange, onSelect }) {
    Object.assign(this, { method, seed, result, getMessages, onChange, onSelect });
    this.render();
  }

  get isPending() {
    return this.#request !== null;
  }

  /** The seed of the pending request, if any. `seed` is that of `result`. */
  get latestSeed() {
    return this.#request?.seed ?? this.seed;
  }

  toJSON() {
    return { method: this.method, seed: this.seed, result: this.result };
  }

  async generate(seed = this.latestSeed) {
    this.#request?.abortController.abort();
    const draft = { text: "", details: {} };
    const request = (this.#request = { seed, draft, abortController: new AbortController() });
    const { signal } = request.abortController;
    const method = (this.onSelect && this.method.explained_by) || this.method.name;
    let stallTimer;
    const setStalled = (isStalled) => {
      request.isStalled = isStalled;
      clearTimeout(stallTimer);
      if (!isStalled) stallTimer = setTimeout(setStalled, STALL_TIMEOUT_SECONDS * 1000, true);
      this.#update();
    };
    this.#errorMessage = null;
    setStalled(false);
    try {
      const body = { method, messages: this.getMessages(), seed, ...this.method.overrides };
      for await (const choice of streamCompletion(body, signal)) {
        const { name, version, fingerprint } = server.model;
        draft.model = { name, version, fingerprint };
        draft.text += choice.delta.content ?? "";
        draft.details = choice.details ?? {};
        draft.finishReason = choice.finish_reason;
        setStalled(false);
      }
      if (!signal.aborted) this.#endRequest({ keepDraft: true });
    } catch (error) {
      if (signal.aborted) return;
      this.#errorMessage = error.status === 401 ? "the server needs its API key" : error.message;
      this.#endRequest({ keepDraft: false });
    } finally {
      clearTimeout(stallTimer);
    }
  }

  stop() {
    if (!this.isPending) return;
    this.#request.abortController.abort();
    this.#endRequest({ keepDraft: this.#request.draft.text !== "" });
  }

  /** Clears the error message, which no longer applies after a reconnection. */
  handleModelChange() {
    this.#errorMessage = null;
    this.render();
  }

  render() {
    const heading = this.onSelect ? [createElement("h2", {}, this.method.title), createCaption(this.method.note)] : [];
    this.#body.replaceChildren(...heading, ...(this.isPending ? this.#renderDraft() : this.#renderResult()));
    this.#toggleButton(this.#retryButton, this.isPending ? this.#request.isStalled : !this.result);
    this.#toggleButton(this.#selectButton, this.onSelect && this.result && !this.isPending);
    this.node.ariaBusy = String(this.isPending);
  }

  #endRequest({ keepDraft }) {
    if (keepDraft) Object.assign(this, { seed: this.#request.seed, result: this.#request.draft });
    this.#request = null;
    this.#update();
  }

  #update() {
    this.render();
    this.onChange();
  }

  /** A button that stays visible is not reinserted, because that would remove its focus. */
  #toggleButton(button, isVisible) {
    if (!isVisible) button.remove();
    else if (!button.parentNode) this.node.append(button);
  }

  #renderDraft() {
    const { draft, isStalled } = this.#request;
    const notice = isStalled ? createCaption(STALLED_MESSAGE) : "";
    return [createElement("p", { className: "reply", dir: "auto" }, draft.text), notice];
  }

  #renderResult() {
    const errorText = `${this.result ? "No new reply" : "No reply"}: ${this.#errorMessage}.`;
    const error = this.#errorMessage ? createElement("p", { className: "error" }, errorText) : "";
    if (!this.result) return [error || createElement("p", { className: "muted" }, "No reply.")];

    const { text, details, model, finishReason } = this.result;
    const labels = [
      !this.onSelect && this.method.title,
      details.log_probability !== undefined && `log\u00a0P\u00a0${formatNumber(details.log_probability, 1)}`,
      details.model && `${details.model} model`,
      this.method.is_seeded && `seed\u00a0${this.seed}`,
      !finishReason && "stopped early",
      finishReason === "length" && "ended at the length limit",
      model.fingerprint !== server.model.fingerprint && `by ${formatModelName(model)}, which is no longer served`,
    ];
    const warning = details.prompt_was_cut ? createElement("p", { className: "error small" }, TRUNCATED_MESSAGE) : "";
    return [createReplyParagraph(text), warning, createCaption(labels.filter(Boolean).join(" · ")), error];
  }
}
