"""The Python API behind the commands. TensorFlow loads only when one is called.

A function's `settings` are its command's flags, under the same names.
"""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from schemas.support import settings as declared
from schemas.support import tensorflow_import
from schemas.support.errors import convert_file_errors
from schemas.support.paths import PathLike, to_path_list
from trainer.decoding.settings import GenerationConfig, expand_model_defaults
from trainer.evaluation.settings import EvaluationConfig
from trainer.inference.settings import LoadOptions
from trainer.serving.settings import ServerConfig
from trainer.studies.settings import RatingServerConfig, StudyConfig
from trainer.training.config_file import resolve_arguments

if TYPE_CHECKING:
    from schemas.formats.metrics import Metrics
    from schemas.formats.study import Study
    from trainer.inference.model import Model
    from trainer.jobs.job import Job
    from trainer.studies.results import Results


@convert_file_errors()
def train(data: PathLike | None = None, job_dir: PathLike | None = None, **settings: Any) -> "Job":
    """Trains on a shard directory, resuming from the last checkpoint in `job_dir` if there is one.

    A field of `--set` may be given by its own name, as in `learning_rate=1e-3`. `config` names a TOML file that
    can supply any argument. Ctrl-C and SIGTERM finish the step, write a checkpoint and raise KeyboardInterrupt.
    """
    data, job_dir, arguments = resolve_arguments({"data": data, "job_dir": job_dir, **settings})
    tensorflow_import.import_tensorflow()
    from trainer.training.launch import launch_training

    return launch_training(data, job_dir, arguments)


@convert_file_errors()
def load(folder: PathLike, **settings: Any) -> "Model":
    """Opens a job directory, an export, or a pretrained model's directory, Hub id or alias.

    `settings` are those of `trainer.export`. An export has its own.
    """
    loading, decoding = declared.build_configs([LoadOptions, GenerationConfig], expand_model_defaults(settings))
    tensorflow_import.import_tensorflow()
    from trainer.inference.model import Model

    override_names = [name for name, value in settings.items() if value is not None]
    return Model.open(os.fspath(folder), loading, decoding, override_names)


@convert_file_errors()
def evaluate_jobs(
    job_dirs: PathLike | Sequence[PathLike], output: PathLike, *, overwrite: bool = False, **settings: Any
) -> "Metrics":
    """Evaluates models on the same held-out pairs, and writes metrics.json, replies.jsonl and report.html.

    `job_dirs` may include pretrained models. A fine-tuned job is evaluated beside its base model.
    """
    measures, loading, decoding = declared.build_configs(
        [EvaluationConfig, LoadOptions, GenerationConfig], expand_model_defaults(settings)
    )
    tensorflow_import.import_tensorflow()
    from trainer.evaluation.evaluator import run_evaluation

    return run_evaluation(to_path_list(job_dirs), os.fspath(output), overwrite, measures, loading, decoding)


@convert_file_errors()
def serve_model(model: PathLike, **settings: Any) -> None:
    """Serves a model by OpenAI's and TF Serving's protocols, until Ctrl-C. `settings` may include those of `load`."""
    serving = declared.build_config(ServerConfig, declared.pop_fields(settings, ServerConfig))
    with serving.listen() as listener:  # first, so that a port in use is reported immediately
        print(f"Loading {model}", flush=True)
        loaded_model = load(model, **settings)
        from trainer.serving import loading

        loading.serve_model(loaded_model, os.fspath(model), serving, listener)


@convert_file_errors()
def prepare_study(output: PathLike, systems: Sequence[Sequence[PathLike]], **settings: Any) -> "Study":
    """Collects each system's replies, and writes a shuffled study and its key.

    A system is `(name, file of replies)`, or `(name, export or job directory, method)`.
    """
    from trainer.studies import steps

    return steps.prepare_study(output, systems, declared.build_config(StudyConfig, settings))


@convert_file_errors()
def serve_study(study: PathLike, **settings: Any) -> None:
    """Serves the raters' page until Ctrl-C, and saves each rating as it is submitted."""
    from trainer.studies import steps

    steps.serve_study(study, declared.build_config(RatingServerConfig, settings))


@convert_file_errors()
def report_study(study: PathLike, *, key: PathLike | None = None, output: PathLike | None = None) -> "Results":
    """Joins the ratings with the key, and writes report.html and report.json, which name the systems."""
    from trainer.studies import steps

    return steps.write_report(study, key, output)
