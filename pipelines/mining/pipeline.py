"""The Beam pipeline that every source runs through."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions, StandardOptions

from pipelines.mining import commit, dataset_card, steps, survey_stages
from pipelines.mining.filters.language import validate_language_code
from pipelines.mining.inputs import find_files, plan_tasks
from pipelines.mining.settings import MiningSettings
from pipelines.mining.small_tables import MIN_PAIRS_TO_SPLIT, is_too_small_to_split
from pipelines.runtime import dataflow
from pipelines.runtime.job import Job
from pipelines.runtime.options import LOCAL_RUNNER
from pipelines.runtime.output import OutputDirectory
from pipelines.runtime.shuffle import GroupByBucket, Shuffle, compute_bucket_count
from pipelines.sources.base import BaseSource, Source
from schemas.formats import pair
from schemas.support import storage
from schemas.support.terminal import print_note

_REQUIREMENTS = ("chardet", "ftfy", "google-re2", "langdetect", "phonenumberslite", "pycld2")


def run_pipeline(
    source: BaseSource,
    settings: MiningSettings,
    inputs: Sequence[str],
    output_path: str,
    overwrite: bool,
    options: PipelineOptions,
    has_explicit_shares: bool,
) -> pair.Report | None:
    """Writes a directory of pairs. Returns its report, or None after a dry run.

    Args:
        has_explicit_shares: Whether the user set a split's share. Otherwise a small curated input is not split.
    """
    validate_language_code(settings.language)
    settings = dataclasses.replace(settings, exclude_ids=frozenset(map(source.canonical_id, settings.exclude_ids)))
    dataflow.check_paths_accessible(options, "--input", inputs)
    with OutputDirectory.acquire(
        output_path, success_file=pair.REPORT_FILE, is_output_name=_is_output_name, overwrite=overwrite
    ) as output:
        return _run_job(source, settings, inputs, output, options, has_explicit_shares)


def uses_local_runner(options: PipelineOptions) -> bool:
    return options.view_as(StandardOptions).runner == LOCAL_RUNNER


def _run_job(
    source: BaseSource,
    settings: MiningSettings,
    inputs: Sequence[str],
    output: OutputDirectory,
    options: PipelineOptions,
    has_explicit_shares: bool,
) -> pair.Report | None:
    files, skipped_paths = find_files(source, inputs, ignored_paths=output.list_previous_outputs())
    if skipped_paths:
        print_note(f"skipping {len(skipped_paths):,} unsupported file(s), such as {skipped_paths[0]}")
    source = source.for_files(files)
    if settings.best_response:
        source = source.group_by_prompt()
    if (
        isinstance(source, Source)
        and source.curated
        and not has_explicit_shares
        and is_too_small_to_split(source, files)
    ):
        settings = dataclasses.replace(settings, validation_share=0, test_share=0)
        print_note(
            f"the input has fewer than {MIN_PAIRS_TO_SPLIT:,} pairs, so all go to the train split; "
            "to hold some out, pass --validation_share or --test_share"
        )
    tasks, input_bytes = plan_tasks(source, files), sum(file.size for file in files)

    job = Job(options, output, requirements=_REQUIREMENTS + source.requirements, input_bytes=input_bytes)
    warnings_path = storage.join(job.temp_directory, "warnings")
    with _distribute_user_functions(settings, options) as settings, job:
        shuffle = Shuffle.from_job(job, "conversation", compute_bucket_count(input_bytes))
        records = job.create_tasks(tasks, parallelism=shuffle.bucket_count) | job.map(
            "Read records", steps.read_records, source, shuffle
        )
        pairs = (
            survey_stages.add_survey_stages(records, job, shuffle, source, settings, output)
            | GroupByBucket(job, shuffle)
            | job.map("Clean and pair", steps.write_pairs, source, settings, output)
        )
        commit_step = partial(
            commit.commit_output, source, settings, commit.InputPaths.from_patterns(inputs), output, warnings_path
        )
        if not job.run({"records": records, "pairs": pairs}, commit_step):
            return None
        warnings = [storage.read_bytes(warnings_path).decode()] if storage.exists(warnings_path) else []
    report_path = output.get_path(pair.REPORT_FILE)
    report = pair.Report.from_json(storage.read_bytes(report_path), report_path)
    for note in dataset_card.collect_notes(report, source) + warnings:
        print_note(note)
    return report


def _is_output_name(name: str) -> bool:
    return name == pair.CARD_FILE or pair.parse_split(name) is not None


@contextlib.contextmanager
def _distribute_user_functions(settings: MiningSettings, options: PipelineOptions) -> Iterator[MiningSettings]:
    """Makes the user's functions available to workers: local ones inherit them by fork, and others unpickle them."""
    functions = settings.get_user_functions()
    if uses_local_runner(options) and options.view_as(DirectOptions).direct_running_mode != "multi_processing":
        with contextlib.ExitStack() as stack:
            proxies: dict[str, Any] = {
                name: stack.enter_context(function.register_for_fork()) for name, function in functions.items()
            }
            yield dataclasses.replace(settings, **proxies)
    else:
        for function in functions.values():
            function.check_picklable(lambda function: beam.Map(function.rewrite_texts))  # Beam pickles eagerly.
        yield settings
