"""Computes all metrics for all models, and writes the output files."""

import collections
import gc
import sys
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import msgspec
import numpy as np
from tqdm import tqdm

from schemas.formats.metrics import (
    METRICS_FILE,
    REPLIES_FILE,
    REPORT_FILE,
    Accuracy,
    CurvePoint,
    DatasetSummary,
    Metrics,
    ModelMetrics,
    ReplyRecord,
    SourceMetrics,
)
from schemas.formats.trainer_state import TrainerState
from schemas.support import paths, storage
from schemas.support.errors import UserError
from schemas.support.publishing import publish_directory
from schemas.support.terminal import escape_line
from trainer.decoding.settings import GenerationConfig
from trainer.evaluation import report
from trainer.evaluation.bm25 import Bm25
from trainer.evaluation.dataset import compute_token_stats, load_evaluation_set, starts_with_file
from trainer.evaluation.likelihood import compute_likelihood
from trainer.evaluation.model_set import EvaluatedModel, ModelSet
from trainer.evaluation.n_choose_k import compute_accuracies, score_block
from trainer.evaluation.replies import compute_reference_metrics, compute_reply_metrics
from trainer.evaluation.settings import EvaluationConfig
from trainer.evaluation.text import Pair
from trainer.evaluation.trials import sample_blocks
from trainer.inference.model import Model
from trainer.inference.rows import Row
from trainer.inference.settings import LoadOptions
from trainer.inference.truncation_warning import TruncationWarning
from trainer.jobs.job import Job


def run_evaluation(
    models: Sequence[str],
    output_dir: str,
    overwrite: bool,
    config: EvaluationConfig,
    load_options: LoadOptions,
    decoding: GenerationConfig,
) -> Metrics:
    config = config.resolve_defaults(starts_with_file(config.data), load_options.auxiliary_job_dirs)
    with publish_directory(output_dir, success_file=METRICS_FILE) as output:
        output_paths = map(output.get_path, (REPLIES_FILE, REPORT_FILE, METRICS_FILE))
        if not overwrite and (existing_path := next(filter(storage.exists, output_paths), None)):
            raise UserError(f"{existing_path} already exists: pass another --output, or add --overwrite")
        output.begin()
        metrics, records = _Evaluator(models, output_dir, config, load_options, decoding).run()
        staged_paths = {
            REPLIES_FILE: output.stage(msgspec.json.Encoder().encode_lines(records)),
            REPORT_FILE: output.stage(report.render_page(metrics, records).encode()),
        }
        output.commit(staged_paths, success_content=metrics.to_json())
    return metrics


