"""Fits and evaluates the weights of the reply classifier that `subtitle_pairs` uses.

    python -m benchmarks.speaker_changes --cornell CORPUS.zip --subtitles DIRECTORY ... [--labels FILE] [--write FILE]

Training labels are derived from the data. Cornell's scripts name the speakers. In subtitles, a dash marks a reply, two
sentences of a cue with no dash have the same speaker, and lines separated by a long silence are unrelated. One logistic
regression is fitted per negative class, and their weights are averaged. One film in five is held out, to compare the
new weights with the default weights.

`--labels` fine-tunes the weights on labeled pairs from those subtitles. Each line of the file has three tab-separated
fields: a label from 0 (unusable) to 1 (usable), the prompt and the response.
"""

import argparse
import array
import collections
import itertools
import textwrap
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, sparse, special

from pipelines.sources.base import Conversation, Record, Source
from pipelines.sources.cornell import Cornell
from pipelines.sources.files import InputFile
from pipelines.sources.subtitles.films import select_longest_upload
from pipelines.sources.subtitles.repair import repair_cues
from pipelines.sources.subtitles.reply_classifier import ClassifierWeights, ReplyClassifier, load_default_weights
from pipelines.sources.subtitles.reply_features import (
    SENTENCE_BOUNDARY,
    extract_features,
    find_names,
    parse_line,
    split_words,
)
from pipelines.sources.subtitles.source import Subtitles
from pipelines.sources.subtitles.turns import has_punctuation, merge_utterances
from pipelines.sources.subtitles.utterances import Utterance, extract_utterances

REPLY, SAME_SPEAKER, UNRELATED = range(3)
COMMON_WORD_COUNT = 300
MIN_FEATURE_COUNT = 40  # Excludes features that are specific to one film's lines.
L2_PENALTY = 12.0
SUBTITLE_WEIGHT = 5.0  # Scripts give more examples, but subtitles are the target domain.
MAX_MERGED_CUE_CHARS = 30  # Adjacent sentences with a shorter total length share a cue.
FINE_TUNING_L2_PENALTY = 40.0
LONG_SILENCE_SECONDS = 8.0
HEADER = """\
Weights of the reply classifier. Each active feature (see reply_features.py) adds its weight to the log-odds of a reply.
The common words come first, then one weight and feature per line. Written by `python -m benchmarks.speaker_changes`."""

type Example = tuple[str, str, int]  # (prompt, response, label)


class Film(NamedTuple):
    source: str
    key: str
    examples: list[Example]

    @property
    def is_held_out(self) -> bool:
        return zlib.crc32(self.key.encode()) % 5 == 0

    def iter_features(self, common_words: frozenset[str]) -> Iterator[list[str]]:
        texts = {text for example in self.examples for text in example[:2]}
        names = find_names("\n".join(texts))
        lines = {text: parse_line(text, common_words, names) for text in texts}
        return (extract_features(lines[prompt], lines[response]) for prompt, response, _ in self.examples)


def read_records_by_film(source: Source, paths: list[Path]) -> dict[str, list[Any]]:
    films = collections.defaultdict(list)
    files = (InputFile.local(file) for path in paths for file in [path, *sorted(path.rglob("*"))] if file.is_file())
    for record in itertools.chain.from_iterable(map(source.read, filter(source.claims, files))):
        if isinstance(record, Record):
            films[record.key].append(record)
    return films


def split_into_cues(text: str) -> list[str]:
    cues: list[str] = []
    for sentence in SENTENCE_BOUNDARY.split(" ".join(text.split())):
        cues.append(
            f"{cues.pop()} {sentence}" if cues and len(cues[-1] + sentence) < MAX_MERGED_CUE_CHARS else sentence
        )
    return cues


def build_script_examples(records: list[Any]) -> list[Example]:
    replies, same_speaker = [], []
    for conversation in Cornell().assemble(records):
        if isinstance(conversation, Conversation):
            turns = [(turn.author, split_into_cues(turn.text)) for turn in conversation.turns if turn.text.strip()]
            replies += [
                (first[-1], second[0], REPLY)
                for (first_author, first), (second_author, second) in itertools.pairwise(turns)
                if first_author != second_author
            ]
            same_speaker += [
                (first, second, SAME_SPEAKER) for _, cues in turns for first, second in itertools.pairwise(cues)
            ]
    # Hard negatives: a prompt with the response from 7 pairs earlier, which is usually in the same scene.
    return (
        replies
        + same_speaker
        + [(first[0], second[1], UNRELATED) for first, second in zip(replies[7::2], replies[::2], strict=False)]
    )


