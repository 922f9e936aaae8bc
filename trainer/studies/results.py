"""Computes a study's statistics. The structs are the schema of `report.json`."""

import collections
import math
import statistics
from collections.abc import Iterable, Sequence

import msgspec

from schemas.formats.ratings import Rating
from schemas.formats.study import ProtocolName, Study, StudyKey
from trainer.studies.protocols import GRADES, PROTOCOLS, QUALITY
from trainer.studies.ratings import normalize_name

FORMAT_VERSION = 1
_THRESHOLD_STEP = 10

type ItemRatings = Sequence[Rating]


class Reply(msgspec.Struct):
    prompt: str
    text: str
    grades: dict[str, list[int]]  # by criterion


class Scores(msgspec.Struct):
    """The statistics of one system on one criterion."""

    histogram: dict[str, int]  # grade name -> number of ratings
    mean: float | None  # the mean over replies of each reply's mean grade
    standard_error: float | None
    panels: int  # the number of replies that have all their required ratings, and at least two
    major_agreement: float | None  # the fraction of those replies where a majority gave the same grade


class LengthPoint(msgspec.Struct):
    longer_than: int  # characters
    replies: int
    acceptable: float | None  # the fraction whose median grade is Acceptable or better; None if `replies` is 0
    excellent: float | None


class SystemResult(msgspec.Struct):
    name: str
    source: str
    method: str | None
    scores: dict[str, Scores]  # by criterion
    by_length: list[LengthPoint] | None  # Shao's Figure 2c, e and f
    replies: list[Reply]  # only replies with at least one rating


class Comparison(msgspec.Struct):
    """Pairwise preference counts. Each prompt counts for the system that a majority of raters preferred, or neither."""

    first: str
    second: str
    first_preferred: int
    second_preferred: int
    no_preference: int
    p_value: float | None


