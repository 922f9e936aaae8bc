"""Exports a fine-tuned or a pretrained model.

The default format is a SavedModel that takes and returns text, and each run adds a version to --output. The other
formats need a model that is, or was fine-tuned from, a pretrained one: huggingface for transformers, peft for a LoRA
adapter alone, and gguf for llama.cpp and Ollama.
"""

import os
from collections.abc import Sequence
from typing import get_args

from schemas.support import cli
from trainer import api
from trainer.decoding.methods import METHODS
from trainer.exporting.settings import FORMAT_DTYPES, ExportDtype, ExportSettings
from trainer.inference.settings import add_model_flags


def main(argv: Sequence[str] | None = None) -> None:
    parser = cli.ArgumentParser("python -m trainer.export", __doc__)
    parser.add_argument(
        "--model",
        "--job_dir",
        required=True,
        metavar="NAME_OR_DIR",
        help="a job directory, or a pretrained model's name or directory",
    )
    vertex_model_dir = os.environ.get("AIP_MODEL_DIR")
    parser.add_argument(
        "--output",
        default=vertex_model_dir,
        required=not vertex_model_dir,
        metavar="PATH",
        help="the export directory, or a file that ends with .gguf",
    )
    parser.add_argument(
        "--format", choices=FORMAT_DTYPES, default="savedmodel", help="output format (default: savedmodel)"
    )
    parser.add_argument(
        "--dtype",
        choices=get_args(ExportDtype),
        help=f"type of the weights (default: {FORMAT_DTYPES['gguf'][0]} for gguf, and otherwise float32)",
    )
    parser.add_argument(
        "--methods",
        nargs="+",
        choices=METHODS,
        metavar="NAME",
        help="decoding methods to include besides score (default: all); fewer export and load faster",
    )
    add_model_flags(parser)
    flags = vars(parser.parse_args(argv))
    name, output = flags.pop("model"), flags.pop("output")
    settings = ExportSettings.resolve(*map(flags.pop, ("format", "dtype", "methods")))  # before the slow load

    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"  # a training job may be using all GPU memory
    model = api.load(name, **flags)
    path = model.export(output, format=settings.format, dtype=settings.dtype, methods=settings.methods)
    if settings.format == "savedmodel":
        summary = f"with {', '.join(settings.methods or model.methods)} and score"
    else:
        summary = f"in the {settings.format} format, in {settings.dtype}"
    print(f"Exported {f'step {model.about.step}' if model.about.job else name} to {path}, {summary}")


if __name__ == "__main__":
    cli.run_command(main)
