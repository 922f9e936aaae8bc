"""Renders the Markdown model card of an export, which `pipelines.show` also prints for a job."""

from collections.abc import Iterator, Mapping

from schemas.formats.export import ExportMetadata
from schemas.formats.job import JobMetadata
from schemas.support.markdown import format_code_span


def render_markdown(metadata: ExportMetadata) -> str:
    size_clause = f", with {metadata.parameters:,} parameters" if metadata.parameters else ""
    if pretrained := metadata.pretrained:
        summary = (
            f"The pretrained model {_format_model(pretrained.name, pretrained.revision)}{size_clause}. "
            "It was not fine-tuned, and its own licence applies."
        )
    else:
        summary = (
            f"Trained by Glimpse for {metadata.step:,} steps "
            f"from the preset {format_code_span(metadata.preset)}{size_clause}. "
            f"Its language is {format_code_span(metadata.language)}."
        )
    paragraphs = ["# A response model", summary]
    if validation := metadata.validation:
        paragraphs.append(
            f"On its validation pairs it has a perplexity of {validation.perplexity:,.1f} and "
            f"{validation.bits_per_character:.3f} bits per character."
        )
    if metadata.context_length:
        paragraphs.append(f"Its context length is {metadata.context_length:,} tokens, including the response.")
    if metadata.template_date:
        paragraphs.append(f"Its chat template's date is fixed at {format_code_span(metadata.template_date)}.")
    paragraphs.append("It can reproduce its training data, and its replies are not checked for accuracy or safety.")
    if job := metadata.job:
        paragraphs += [
            "## Data",
            *_describe_provenance(job),
            "## Settings",
            *map(_format_settings, job.config.values()),
        ]
    if metadata.decoding:
        paragraphs += ["## Decoding", _format_settings(metadata.decoding)]
    if job and job.libraries:
        paragraphs += ["## Libraries", _format_settings(job.libraries)]
    return "\n\n".join(paragraphs) + "\n"


def _describe_provenance(job: JobMetadata) -> Iterator[str]:
    """Describes the job's data and the origin of its initial weights, whose licenses also apply."""
    shards = job.shards
    pair_counts = ", ".join(f"{counts.pairs:,} {split}" for split, counts in shards.counts.items())
    yield (
        f"Pairs: {pair_counts}. It was trained on prompts with up to {shards.history} earlier turn(s) and "
        f"{shards.max_prompt_tokens} {shards.unit} tokens in all, "
        f"and on responses of up to {shards.max_response_tokens}."
    )
    if shards.system:
        yield f"Its system prompt is {format_code_span(shards.system)}."
    yield "\n".join(
        f"- {format_code_span(summary.path)}: {summary.kept:,} {summary.source or 'mined'} pairs "
        f"at weight {summary.weight:g}. "
        f"Licence: {format_code_span(summary.licence) if summary.licence else 'not recorded'}"
        for summary in shards.inputs
    )
    if parent := job.init_from:
        yield f"It began as step {parent.step:,} of the job {format_code_span(parent.name)}, whose data follows."
        yield from _describe_provenance(parent.job)
    elif job.pretrained:
        yield f"It began as {_format_model(job.pretrained, job.pretrained_revision)}, whose licence also applies."


def _format_model(name: str, revision: str) -> str:
    return format_code_span(name) + (f" at revision {format_code_span(revision)}" if revision else "")


def _format_settings(values: Mapping[str, object]) -> str:
    return format_code_span(" ".join(f"{name}={value}" for name, value in values.items() if value != ""))
