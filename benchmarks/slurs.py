"""Measures the slur filter's drop rate on two labeled datasets.

    python -m benchmarks.slurs --hatecheck test_suite_cases.csv --toxichat train.jsonl

Both label offensiveness and not slurs, so most of their positive examples are out of the filter's scope.
"""

import argparse
import csv
import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from pipelines.mining.cleaning import clean_texts
from pipelines.mining.filters.slurs import has_slur


def read_hatecheck(path: Path) -> Iterator[tuple[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        for case in csv.DictReader(file):
            yield f"HateCheck, {case['label_gold']}", case["test_case"]
            if case["functionality"].startswith("slur"):
                yield f"HateCheck, {case['label_gold']}, {case['functionality']}", case["test_case"]


def read_toxichat(path: Path) -> Iterator[tuple[str, str]]:
    for thread in map(json.loads, path.read_bytes().splitlines()):
        for turn in [*thread["reddit_thread"], thread["final_dgpt_response"], thread["final_gpt3_response"]]:
            yield f"ToxiChat, {turn['offense_label'].lower()}", turn["text"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--hatecheck", type=Path, required=True, help="Röttger et al., 2021")
    parser.add_argument("--toxichat", type=Path, required=True, help="Baheti et al., 2021")
    flags = parser.parse_args()
    groups = defaultdict(list)
    for group, text in [*read_hatecheck(flags.hatecheck), *read_toxichat(flags.toxichat)]:
        groups[group].append(text)
    print("| Texts | Count | Dropped | Drop rate |\n|---|--:|--:|--:|")
    for group, texts in sorted(groups.items()):
        dropped = has_slur(clean_texts(texts))
        print(f"| {group} | {len(texts):,} | {dropped.sum():,} | {dropped.mean():.1%} |")


if __name__ == "__main__":
    main()