class _Evaluator:
    def __init__(
        self,
        models: Sequence[str],
        output_dir: str,
        config: EvaluationConfig,
        load_options: LoadOptions,
        decoding: GenerationConfig,
    ) -> None:
        self._output_dir, self._config, self._load_options, self._decoding = output_dir, config, load_options, decoding
        self._model_set = model_set = ModelSet(models, config, load_options, decoding)
        self._k_values = sorted(set(config.choose))
        self._dataset = load_evaluation_set(model_set.sources, config.data, config.split, config.pairs)
        self._pairs = pairs = self._dataset.pairs
        self._responses = [pair.response for pair in pairs]
        # A base model has the vocabulary of its job, so `sources` need not include it.
        self._is_in_vocabulary = np.all(
            [compute_token_stats(source, self._responses).is_in_vocabulary for source in model_set.sources], axis=0
        )
        self._blocks = sample_blocks(
            pairs, config.trials or 0, model_set.prompt_pool, config.trial_prompts, config.seed, config.block_size
        )
        self._trial_count = sum(len(block.prompts) for block in self._blocks)
        if config.trials and not self._blocks:
            _print_note("N-choose-K is skipped: the split has too few unique pairs")
        self._generation_pairs = pairs[: config.replies]
        self._records = [ReplyRecord(prompt=p.prompt, response=p.response, replies={}) for p in self._generation_pairs]

    def run(self) -> tuple[Metrics, list[ReplyRecord]]:
        models = {}
        for name in self._model_set.names:
            if entry := self._model_set.load_model(name):
                models[name] = self._evaluate_model(name, entry)
            del entry
            gc.collect()  # A model has reference cycles, and two may not fit in memory.
        bm25 = Bm25(self._responses)
        bm25_scores = [bm25.compute_scores(block.prompts, block.responses) for block in self._blocks]
        dataset_summary = DatasetSummary(
            shards=self._to_relative_path(self._dataset.path),
            split=self._config.split,
            pairs=len(self._pairs),
            left_out_as_seen=self._dataset.seen_count,
            left_out_as_too_long=self._dataset.too_long_count,
            spelt_pairs=int(self._is_in_vocabulary.sum()),
            trials=self._trial_count,
            trial_prompts=self._config.trial_prompts,
            replies=len(self._generation_pairs),
        )
        metrics = Metrics(
            seed=self._config.seed,
            decoding=self._decoding,
            baseline=self._to_relative_path(self._load_options.baseline) or None,
            marginal=self._to_relative_path(self._load_options.marginal) or None,
            random_prompts=self._to_relative_path(self._load_options.random_prompts) or None,
            data=dataset_summary,
            models=models,
            bm25=compute_accuracies(bm25_scores, self._k_values) if self._blocks else [],
            corpus=compute_reference_metrics(self._generation_pairs) if self._generation_pairs else None,
        )
        return metrics, self._records

    def _to_relative_path(self, path: str | None) -> str:
        return paths.to_relative(path, self._output_dir) if path else ""

    def _evaluate_model(self, name: str, entry: EvaluatedModel) -> ModelMetrics:
        source, metadata = entry.source, entry.model.about
        trainer_state = source.progress if isinstance(source, Job) else TrainerState()
        log_probs = self._score_responses(name, entry.model)
        token_counts = compute_token_stats(source, self._responses).token_counts
        n_choose_k = self._evaluate_n_choose_k(name, entry) if self._blocks else {}
        outputs = {method: self._generate_replies(name, entry.model, method) for method in entry.methods}
        summarize_pairs = partial(self._summarize_pairs, log_probs, token_counts, outputs)
        totals = summarize_pairs(range(len(self._pairs)))
        indices_by_source = collections.defaultdict(list)
        for index, pair in enumerate(self._pairs):
            indices_by_source[pair.source].append(index)
        is_directory = source.name == storage.to_absolute(source.name)
        return ModelMetrics(
            job_dir=self._to_relative_path(source.name) if is_directory else source.name,
            preset=metadata.preset,
            unit=source.vocabulary.unit,
            glimpse_length=source.glimpse_length,
            parameters=metadata.parameters or 0,
            step=metadata.step,
            minutes=trainer_state.seconds / 60,
            curve=[
                CurvePoint(result.step, result.seconds / 60, result.perplexity, result.bits_per_character)
                for result in trainer_state.validations
            ],
            likelihood=totals.likelihood,
            n_choose_k=n_choose_k,
            methods=totals.methods,
            sources={key: summarize_pairs(indices) for key, indices in sorted(indices_by_source.items()) if key},
            decoding=metadata.decoding,
        )

    def _summarize_pairs(
        self, log_probs: np.ndarray, token_counts: np.ndarray, outputs: Mapping[str, list[Row]], indices: Sequence[int]
    ) -> SourceMetrics:
        """Returns the metrics of the pairs at `indices`. `outputs` has each method's replies to the first pairs."""
        indices = list(indices)
        responses = [self._responses[index] for index in indices]
        reply_indices = [index for index in indices if index < len(self._generation_pairs)]
        reply_pairs = [self._pairs[index] for index in reply_indices]
        return SourceMetrics(
            pairs=len(indices),
            replies=len(reply_pairs),
            likelihood=compute_likelihood(
                log_probs[indices], token_counts[indices], responses, self._is_in_vocabulary[indices]
            ),
            methods={
                method: compute_reply_metrics([rows[index] for index in reply_indices], reply_pairs)
                for method, rows in outputs.items()
                if reply_pairs
            },
        )

    def _score_responses(self, name: str, model: Model) -> np.ndarray:
        prompts, system_prompts = _split_inputs(self._pairs)
        with _create_progress_bar(f"{name}: perplexity", len(prompts), "pair") as progress_bar:
            return _score_pairs(model, prompts, self._responses, system_prompts, on_progress=progress_bar.update)

    def _evaluate_n_choose_k(self, name: str, entry: EvaluatedModel) -> dict[str, list[Accuracy]]:
        marginal_fn = partial(_score_pairs, entry.marginal) if entry.marginal else None
        matrices_by_score = collections.defaultdict(list)
        with _create_progress_bar(f"{name}: N-choose-K", self._trial_count, "trial") as progress_bar:
            for block in self._blocks:
                for score_name, matrix in score_block(block, partial(_score_pairs, entry.model), marginal_fn).items():
                    matrices_by_score[score_name].append(matrix)
                progress_bar.update(len(block.prompts))
        return {
            score_name: compute_accuracies(matrices, self._k_values)
            for score_name, matrices in matrices_by_score.items()
        }

    def _generate_replies(self, name: str, model: Model, method: str) -> list[Row]:
        """Returns the outputs of `method`, and adds its replies to `_records`."""
        prompts, system_prompts = _split_inputs(self._generation_pairs)
        system, seed = system_prompts if model.supports_system_prompt else None, self._config.seed
        with _create_progress_bar(f"{name}: {method}", len(prompts), "prompt") as progress_bar:
            outputs = model.decode(prompts, method=method, seed=seed, system=system, on_progress=progress_bar.update)
        for record, output in zip(self._records, outputs, strict=True):
            record.replies.setdefault(name, {})[method] = output["response"]
        if truncated_count := sum(output["prompt_was_cut"] for output in outputs):
            _print_note(f"{name} {method} did not read all of {truncated_count:,} of the {len(outputs):,} prompts")
        return outputs


def _split_inputs(pairs: Sequence[Pair]) -> tuple[list[str], list[str]]:
    return [pair.prompt for pair in pairs], [pair.system for pair in pairs]


def _score_pairs(
    model: Model, prompts: Sequence[str], responses: Sequence[str], system_prompts: Sequence[str], **options: Any
) -> np.ndarray:
    """Ignores `system_prompts` if the model does not support them, as its training did."""
    system = system_prompts if model.supports_system_prompt else None
    with warnings.catch_warnings(action="ignore", category=TruncationWarning):  # Every block would repeat it.
        return model.score(prompts, responses, system=system, **options)


def _print_note(message: str) -> None:
    print(escape_line(f"note: {message}"), file=sys.stderr, flush=True)


def _create_progress_bar(label: str, total: int, unit: str) -> tqdm:
    """If stderr is not a terminal, prints one line and returns a disabled progress bar."""
    progress_bar = tqdm(desc=escape_line(label), total=total, unit=unit, disable=None, leave=False)
    if progress_bar.disable:
        print(escape_line(f"{label}, {total:,} {unit}s"), file=sys.stderr, flush=True)
    return progress_bar
