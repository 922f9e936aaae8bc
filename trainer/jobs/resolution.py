"""Resolves the name that a user gives for a model: a job, an export, or a pretrained model's directory or Hub id."""

import os
import re

from schemas.formats import export
from schemas.formats import job as job_format
from schemas.support import storage
from schemas.support.errors import UserError
from schemas.text.hub import MODEL_ALIASES, ModelRepository
from trainer.jobs.job import Job
from trainer.jobs.pretrained_model import PretrainedModel
from trainer.jobs.source import ModelSource

_HF_CONFIG_FILE = "config.json"
_HUB_ID_PATTERN = re.compile(r"(?P<owner>\w[\w.-]*)/\w[\w.-]*", re.ASCII)


def find_export(name: str) -> str | None:
    """Returns the latest version directory if `name` is an export."""
    return None if Job.exists(name) else export.find_latest_version(name)


def open_source(name: str) -> ModelSource:
    """Opens a job or a pretrained model. A local path takes precedence over an alias or a Hub id."""
    if Job.exists(name):
        return Job.open(name)
    path = storage.to_absolute(name)
    if storage.exists(storage.join(path, _HF_CONFIG_FILE)):
        if not storage.is_local(path):
            raise UserError(f"the pretrained model {name} is not on the local file system: copy it to a directory")
        return PretrainedModel.open(ModelRepository(path))
    if storage.exists(path):
        raise UserError(
            f"{name} is neither an output of trainer.export, a job directory nor a pretrained model: "
            f"it has no {export.GRAPH_FILE}, {job_format.FILE_NAME} or {_HF_CONFIG_FILE}"
        )
    return PretrainedModel.open(_resolve_hub_repository(name))


def _resolve_hub_repository(name: str) -> ModelRepository:
    """A relative path looks like a Hub id, so `name` is taken for a path if its parent directory exists."""
    match = _HUB_ID_PATTERN.fullmatch(name)
    if name not in MODEL_ALIASES and (not match or os.path.isdir(match["owner"])):
        raise UserError(
            f"{name} does not exist: pass a directory, a Hugging Face Hub id, or one of {', '.join(MODEL_ALIASES)}"
        )
    try:
        return ModelRepository(name).pin_revision()
    except UserError as error:
        if not match:
            raise
        raise UserError(f"the directory {name} does not exist, and the Hub lookup failed too: {error}") from None
