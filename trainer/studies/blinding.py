"""Builds a study whose item and reply order is independent of the systems, and the key that identifies them."""

import random
from collections.abc import Mapping, Sequence

from schemas.formats.study import ProtocolName, Study, StudyItem, StudyKey, System
from schemas.support.errors import to_single_line
from trainer.studies.protocols import PROTOCOLS


def create_blind_study(
    protocol: ProtocolName,
    prompts: Sequence[str],
    replies: Mapping[System, Sequence[str]],
    raters_per_item: int,
    seed: int,
) -> tuple[Study, StudyKey]:
    rng = random.Random(seed)
    # Browsers collapse whitespace, but it could identify a system in the page source and would count toward length.
    texts = [[to_single_line(reply) for reply in system_replies] for system_replies in replies.values()]
    ranks = rng.sample(range(len(replies)), len(replies))
    entries: list[tuple[StudyItem, tuple[int, ...]]] = []
    for group in PROTOCOLS[protocol].list_system_groups(len(replies)):
        orders = _generate_balanced_orders(group, len(prompts), ranks, rng)
        for index, order in zip(rng.sample(range(len(prompts)), len(prompts)), orders, strict=True):
            entries.append((StudyItem(prompts[index], tuple(texts[system][index] for system in order)), order))
    rng.shuffle(entries)
    items, authors = zip(*entries, strict=True)
    study = Study(protocol=protocol, raters=raters_per_item, items=items)
    return study, StudyKey(study=study.compute_fingerprint(), seed=seed, systems=tuple(replies), authors=authors)


def _generate_balanced_orders(
    group: Sequence[int], order_count: int, ranks: Sequence[int], rng: random.Random
) -> list[tuple[int, ...]]:
    """Returns `order_count` permutations of `group` in which each system has each position equally often, within one.

    This cancels position bias. Each base order contributes all its rotations, except the last, which is truncated and
    so favors one system of a pair. The parity of the pair's `ranks` selects that system, so that each system is first
    against half of the others.
    """
    base_orders = [rng.sample(group, len(group)) for _ in range(order_count // len(group))]
    base_orders.append(sorted(group, key=ranks.__getitem__, reverse=sum(ranks[system] for system in group) % 2 == 0))
    return [(*order[offset:], *order[:offset]) for order in base_orders for offset in range(len(group))][:order_count]
