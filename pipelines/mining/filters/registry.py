"""Every filter, in the order in which they run. A turn is counted under the first reason that applies."""

import pkgutil

from pipelines.mining.filters.base import Filter
from pipelines.mining.stats import BROKEN, DUPLICATE

# Modules of this package, cheapest first. Each defines FILTER. Sensitive turn filters run before all
# other types, and text filters and then pair filters run after them.
_MODULE_NAMES = (
    "deleted",
    "exclusion_lists",
    "source_flags",
    "min_length",
    "thread_structure",
    "prompt_only",
    "date_range",
    "pair_limits",
    "self_reply",
    "min_score",
    "answers",
    "language",
    "blocked_words",
    "slurs",
    "drop_if",
    "drop_pair_if",
    "best_response",
)

FILTERS: list[Filter[...]] = [pkgutil.resolve_name(f"{__package__}.{name}:FILTER") for name in _MODULE_NAMES]
# The reasons that all sources share. `Source.drop_reasons` declares the rest.
DROP_REASONS = (BROKEN, DUPLICATE, *(reason for filter_ in FILTERS for reason in filter_.reasons))
