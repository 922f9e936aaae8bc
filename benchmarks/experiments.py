"""Reproduces the papers' experiments at CPU scale: mines, shards, trains, evaluates, and writes results.md.

    1  plain against glimpse models of K = 10 and K = 1      on the mix of --cornell, --reddit and --stackexchange
    2  the LSTM with and without target-side attention       on --subtitles
    3  N-choose-1 under the three scores                     on the mix
    4  the decoding methods                                  on the mix
    5  BLEU of the word LSTM, ByteNet and gated ByteNet      on --cornell

Together they train nine models. Rerunning the command resumes it and skips completed steps.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

from benchmarks.steps import Step
from schemas.support import cli

_MIXED_CORPORA = ("cornell", "reddit", "stackexchange")
_MINING_MODULES = {
    "cornell": "cornell_pairs",
    "reddit": "reddit_pairs",
    "stackexchange": "stackexchange_pairs",
    "subtitles": "subtitle_pairs",
}
_EXPERIMENT_CORPORA = {
    1: _MIXED_CORPORA,
    2: ("subtitles",),
    3: _MIXED_CORPORA,
    4: _MIXED_CORPORA,
    5: ("cornell",),
}  # each needs at least one

# Henderson's 80/10/10 split. Subtitles use it too: they are split by film, so a 2% split may be empty.
_SPLIT_FLAGS = ("--validation_share", 0.1, "--test_share", 0.1)

# Frequent validation on few pairs gives a learning curve at little cost.
_VALIDATION_OVERRIDES = ("validation_steps=250", "validation_pairs=1000", "patience=10")

_SMALL_OVERRIDES = (*_VALIDATION_OVERRIDES, "batch_size=96")

# The published hyperparameters need days on a GPU. These are untuned, and equal for the models of a comparison.
_CPU_OVERRIDES = (
    *_VALIDATION_OVERRIDES,
    "optimizer=adam",
    "learning_rate=0.002",
    "warmup_steps=100",
    "clip_norm=1",
    "averaging=0.05",
)
_LSTM_OVERRIDES = (*_CPU_OVERRIDES, "embedding_size=256", "units=256", "batch_size=64")
_BYTENET_OVERRIDES = (*_CPU_OVERRIDES, "embedding_size=128", "batch_size=32")


class ExperimentBuilder:
    """Builds each experiment's steps. Experiments that share a model build equal steps, which run once."""

    def __init__(self, flags: argparse.Namespace) -> None:
        self._flags = flags

    def build_experiment(self, number: int) -> Step:
        return [
            self._build_glimpse_experiment,
            self._build_target_attention_experiment,
            self._build_scoring_experiment,
            self._build_decoding_experiment,
            self._build_bytenet_experiment,
        ][number - 1]()

    def _build_glimpse_experiment(self) -> Step:
        # With K = 1 a step has a tenth of the labels, and a validation encodes once for every label.
        single_token_job = self._build_training_step(
            "glimpse_1",
            self._build_mixed_shards(1),
            "small",
            *_SMALL_OVERRIDES,
            "glimpses=true",
            "validation_steps=1000",
        )
        return self._build_evaluation_step(
            "1_glimpses", [self._build_plain_job(), self._build_glimpse_job(), single_token_job], pairs=5000
        )

    def _build_target_attention_experiment(self) -> Step:
        # Treating every turn as a response to the previous one gives several times more pairs than the default.
        pairs = self._build_mining_step("subtitles", "subtitles", *_SPLIT_FLAGS, "--speaker_changes", "any")
        shards = self._build_sharding_step("subtitles", [pairs], "--glimpse_length", 0)
        jobs = [
            self._build_training_step(name, shards, name, *_LSTM_OVERRIDES)
            for name in ("lstm_attention", "lstm_target_attention")
        ]
        return self._build_evaluation_step("2_target_attention", jobs, pairs=20_000)

    def _build_scoring_experiment(self) -> Step:
        return self._build_evaluation_step(
            "3_scores", [self._build_plain_job()], "--marginal", self._build_marginal_job(), pairs=5000, trials=3000
        )

    def _build_decoding_experiment(self) -> Step:
        auxiliary_flags = ("--baseline", self._build_plain_job(), "--marginal", self._build_marginal_job())
        return self._build_evaluation_step(
            "4_decoding",
            [self._build_plain_job(), self._build_glimpse_job()],
            *auxiliary_flags,
            "--paper",
            pairs=5000,
            replies=300,
        )

    def _build_bytenet_experiment(self) -> Step:
        pairs = [self._build_mining_step("cornell_80_10_10", "cornell", *_SPLIT_FLAGS)]
        length_flags = ("--max_characters", 49, "--glimpse_length", 0)  # 50 including EOS
        word_shards, character_shards = (
            self._build_sharding_step(f"cornell_{unit}", pairs, "--unit", unit, *length_flags)
            for unit in ("word", "char")
        )
        jobs = [
            self._build_training_step("lstm_word", word_shards, "lstm_word", *_LSTM_OVERRIDES),
            *(
                self._build_training_step(name, character_shards, name, *_BYTENET_OVERRIDES)
                for name in ("bytenet", "bytenet_gated")
            ),
        ]
        beam_flags = ("--methods", "beam_search", "--beam_width", 5, "--max_tokens", 50)
        return self._build_evaluation_step("5_bytenet", jobs, *beam_flags, pairs=10_000, replies=2000)

    def _build_plain_job(self) -> Step:
        return self._build_training_step("plain", self._build_mixed_shards(10), "small", *_SMALL_OVERRIDES)

    def _build_glimpse_job(self) -> Step:
        return self._build_training_step(
            "glimpse_10", self._build_mixed_shards(10), "small", *_SMALL_OVERRIDES, "glimpses=true"
        )

    def _build_marginal_job(self) -> Step:
        return self._build_training_step(
            "marginal", self._build_mixed_shards(10), "small", *_SMALL_OVERRIDES, "prompt_free=true"
        )

    def _build_mixed_shards(self, glimpse_length: int) -> Step:
        pairs = [self._build_mining_step(corpus, corpus) for corpus in _MIXED_CORPORA if getattr(self._flags, corpus)]
        return self._build_sharding_step(f"mix_{glimpse_length}", pairs, "--glimpse_length", glimpse_length)

    def _build_mining_step(self, name: str, corpus: str, *options: object) -> Step:
        inputs = [Path(path).absolute() for path in getattr(self._flags, corpus)]
        return self._build_step("pairs", name, f"pipelines.{_MINING_MODULES[corpus]}", "--input", *inputs, *options)

    def _build_sharding_step(self, name: str, pairs: Sequence[Step], *options: object) -> Step:
        return self._build_step("shards", name, "pipelines.glimpse_shards", "--input", *pairs, *options)

    def _build_training_step(self, name: str, shards: Step, preset: str, *overrides: str) -> Step:
        flags = self._flags
        output_dir = flags.output / "jobs" / name
        limit_flags = ("--max_minutes", flags.minutes, *(("--max_steps", flags.max_steps) if flags.max_steps else ()))
        arguments = (
            "--data",
            shards,
            "--job_dir",
            output_dir,
            "--preset",
            preset,
            *limit_flags,
            "--set",
            *overrides,
            *flags.set,
        )
        return Step(output_dir, "trainer.task", arguments)

    def _build_evaluation_step(
        self, name: str, jobs: Sequence[Step], *options: object, pairs: int, trials: int = 0, replies: int = 0
    ) -> Step:
        pairs, trials, replies = (min(size, self._flags.sample or size) for size in (pairs, trials, replies))
        size_flags = ("--pairs", pairs, "--trials", trials, "--replies", replies)
        return self._build_step("reports", name, "trainer.evaluate", "--job_dir", *jobs, *options, *size_flags)

    def _build_step(self, subdirectory: str, name: str, module: str, *arguments: object) -> Step:
        output_dir = self._flags.output / subdirectory / name
        return Step(output_dir, module, (*arguments, "--output", output_dir, "--overwrite"))


