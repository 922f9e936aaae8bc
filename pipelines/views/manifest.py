"""Formats a shard manifest as text."""

from pipelines.shards import DROP_REASONS
from pipelines.shards.config import MAX_TOKENS
from schemas.formats.manifest import InputSummary, Manifest
from schemas.support.terminal import escape_line, format_table
from schemas.text.conversation import MAX_HISTORY

_DROP_WARNING_FRACTION = 0.02


def format_manifest(manifest: Manifest) -> str:
    read_count = sum(summary.pairs for summary in manifest.inputs)
    drop_lines = [f"  {count:,} {reason}: {DROP_REASONS.get(reason, '')}" for reason, count in manifest.drops.items()]
    totals = f"Kept {_count_kept_pairs(manifest):,} of {read_count:,} pairs{', and dropped:' if drop_lines else '.'}"
    moved_count = sum(summary.moved for summary in manifest.inputs)
    training = manifest.counts["train"]
    sections = [
        _format_settings(manifest),
        _format_split_table(manifest),
        training.trees
        and f"The training pairs form {training.trees:,} trees of {training.tree_tokens:,} tokens in total.",
        _format_input_table(manifest),
        moved_count and f"Moved {moved_count:,} held-out table pairs to the earlier split of an equal or similar pair.",
        "\n".join([totals, *drop_lines]),
    ]
    return "\n\n".join(section for section in sections if isinstance(section, str))


def get_warnings(manifest: Manifest) -> list[str]:
    """Returns the properties of the shards that a user should know about before training."""
    warnings = []
    if not manifest.counts["validation"].pairs:
        warnings.append("there are no validation pairs, so training will run without validation")
    if not manifest.counts["test"].pairs:
        warnings.append("there are no test pairs")
    for summary in manifest.inputs:
        warnings += _get_curated_warnings(summary, manifest) if summary.is_curated else []
    drop_count = manifest.drops.get("max_response_tokens", 0)
    drop_count -= sum(summary.long_responses for summary in manifest.inputs if summary.is_curated)
    if drop_count > _DROP_WARNING_FRACTION * (drop_count + _count_kept_pairs(manifest)):
        warnings.append(
            f"{drop_count:,} pairs were dropped for a long response; "
            "a higher --max_response_tokens keeps them, and training then needs more memory"
        )
    if character_counts := manifest.unknown_characters:
        examples = ", ".join(f"{character!r} ({count:,})" for character, count in list(character_counts.items())[:10])
        warnings.append(
            f"the vocabulary lacks {len(character_counts):,} characters, which occur "
            f"{sum(character_counts.values()):,} times; the model reads them as <unk> and never generates them. "
            f"The most frequent: {examples}"
        )
    return warnings


def _get_curated_warnings(summary: InputSummary, manifest: Manifest) -> list[str]:
    """Reports every loss of a curated input's text, however small."""
    path = escape_line(summary.path)
    limit_hint = f"; the limit is the flag's value (default: {MAX_TOKENS:,} tokens)"
    if manifest.counts["train"].trees:
        limit_hint += f", or what fits in the model's context of {manifest.context_length:,}"
    counts_by_loss = {
        "lost part of their prompt or history to --max_prompt_tokens": summary.truncated_prompts,
        "were dropped for a response longer than --max_response_tokens": summary.long_responses,
    }
    return [f"{count:,} pairs of {path} {loss}{limit_hint}" for loss, count in counts_by_loss.items() if count]


def _format_split_table(manifest: Manifest) -> str:
    rows: list[tuple[str | int, ...]] = [("split", "pairs", "glimpses", "response tokens", "truncated prompts")]
    for split, counts in manifest.counts.items():
        truncated_count = counts.cut_prompts if manifest.format_version > 1 else "not counted"
        rows.append((split, counts.pairs, counts.glimpses, counts.response_tokens, truncated_count))
    return format_table(rows)


def _format_input_table(manifest: Manifest) -> str:
    token_count = sum(summary.supervised_tokens for summary in manifest.inputs)
    rows: list[tuple[str | int, ...]] = [("input", "weight", "read", "kept", "training records", "supervised tokens")]
    for summary in manifest.inputs:
        share = f"{summary.supervised_tokens / token_count:.1%}" if token_count else "not counted"
        rows.append(
            (
                escape_line(summary.path),
                f"{summary.weight:.3g}",
                summary.pairs,
                summary.kept,
                summary.training_records,
                share,
            )
        )
    return format_table(rows)


def _format_settings(manifest: Manifest) -> str:
    history = "their full history" if manifest.history == MAX_HISTORY else f"a history of up to {manifest.history}"
    system_count = manifest.counts["train"].system_prompts
    clauses = [
        f"{manifest.vocabulary_size:,} {manifest.unit} tokens{manifest.pretrained and f' of {manifest.pretrained}'}",
        f"glimpses of {manifest.glimpse_length}" if manifest.glimpse_length else "no glimpses",
        f"language {manifest.language}",
        (f"prompts with {history}" if manifest.history else "prompts")
        + f" of up to {manifest.max_prompt_tokens} tokens, responses of up to {manifest.max_response_tokens}",
        "line breaks kept" if manifest.line_breaks else "",
        f"{system_count:,} training pairs with their own system prompt" if system_count else "",
        f"default system prompt {manifest.system!r}" if manifest.system else "",
    ]
    return "; ".join(filter(None, clauses))


def _count_kept_pairs(manifest: Manifest) -> int:
    return sum(summary.kept for summary in manifest.inputs)
