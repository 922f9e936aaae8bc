"""Writes pair directories, and reads shards back with TensorFlow's own reader."""

import random

import pyarrow as pa
import pyarrow.parquet as pq
import tensorflow as tf

from pipelines.shards import selection
from schemas import records
from schemas.formats import pair
from schemas.formats.manifest import Manifest
from schemas.text.special_tokens import BOS_ID, EOS_ID
from tests import tiny_llama

WORDS = [
    "tea",
    "rain",
    "cat",
    "walk",
    "green",
    "slowly",
    "under",
    "bridge",
    "never",
    "always",
    "café",
    "small",
    "north",
    "song",
]


def generate_pairs(count, tag):
    """Returns `count` distinct pairs of random words. Each prompt ends with `tag` and its index."""
    rng = random.Random(tag)

    def generate_sentence():
        return " ".join(rng.choices(WORDS, k=rng.randint(1, 12)))

    return [
        (f"{generate_sentence()} {tag} {pair_index}", f"{generate_sentence()} {pair_index}.")
        for pair_index in range(count)
    ]


def label_pair(prompt, response, split="train", input_index=0, *, history="", system=""):
    row = {"prompt": prompt, "response": response, "history": history, "system": system, "conversation_id": ""}
    return selection.label_pairs(pa.Table.from_pylist([row]), input_index, split)


def write_pairs(
    directory,
    *,
    files_per_split=1,
    source="test",
    curated=False,
    language="en",
    history=("Before.",),
    speakers=None,
    **splits,
):
    """Each value of `splits` lists (prompt, response) tuples, or dicts of columns."""
    directory.mkdir(parents=True)
    file_names = []
    for split, pairs in splits.items():
        for index in range(files_per_split):
            shared_columns = {
                "history": history,
                "speakers": speakers,
                "split": split,
                "source": "test",
                "conversation_id": split,
            }
            rows = [
                {"response_id": str(pair_index), **shared_columns}
                | (row if isinstance(row, dict) else {"prompt": row[0], "response": row[1]})
                for pair_index, row in enumerate(pairs[index::files_per_split])
            ]
            file_names.append(pair.format_file_name(split, index))
            pq.write_table(pa.Table.from_pylist(rows, pair.SCHEMA), directory / file_names[-1])
    counts = {split: len(splits.get(split, ())) for split in pair.SPLITS}
    pair_count = sum(counts.values())
    report = pair.Report(
        source=source,
        curated=curated,
        language=language,
        input=pair_count,
        kept=pair_count,
        splits=counts,
        files=sorted(file_names),
    )
    report.settings["history"] = 3
    (directory / pair.REPORT_FILE).write_bytes(report.to_json())
    return str(directory)


def write_tree_inputs(directory):
    """Writes a chat model and branching conversations. Returns the paths of the model and of the pairs."""
    tiny_llama.write_model(directory / "llama", ["user assistant"])
    rows = [
        {"conversation_id": str(index // 3), "prompt": f"Question {index // 3}?", "response": response}
        for index, (_, response) in enumerate(generate_pairs(30, "tree"))
    ]
    return str(directory / "llama"), write_pairs(directory / "pairs", history=[], train=rows)


def read_manifest(directory):
    return Manifest.from_json((directory / "manifest.json").read_bytes())


def read_records(directory, record_type, split):
    """Returns the records in file order, each as a tuple of unpadded token ids and decoded strings."""
    files = sorted(tf.io.gfile.glob(records.get_file_pattern(str(directory), record_type, split)))
    assert files
    serialized = list(tf.data.TFRecordDataset(files, records.COMPRESSION).as_numpy_iterator())
    parse = getattr(records, f"parse_{record_type}")
    columns = [column.numpy().tolist() for column in parse(tf.constant(serialized, tf.string))]
    if record_type == "trees":
        return [
            [values[: row[1].index(0) if 0 in row[1] else None] for values in row] for row in zip(*columns, strict=True)
        ]
    return [tuple(map(_decode_feature, row)) for row in zip(*columns, strict=True)]


def read_texts(directory, split):
    return [(context, response) for _, _, context, response, _ in read_records(directory, "pairs", split)]


def unfold_tree(input_ids, subtree_sizes, labels, header_end_id):
    """Returns a tree's (prompt_ids, response_ids) by the attention rule alone, and checks every label."""
    examples, supervised_indices = [], []
    for end_index in (index for index, label in enumerate(labels) if label == EOS_ID):
        path = [index for index in range(end_index + 1) if end_index < index + subtree_sizes[index]]
        prompt_length = max(position for position, index in enumerate(path) if input_ids[index] == BOS_ID)
        ids = tuple(header_end_id if input_ids[index] == BOS_ID else input_ids[index] for index in path)
        assert [labels[index] for index in path[prompt_length:]] == [*ids[prompt_length + 1 :], EOS_ID]
        examples.append((ids[:prompt_length], ids[prompt_length + 1 :]))
        supervised_indices += path[prompt_length:]
    assert supervised_indices == [index for index, label in enumerate(labels) if label]
    return examples


def _decode_feature(value):
    return value.decode() if isinstance(value, bytes) else tuple(token for token in value if token)
