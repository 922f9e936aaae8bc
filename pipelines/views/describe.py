"""Detects the type of an output directory, and describes the trainer's directories from their metadata files."""

from collections.abc import Iterator

from pipelines.views.settings import SampleOptions
from schemas.formats import export, job, manifest, model_card, pair
from schemas.formats.metrics import METRICS_FILE, REPORT_FILE, Metrics
from schemas.formats.ratings import RATINGS_FILE
from schemas.formats.study import STUDY_FILE, Study
from schemas.formats.trainer_state import TrainerState
from schemas.support import storage, tensorflow_import
from schemas.support.errors import UserError
from schemas.support.terminal import format_table, sanitize_text


def describe_directory(path: str, options: SampleOptions) -> Iterator[str]:
    """Yields the sections of the description."""

    def has_file(name: str) -> bool:
        return storage.exists(storage.join(path, name))

    if has_file(job.FILE_NAME):
        return _describe_job(path)
    if has_file(manifest.FILE_NAME):
        tensorflow_import.import_tensorflow()
        from pipelines.views.shards import describe_shards

        return describe_shards(path, options)
    if has_file(pair.REPORT_FILE):
        from pipelines.views.pairs import describe_pairs

        return describe_pairs(path, options)
    if has_file(STUDY_FILE):
        return _describe_study(path)
    if has_file(METRICS_FILE):
        return _describe_evaluation(path)
    if version_directory := export.find_latest_version(path):
        card = model_card.render_markdown(export.ExportMetadata.read(version_directory))
        return iter([f"An export: {version_directory}", sanitize_text(card)])
    raise UserError(f"{path} is not a complete pair, shard, job, export, evaluation or study directory")


def _describe_job(path: str) -> Iterator[str]:
    metadata, state = job.JobMetadata.read(path), TrainerState.read(f"{path}/{job.CHECKPOINT_DIRECTORY}")
    yield sanitize_text(f"A job at step {state.step:,}, after {state.seconds / 60:.1f} minutes on {metadata.data}")
    if state.validations:
        rows = [
            (result.step, f"{result.perplexity:.1f}", f"{result.bits_per_character:.3f}")
            for result in state.validations
        ]
        yield format_table([("step", "perplexity", "bits per character"), *rows], text_column_count=0)
    best_step = state.get_checkpoint_step("best")
    export_metadata = export.ExportMetadata(
        preset=metadata.preset,
        step=best_step,
        language=metadata.shards.language,
        decoding={},
        validation=state.get_validation(best_step),
        job=metadata,
    )
    yield sanitize_text(model_card.render_markdown(export_metadata))


def _describe_study(path: str) -> Iterator[str]:
    """Omits the system names, to keep the study blind."""
    study_path, ratings_path = storage.join(path, STUDY_FILE), storage.join(path, RATINGS_FILE)
    study = Study.from_json(storage.read_bytes(study_path), study_path)
    rating_count = len(storage.read_bytes(ratings_path).splitlines()) if storage.exists(ratings_path) else 0
    yield sanitize_text(
        f"A study of {len(study.items):,} items by the protocol {study.protocol}, "
        f"with {rating_count:,} of {len(study.items) * study.raters:,} ratings"
    )


def _describe_evaluation(path: str) -> Iterator[str]:
    yield f"An evaluation, whose report is {path}/{REPORT_FILE}"
    metrics_path = storage.join(path, METRICS_FILE)
    rows: list[tuple[str | int, ...]] = [("model", "preset", "step", "perplexity", "bits per character")]
    for name, model in Metrics.from_json(storage.read_bytes(metrics_path), metrics_path).models.items():
        values = (model.likelihood.perplexity, model.likelihood.bits_per_character)
        rows.append((name, model.preset, model.step, *("–" if value is None else f"{value:.3f}" for value in values)))
    yield format_table(rows, text_column_count=2)
