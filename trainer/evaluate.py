"""Evaluates models on the same held-out pairs, and writes metrics.json, replies.jsonl and report.html.

A fine-tuned job is evaluated beside its base model.
"""

from collections.abc import Sequence

from schemas.formats.metrics import REPORT_FILE
from schemas.support import cli, settings
from schemas.support.terminal import escape_line
from trainer import api
from trainer.evaluation.settings import EvaluationConfig
from trainer.inference.settings import add_model_flags


def main(argv: Sequence[str] | None = None) -> None:
    parser = cli.ArgumentParser("python -m trainer.evaluate", __doc__)
    parser.add_argument(
        "--model",
        "--job_dir",
        nargs="+",
        action="extend",
        required=True,
        metavar="NAME_OR_DIR",
        help="job directories of trainer.task, or pretrained models",
    )
    parser.add_argument("--output", required=True, metavar="DIR", help="output directory")
    parser.add_argument(
        "--overwrite", action="store_true", help="replace existing results after the evaluation completes"
    )
    settings.add_flags(parser, EvaluationConfig, "metrics")
    add_model_flags(parser)
    flags = vars(parser.parse_args(argv))

    metrics = api.evaluate_jobs(flags.pop("model"), **flags)
    from trainer.evaluation import report

    print(f"{report.format_summary(metrics)}\n\nWrote {escape_line(flags['output'].rstrip('/'))}/{REPORT_FILE}")


if __name__ == "__main__":
    cli.run_command(main)
