"""The settings of `pipelines.preferences`. Imports nothing heavy."""

import dataclasses

from schemas.support.settings import setting


@dataclasses.dataclass(frozen=True)
class PreferenceSettings:
    max_per_prompt: int = setting(5, "maximum preferences for one prompt; the largest score gaps are kept", minimum=1)
    min_score_gap: int = setting(1, "minimum difference between the chosen and the rejected score", minimum=1)
    ignore_time: bool = setting(
        False, "compare scores even if the higher one came first or the times are unknown, as for ratings"
    )
