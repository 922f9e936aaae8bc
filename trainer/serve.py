"""Serves a model through the OpenAI Chat Completions API and the TF Serving REST API, with a chat page."""

from collections.abc import Sequence

from schemas.support import cli, settings
from trainer import api
from trainer.inference.settings import MODEL_HELP, add_model_flags
from trainer.serving.settings import ServerConfig


def main(argv: Sequence[str] | None = None) -> None:
    parser = cli.ArgumentParser("python -m trainer.serve", __doc__)
    parser.add_argument("--model", required=True, metavar="NAME_OR_DIR", help=MODEL_HELP)
    settings.add_flags(parser, ServerConfig, "server")
    add_model_flags(parser)
    api.serve_model(**vars(parser.parse_args(argv)))


if __name__ == "__main__":
    cli.run_command(main)