def iter_english_discs(
    records: list[Any], weights: ClassifierWeights
) -> Iterator[tuple[list[Utterance], ReplyClassifier]]:
    for disc in select_longest_upload(records):
        utterances = [item for item in extract_utterances(repair_cues(disc.cues)) if isinstance(item, Utterance)]
        lines = list(merge_utterances(utterances, Subtitles().max_silence, has_punctuation(utterances)))
        if (classifier := ReplyClassifier([line.text for line in lines], weights)).is_english:
            yield lines, classifier


def build_subtitle_examples(records: list[Any]) -> Iterator[Example]:
    for lines, _ in iter_english_discs(records, load_default_weights()):
        uses_dashes = 40 * sum(line.is_new_speaker for line in lines) > len(lines)
        for prompt, response in itertools.pairwise(lines):
            if response.start - prompt.end > LONG_SILENCE_SECONDS:
                yield prompt.text, response.text, UNRELATED
            elif response.is_new_speaker:
                yield prompt.text, response.text, REPLY
            if uses_dashes:
                yield from (
                    (first, second, SAME_SPEAKER)
                    for first, second in itertools.pairwise(SENTENCE_BOUNDARY.split(response.text))
                )


def build_sparse_matrix(rows: Iterable[Iterable[int]], column_count: int | None = None) -> sparse.csr_array:
    columns, row_offsets = array.array("i"), [0]
    for row in rows:
        columns.extend(row)
        row_offsets.append(len(columns))
    return sparse.csr_array(
        (np.ones(len(columns)), columns, row_offsets), (len(row_offsets) - 1, column_count or max(columns) + 1)
    )


def fit_logistic_regression(
    features: sparse.csr_array, is_reply: np.ndarray, sample_weights: np.ndarray, l2_penalty: float, offset: Any = 0
) -> np.ndarray:
    # Diagonal preconditioning, so that L-BFGS converges in few iterations.
    scale = 1 / np.sqrt(features.T @ sample_weights / 5 + l2_penalty)

    def compute_loss_and_gradient(scaled_weights: np.ndarray) -> tuple[float, np.ndarray]:
        weights = scaled_weights * scale
        logits = offset + features @ weights
        loss = sample_weights @ (np.logaddexp(0, logits) - is_reply * logits) + l2_penalty / 2 * weights @ weights
        return loss, scale * (features.T @ (sample_weights * (special.expit(logits) - is_reply)) + l2_penalty * weights)

    result = optimize.minimize(
        compute_loss_and_gradient, np.zeros(features.shape[1]), jac=True, method="L-BFGS-B", options={"maxiter": 60}
    )
    return scale * result.x


def fit_weights(films: list[Film], feature_count: int) -> ClassifierWeights:
    word_counts = collections.Counter(
        word for film in films for example in film.examples for word in split_words(example[1])
    )
    common_words = frozenset(word for word, _ in word_counts.most_common(COMMON_WORD_COUNT))
    feature_indices: dict[str, int] = collections.defaultdict(itertools.count().__next__)
    matrix_rows = build_sparse_matrix(
        map(feature_indices.__getitem__, features) for film in films for features in film.iter_features(common_words)
    )
    labels = np.array([example[2] for film in films for example in film.examples])
    sample_weights = np.array(
        [SUBTITLE_WEIGHT if film.source == "subtitles" else 1 for film in films for _ in film.examples]
    )

    def fit_columns(columns: np.ndarray) -> np.ndarray:
        # In a single regression, the many SAME_SPEAKER examples would dominate the UNRELATED examples.
        masks = [(labels == REPLY) | (labels == negative_label) for negative_label in (SAME_SPEAKER, UNRELATED)]
        return np.mean(
            [
                fit_logistic_regression(matrix_rows[:, columns], labels == REPLY, sample_weights * mask, L2_PENALTY)
                for mask in masks
            ],
            axis=0,
        )

    frequency = np.bincount(matrix_rows.indices)
    columns = np.flatnonzero(frequency >= MIN_FEATURE_COUNT)
    # Prune in two rounds, so that the remaining features absorb the weights of correlated ones.
    for max_features in (3 * feature_count, feature_count):
        importance = fit_columns(columns) ** 2 * frequency[columns] ** 0.7
        columns = columns[np.argsort(-importance)[:max_features]]
    weights, feature_names = fit_columns(columns), list(feature_indices)
    return ClassifierWeights(
        common_words, {feature_names[column]: weight for column, weight in zip(columns, weights, strict=True)}
    )


