"""Training, decoding and export of response models."""

from schemas.support.errors import UserError
from trainer.api import evaluate_jobs, load, prepare_study, report_study, serve_model, serve_study, train
from trainer.inference.truncation_warning import TruncationWarning

__all__ = [
    "TruncationWarning",
    "UserError",
    "evaluate_jobs",
    "load",
    "prepare_study",
    "report_study",
    "serve_model",
    "serve_study",
    "train",
]
