import types

import pytest

from pipelines import glimpse_shards
from tests.pipelines.shards.corpus import generate_pairs, write_pairs


def make_near_duplicate(pair):
    return pair[0].upper(), pair[1] + "!"


@pytest.fixture(scope="package")
def shard_run(tmp_path_factory):
    """One run of the job over three weighted inputs, with pairs for each drop reason except `empty`."""
    root = tmp_path_factory.mktemp("shard_run")
    unweighted, upsampled, downsampled = (
        generate_pairs(300, "plain"),
        generate_pairs(40, "small"),
        generate_pairs(400, "large"),
    )
    validation, test = generate_pairs(30, "held"), [(f"Zyzzyva {index}?", "Zyzzyva, zyzzyva.") for index in range(50)]
    long_prompt_pair, long_response_pair = ("rain " * 70 + "the end", "Yes."), ("Go on.", "cat " * 60 + "cat")
    oversized_pair = ("song " * 99 + "song", "No.")
    dropped_pairs = [unweighted[0], upsampled[0], long_response_pair, oversized_pair, make_near_duplicate(upsampled[2])]
    splits_by_input = [
        {
            "train": [*unweighted, long_prompt_pair, *dropped_pairs],
            "validation": [*validation, upsampled[1]],
            "test": [*test, unweighted[1], validation[0], make_near_duplicate(downsampled[0])],
        },
        {"train": upsampled, "validation": generate_pairs(5, "other")},
        {"train": downsampled},
    ]
    inputs = [write_pairs(root / f"pairs{index}", **splits) for index, splits in enumerate(splits_by_input)]
    flags = "--weights 1 3 0.25 --glimpse_length 3 --max_prompt_tokens 20 --max_response_tokens 50 --max_characters 400"
    glimpse_shards.main(["--input", *inputs, "--output", str(root / "shards"), *flags.split()])
    return types.SimpleNamespace(
        directory=root / "shards",
        inputs=inputs,
        splits_by_input=splits_by_input,
        flags=flags.split(),
        unweighted_pairs=unweighted,
        upsampled_pairs=upsampled,
        downsampled_pairs=downsampled,
        validation_pairs=validation,
        test_pairs=test,
        long_prompt_pair=long_prompt_pair,
    )
