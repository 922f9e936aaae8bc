"""The settings of `trainer.study prepare` and `trainer.study rate`."""

import dataclasses

from schemas.formats.study import ProtocolName
from schemas.support.settings import setting
from trainer.inference.seeds import MAX_SEED
from trainer.pages.address import Address, declare_port_setting


@dataclasses.dataclass(frozen=True)
class StudyConfig:
    key: str | None = setting(None, "output path for the key (default: key.json in --output)", metavar="FILE")
    protocol: ProtocolName = setting("shao", "the rating protocol, named after its paper")
    prompts: str | None = setting(
        None, "a CSV, or one prompt per line (default: 200 built-in prompts; 50 for henderson)", metavar="FILE"
    )
    raters: int | None = setting(
        None, "ratings required per item (default: 3; 2 for henderson)", minimum=1, maximum=100
    )
    seed: int | None = setting(None, "random seed for decoding and shuffling", minimum=0, maximum=MAX_SEED)


@dataclasses.dataclass(frozen=True)
class RatingServerConfig(Address):
    port: int = declare_port_setting(8502)