def parse_flags(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = cli.ArgumentParser("python -m benchmarks.experiments", __doc__)
    add_argument = parser.add_argument
    for corpus, module in _MINING_MODULES.items():
        add_argument(
            f"--{corpus}", nargs="+", action="extend", metavar="PATH", help=f"local input of pipelines.{module}"
        )
    add_argument("--output", required=True, type=_parse_local_directory, metavar="DIR", help="local output directory")
    add_argument("--minutes", type=float, default=20.0, metavar="M", help="training time per model")
    add_argument(
        "--only",
        nargs="+",
        type=int,
        choices=_EXPERIMENT_CORPORA,
        metavar="N",
        help="experiments (default: all with a corpus)",
    )

    add_argument = parser.add_argument_group("for a trial run").add_argument
    add_argument("--max_steps", type=int, metavar="N", help="stop each model at this step")
    add_argument("--sample", type=int, metavar="N", help="evaluate on at most this many pairs")
    add_argument(
        "--set", nargs="+", action="extend", default=[], metavar="FIELD=VALUE", help="override a setting of every model"
    )

    flags = parser.parse_args(argv)
    runnable_experiments = [
        number for number, corpora in _EXPERIMENT_CORPORA.items() if any(getattr(flags, name) for name in corpora)
    ]
    flags.only = sorted(set(flags.only or runnable_experiments or _EXPERIMENT_CORPORA))
    if unrunnable_experiment := next((number for number in flags.only if number not in runnable_experiments), None):
        parser.error(
            f"experiment {unrunnable_experiment} needs --{' or --'.join(_EXPERIMENT_CORPORA[unrunnable_experiment])}"
        )
    return flags


def _parse_local_directory(text: str) -> Path:
    if "://" in text:
        raise argparse.ArgumentTypeError(f"must be a local directory, not {text}")
    return Path(text).absolute()


def main(argv: Sequence[str] | None = None) -> None:
    flags = parse_flags(argv)
    reports = {number: ExperimentBuilder(flags).build_experiment(number) for number in flags.only}
    # Pipeline steps run first, so that an invalid input path fails before hours of training.
    steps = [step for report in reports.values() for step in report.list_dependencies()]
    for step in sorted(steps, key=lambda step: not step.module.startswith("pipelines.")):
        step.run()

    from benchmarks import results_page

    path = results_page.write_results({number: report.output_dir for number, report in reports.items()}, flags.output)
    print(f"\nWrote {path}")


if __name__ == "__main__":
    cli.run_command(main)
