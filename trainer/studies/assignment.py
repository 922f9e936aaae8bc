"""Assigns study items to raters."""

from collections.abc import Iterable

from schemas.formats.ratings import RatingSubmission
from schemas.formats.study import Study
from trainer.studies.ratings import normalize_name


class Assignments:
    def __init__(self, study: Study, existing_ratings: Iterable[RatingSubmission]) -> None:
        self._required_count = study.raters
        self._ratings: list[dict[str, RatingSubmission]] = [{} for _ in study.items]  # [item][rater]
        self._current_items: dict[str, int] = {}  # rater -> index of the item that was last assigned
        for rating in existing_ratings:
            self.add_rating(rating)

    def add_rating(self, rating: RatingSubmission) -> None:
        self._ratings[rating.item][normalize_name(rating.rater)] = rating

    def get_rating(self, rater: str, item_index: int) -> RatingSubmission | None:
        return self._ratings[item_index].get(normalize_name(rater))

    def count_ratings(self, rater: str) -> int:
        name = normalize_name(rater)
        return sum(name in ratings for ratings in self._ratings)

    def has_rater(self, rater: str) -> bool:
        """Whether `rater` has submitted a rating or has been assigned an item."""
        return normalize_name(rater) in self._current_items or self.count_ratings(rater) > 0

    def list_available_items(self, rater: str) -> list[int]:
        """Returns the indices of the items that need another rating and have none from `rater`."""
        name = normalize_name(rater)
        return [
            index
            for index, ratings in enumerate(self._ratings)
            if len(ratings) < self._required_count and name not in ratings
        ]

    def assign_item(self, rater: str) -> int | None:
        """Returns the index of the next item for `rater`, or None if no item is available.

        Items are assigned in order, so a study that is stopped early still has fully rated items. An item with enough
        pending assignments gets the lowest priority but stays available, because those raters may never submit.
        """
        name = normalize_name(rater)
        candidates = self.list_available_items(rater)
        item_index = self._current_items.pop(name, None)
        if item_index not in candidates:
            expected_counts = [len(ratings) for ratings in self._ratings]
            for other_name, other_index in self._current_items.items():
                expected_counts[other_index] += other_name not in self._ratings[other_index]
            item_index = min(candidates, key=lambda index: expected_counts[index] >= self._required_count, default=None)
        if item_index is not None:
            self._current_items[name] = item_index
        return item_index
