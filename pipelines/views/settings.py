"""The flags of `pipelines.show`."""

import dataclasses
from typing import Literal

from schemas.support.settings import setting


@dataclasses.dataclass(frozen=True)
class SampleOptions:
    split: Literal["train", "validation", "test"] = setting("train", "split to sample records from")
    samples: int = setting(5, "number of records to print", minimum=0, maximum=10_000)
    seed: int = setting(0, "random seed for sampling records")
