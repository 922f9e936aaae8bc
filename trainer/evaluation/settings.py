"""The settings of `trainer.evaluate`."""

import copy
import dataclasses
from collections.abc import Collection
from typing import Literal

from schemas.support.errors import UserError
from schemas.support.settings import setting
from trainer.decoding.methods import COMPARABLE_METHODS, DEFAULT_METHOD, METHODS

MAX_BLOCK_SIZE = 50
_MAX_PAIRS = 200_000  # the evaluation set is loaded into memory
_DEFAULT_TRIALS = 1000
_FILE_METHODS = (DEFAULT_METHOD, "greedy")


@dataclasses.dataclass(frozen=True)
class EvaluationConfig:
    methods: tuple[Literal[COMPARABLE_METHODS], ...] = setting(  # type: ignore[valid-type]
        (),
        "decoding methods to evaluate "
        f"(default: all that the models support; {' and '.join(_FILE_METHODS)} for a file)",
    )
    data: tuple[str, ...] = setting(
        (),
        "the shards, or a CSV or JSON Lines file of held-out pairs, to evaluate on (default: the first job's shards), "
        "then the new path of any job's shards that have moved",
        metavar="PATH",
    )
    skip_base_models: bool = setting(False, "do not evaluate the pretrained models that the jobs were fine-tuned from")
    split: Literal["test", "validation"] = setting("test", "the split to evaluate on; use validation for tuning")
    pairs: int = setting(5000, "maximum number of pairs to evaluate on", minimum=1, maximum=_MAX_PAIRS)
    trials: int | None = setting(
        None,
        "number of N-choose-K trials, rounded up to full blocks; 0 skips N-choose-K "
        f"(default: {_DEFAULT_TRIALS}; 0 for a file)",
        minimum=0,
        maximum=_MAX_PAIRS,
    )
    block_size: int = setting(
        MAX_BLOCK_SIZE, "the largest N of N-choose-K; smaller is faster", minimum=2, maximum=MAX_BLOCK_SIZE
    )
    trial_prompts: int = setting(
        15, "number of random prompts that normalize an N-choose-K score", minimum=1, maximum=1024
    )
    choose: tuple[int, ...] = setting(
        (1, 5), "values of K for N-choose-K, also called recall@K (default: 1 5)", minimum=1, maximum=49, metavar="K"
    )
    replies: int = setting(
        300, "number of prompts to decode with each method; 0 skips generation", minimum=0, maximum=_MAX_PAIRS
    )
    seed: int = setting(0, "random seed for trials and sampling", minimum=0, maximum=2**31 - 1)

    def resolve_defaults(self, is_file: bool, auxiliary_roles: Collection[str]) -> "EvaluationConfig":
        """A file is a quick check of the replies, so it omits the slow measures by default."""
        for method in self.methods:
            if (role := METHODS[method].auxiliary_model) and role not in auxiliary_roles:
                raise UserError(f"--methods {method} needs --{role} JOB_DIR")
        default_methods, default_trials = (_FILE_METHODS, 0) if is_file else (COMPARABLE_METHODS, _DEFAULT_TRIALS)
        return copy.replace(
            self,
            methods=tuple(dict.fromkeys(self.methods or default_methods)),
            trials=default_trials if self.trials is None else self.trials,
        )