def fine_tune_weights(
    weights: ClassifierWeights, subtitles: Iterable[list[Any]], labels_path: Path
) -> ClassifierWeights:
    rows = (line.split("\t") for line in labels_path.read_text("utf-8-sig").splitlines() if line)
    labels = {(prompt, response): float(label) for label, prompt, response in rows}
    feature_indices = {feature: index for index, feature in enumerate(weights.feature_weights)}
    examples = []
    for lines, classifier in (disc for records in subtitles for disc in iter_english_discs(records, weights)):
        for previous, current in itertools.pairwise(lines):
            if (label := labels.pop((previous.text, current.text), None)) is not None:
                columns = [
                    feature_indices[feature]
                    for feature in classifier.get_features(previous, current)
                    if feature in feature_indices
                ]
                examples.append(
                    (columns, label, classifier.compute_log_odds(previous, current, min_marked_log_odds=-np.inf))
                )
    print(f"{len(examples):,} labeled pairs were found in the subtitles, and {len(labels):,} were not")
    if not examples:
        return weights
    feature_rows, targets, log_odds = zip(*examples, strict=True)
    deltas = fit_logistic_regression(
        build_sparse_matrix(feature_rows, len(feature_indices)),
        np.array(targets),
        np.ones(len(log_odds)),
        FINE_TUNING_L2_PENALTY,
        np.array(log_odds),
    )
    return ClassifierWeights(
        weights.common_words,
        {feature: weights.feature_weights[feature] + deltas[index] for feature, index in feature_indices.items()},
    )


def print_auc(name: str, weights: ClassifierWeights, films: list[Film]) -> None:
    """Prints the area under the ROC curve for replies against each negative class."""
    for source in sorted({film.source for film in films}):
        scores = collections.defaultdict(list)
        for film in (film for film in films if film.source == source):
            for (*_, label), features in zip(film.examples, film.iter_features(weights.common_words), strict=True):
                scores[label].append(sum(weights.feature_weights.get(feature, 0) for feature in features))
        same_speaker_auc, unrelated_auc = (
            np.searchsorted(np.sort(scores[label]), scores[REPLY]).mean() / len(scores[label])
            for label in (SAME_SPEAKER, UNRELATED)
        )
        summary = f"{same_speaker_auc:.3f} against the same speaker, {unrelated_auc:.3f} against unrelated lines"
        print(f"{name} weights, {len(scores[REPLY]):,} replies from {source}: AUC {summary}")


def format_weights(weights: ClassifierWeights) -> str:
    rows = sorted(weights.feature_weights.items(), key=lambda row: (row[0].partition(":")[0], -row[1], row[0]))
    words = textwrap.fill(" ".join(sorted(weights.common_words)), 120, break_on_hyphens=False)
    return f"{HEADER}\n\n{words}\n\n" + "".join(f"{weight:+.2f} {feature}\n" for feature, weight in rows)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cornell", type=Path, nargs="+", default=[], help="the corpus's zip or directory")
    parser.add_argument("--subtitles", type=Path, nargs="+", default=[], help="subtitle files or directories")
    parser.add_argument("--labels", type=Path, help="TSV of label, prompt and response, for pairs in --subtitles")
    parser.add_argument("--size", type=int, default=2000, help="number of features to keep")
    parser.add_argument("--write", type=Path, help="output path for the new weights")
    args = parser.parse_args(argv)
    scripts, subtitles = (
        read_records_by_film(Cornell(), args.cornell),
        read_records_by_film(Subtitles(), args.subtitles),
    )
    films = [Film("cornell", key, build_script_examples(records)) for key, records in scripts.items()]
    films += [Film("subtitles", key, list(build_subtitle_examples(records))) for key, records in subtitles.items()]
    training_films = [film for film in films if film.examples and not film.is_held_out]
    if not training_films:
        parser.error("found no English films in --cornell or --subtitles")
    weights = fit_weights(training_films, args.size)
    held_out_films = [film for film in films if film.examples and film.is_held_out]
    print_auc("default", load_default_weights(), held_out_films)
    print_auc("new", weights, held_out_films)
    if args.labels:
        weights = fine_tune_weights(weights, subtitles.values(), args.labels)
    if args.write:
        args.write.write_text(format_weights(weights), "utf-8")


if __name__ == "__main__":
    main()
