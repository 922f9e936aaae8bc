"""Responds to prompts from the arguments, from standard input (one per line), or in an interactive session.

An interactive session keeps the conversation history. A warning says when the model reads only part of it.
"""

from collections.abc import Sequence

from schemas.support import cli, settings, tensorflow_import
from trainer import api
from trainer.decoding.methods import DEFAULT_METHOD, METHODS
from trainer.decoding.settings import GenerationConfig
from trainer.inference.settings import MODEL_HELP, LoadOptions, add_model_flags
from trainer.inference.terminal import ChatSession


def main(argv: Sequence[str] | None = None) -> None:
    parser = cli.ArgumentParser("python -m trainer.chat", __doc__)
    parser.add_argument("prompts", nargs="*", metavar="PROMPT", help="prompts to respond to (default: standard input)")
    parser.add_argument("--model", required=True, metavar="NAME_OR_DIR", help=MODEL_HELP)
    parser.add_argument(
        "--method",
        choices=METHODS,
        help=f"decoding method (default: {DEFAULT_METHOD}, or the first in an export without it)",
    )
    parser.add_argument("--seed", type=int, metavar="N", help="random seed, for reproducible responses")
    parser.add_argument(
        "--history", action="append", default=[], metavar="TURN", help="an earlier turn; repeatable, oldest first"
    )
    parser.add_argument("--system", default="", metavar="TEXT", help="system prompt that replaces the model's default")
    add_model_flags(parser)
    flags = vars(parser.parse_intermixed_args(argv))

    prompts, model_name, history = map(flags.pop, ("prompts", "model", "history"))
    load_settings = settings.pop_fields(flags, LoadOptions)
    tensorflow_import.import_tensorflow()
    from trainer.jobs.resolution import find_export

    if not find_export(model_name):  # As the model's defaults, the settings are exempt from the per-request limit.
        load_settings |= settings.pop_fields(dict(flags), GenerationConfig)
    ChatSession(api.load(model_name, **load_settings), **flags).run(history, prompts)


if __name__ == "__main__":
    cli.run_command(main)