class Results(msgspec.Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    protocol: ProtocolName
    items: int
    complete_items: int
    raters_per_item: int
    surplus_ratings: int  # ratings beyond `raters_per_item`, excluded so that all items have equal weight
    raters: dict[str, int]  # rater name -> number of rated items
    systems: list[SystemResult]
    comparisons: list[Comparison]


def compute_results(study: Study, key: StudyKey, ratings: Sequence[Rating]) -> Results:
    protocol = PROTOCOLS[study.protocol]
    ratings_by_item: list[list[Rating]] = [[] for _ in study.items]
    for rating in ratings:
        if len(ratings_by_item[rating.item]) < study.raters:
            ratings_by_item[rating.item].append(rating)
    display_names = {normalize_name(rating.rater): rating.rater for rating in reversed(ratings)}
    pairs = protocol.list_system_groups(len(key.systems)) if protocol.side_by_side else []
    return Results(
        protocol=study.protocol,
        items=len(ratings_by_item),
        complete_items=sum(len(item_ratings) == study.raters for item_ratings in ratings_by_item),
        raters_per_item=study.raters,
        surplus_ratings=len(ratings) - sum(map(len, ratings_by_item)),
        raters=dict(collections.Counter(display_names[normalize_name(rating.rater)] for rating in ratings)),
        systems=[_compute_system_result(index, study, key, ratings_by_item) for index in range(len(key.systems))],
        comparisons=[_compare_systems(first, second, key, ratings_by_item) for first, second in pairs],
    )


def compute_sign_test(wins: int, losses: int) -> float | None:
    """Returns the exact two-sided p-value, or None if there are no wins or losses. Ties are excluded."""
    trial_count = wins + losses
    tail_count = sum(math.comb(trial_count, count) for count in range(min(wins, losses) + 1))
    return min(1.0, 2 * tail_count / 2**trial_count) if trial_count else None


def _compute_system_result(
    system_index: int, study: Study, key: StudyKey, ratings_by_item: Sequence[ItemRatings]
) -> SystemResult:
    protocol = PROTOCOLS[study.protocol]
    criteria = [criterion.name for criterion in protocol.criteria]
    # In a side-by-side study of three or more systems, a reply is presented once with each other system.
    presentations: dict[str, list[Reply]] = collections.defaultdict(list)  # by prompt
    for item, authors, item_ratings in zip(study.items, key.authors, ratings_by_item, strict=True):
        if item_ratings and system_index in authors:
            position = authors.index(system_index)
            grades = {name: [rating.grades[position][name] for rating in item_ratings] for name in criteria}
            presentations[item.prompt].append(Reply(item.prompt, item.replies[position], grades))
    replies = [
        Reply(
            prompt,
            reply_presentations[0].text,
            {
                name: [grade for presentation in reply_presentations for grade in presentation.grades[name]]
                for name in criteria
            },
        )
        for prompt, reply_presentations in presentations.items()
    ]
    max_length = max(len(text) for item in study.items for text in item.replies)
    return SystemResult(
        **msgspec.structs.asdict(key.systems[system_index]),
        scores={name: _compute_scores(name, replies, presentations.values(), study.raters) for name in criteria},
        by_length=_compute_length_curve(replies, max_length) if protocol.side_by_side else None,
        replies=replies,
    )


def _compute_scores(
    criterion: str, replies: Sequence[Reply], presentations: Iterable[Sequence[Reply]], rater_count: int
) -> Scores:
    counts = collections.Counter(grade for reply in replies for grade in reply.grades[criterion])
    means = [statistics.fmean(reply.grades[criterion]) for reply in replies]
    agreements = [
        _compute_agreement([presentation.grades[criterion] for presentation in reply_presentations], rater_count)
        for reply_presentations in presentations
    ]
    valid_agreements = [agreement for agreement in agreements if agreement is not None]
    return Scores(
        histogram={name: counts[grade] for name, grade in GRADES.items()},
        mean=_compute_mean(means),
        standard_error=statistics.stdev(means) / math.sqrt(len(means)) if len(means) > 1 else None,
        panels=len(valid_agreements),
        major_agreement=_compute_mean(valid_agreements),
    )


def _compute_agreement(grade_lists: Sequence[Sequence[int]], rater_count: int) -> float | None:
    """Returns the fraction of one reply's fully rated presentations in which a majority gave the same grade.

    Presentations are not pooled, because a majority is less likely in a larger set of ratings.
    """
    complete_lists = [grades for grades in grade_lists if len(grades) == rater_count > 1]
    return _compute_mean([grades.count(statistics.mode(grades)) > rater_count / 2 for grades in complete_lists])


def _compute_length_curve(replies: Sequence[Reply], max_length: int) -> list[LengthPoint]:
    # The low median is the highest grade that a majority of the ratings reach or exceed.
    medians = [(len(reply.text), statistics.median_low(reply.grades[QUALITY.name])) for reply in replies]
    points = []
    for threshold in range(0, max_length, _THRESHOLD_STEP):
        grades = [grade for length, grade in medians if length > threshold]
        fractions = (_compute_mean([grade >= GRADES[name] for grade in grades]) for name in ("Acceptable", "Excellent"))
        points.append(LengthPoint(threshold, len(grades), *fractions))
    return points


def _compare_systems(first: int, second: int, key: StudyKey, ratings_by_item: Sequence[ItemRatings]) -> Comparison:
    winners: collections.Counter[int | None] = collections.Counter()
    for authors, item_ratings in zip(key.authors, ratings_by_item, strict=True):
        if item_ratings and set(authors) == {first, second}:
            [(choice, votes)] = collections.Counter(rating.preference for rating in item_ratings).most_common(1)
            has_majority = choice != "neither" and votes > len(item_ratings) / 2
            winners[authors[choice == "second"] if has_majority else None] += 1
    wins, losses = winners[first], winners[second]
    names = key.systems[first].name, key.systems[second].name
    return Comparison(*names, wins, losses, winners[None], compute_sign_test(wins, losses))


def _compute_mean(values: Sequence[float]) -> float | None:
    return statistics.fmean(values) if values else None
