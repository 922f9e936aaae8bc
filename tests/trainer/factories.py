"""Factories for small models, shards and jobs."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
from msgspec.structs import replace

from schemas import records
from schemas.formats import manifest
from schemas.text import glimpse, vocabulary, vocabulary_training
from schemas.text.tokenizer import create_tokenizer
from trainer import task
from trainer.models.builder import get_preset_config

ROOT = Path(__file__).parents[2]

# Model-written.
PAIRS = [
    ("Where is the cat?", "Asleep on the warm roof."),
    ("Is it raining?", "No."),
    ("Who ate my pie?", "The dog did, and he is not sorry at all."),
    ("Shall we dance?", "Only if you lead."),
    ("What time is it?", "Nearly noon."),
    ("Can you swim?", "Yes, like a stone."),
    ("Good night.", "Sleep well, and dream of the sea."),
    ("Any news?", "The bridge is open again."),
]

_TOY_SIZES = {"embedding_size": 16, "units": 24, "attention_units": 8, "stacks": 1, "blocks_per_stack": 2}
_TOY_SIZES |= {"decoder_layers": 2, "heads": 2, "key_heads": 1, "head_size": 8, "feed_forward_size": 24}
_TOY_TRAINING = ["batch_size=8", "learning_rate=0.02", "warmup_steps=0", "precision=float32", "pretrained="]


def make_toy_settings(preset):
    """`--set` values that shrink a preset. Three layers are the fewest with a residual connection."""
    fields = get_preset_config(preset).get_fields()
    sizes = _TOY_SIZES | {"layers": min(fields.get("layers", 0), 3)}
    return [f"{name}={size}" for name, size in sizes.items() if name in fields] + _TOY_TRAINING


def make_toy_config(preset, *settings):
    return get_preset_config(preset).apply_overrides([*make_toy_settings(preset), *settings])


def pad_sequences(*rows):
    return tf.ragged.constant(rows, tf.int32, ragged_rank=1).to_tensor()


def strip_padding(tokens):
    return [np.trim_zeros(row, "b").tolist() for row in np.asarray(tokens)]


def get_step_metrics(metrics):
    return [metrics.loss, metrics.label_count, metrics.gradient_norm]


def write_shards(
    directory, train=PAIRS, validation=PAIRS[:3], unit="subword", glimpse_length=3, files=2, language="en", **options
):
    """Writes what pipelines.glimpse_shards would, without Beam. `options` may have `words`, `history` and `trees`."""
    directory.mkdir(parents=True, exist_ok=True)
    words = options.get("words") or vocabulary_training.train_vocabulary(
        [text for pair in train for text in pair], unit, 400
    )
    history = options.get("history", 0)
    tokenizer = create_tokenizer(words)
    counts = {}
    partial_manifest = manifest.Manifest(
        unit=unit,
        glimpse_length=glimpse_length,
        max_prompt_tokens=64,
        max_response_tokens=60,
        history=history,
        context_length=words.context_length,
        cut_keeps="start_and_end",
        line_breaks=any("\n" in response for _, response in train),
        vocabulary_size=words.size,
        vocabulary_hash=words.hash,
        language=language,
        counts=counts,
        fingerprint=hashlib.sha256(repr((train, validation, unit, glimpse_length)).encode()).hexdigest(),
    )
    for split, pairs in {"train": train, "validation": validation, "test": validation}.items():
        prompts, responses = (tf.constant([pair[side] for pair in pairs], tf.string) for side in (0, 1))
        ids = tokenizer.encode_conversations(prompts, partial_manifest), tokenizer.encode(responses).to_tensor()
        columns = {"pairs": {"prompt_ids": ids[0], "response_ids": ids[1], "context": prompts, "response": responses}}
        if glimpse_length:
            columns["glimpses"] = glimpse.split_pairs(*ids, glimpse_length)[0]._asdict()
        if split == "train" and "trees" in options:
            columns["trees"] = options["trees"]._asdict()
        record_counts = {}
        for record_type, features in columns.items():
            rows = zip(*map(np.asarray, features.values()), strict=True)
            examples = [_serialize_example(features, row) for row in rows]
            record_counts[record_type] = len(examples)
            for index in range(files):
                path = directory / records.format_file_name(record_type, split, index, files)
                with tf.io.TFRecordWriter(str(path)) as writer:
                    for example in examples[index::files]:
                        writer.write(example)
        counts[split] = manifest.SplitCounts(**record_counts)
    checks = {
        path.name: manifest.FileChecksum.from_prefix(path.stat().st_size, path.read_bytes())
        for path in directory.glob("*record")
    }
    description = replace(partial_manifest, files=checks)
    (directory / manifest.FILE_NAME).write_bytes(description.to_json())
    (directory / vocabulary.FILE_NAME).write_bytes(words.to_bytes(str(directory)))
    return directory


def _serialize_example(names, values):
    example = tf.train.Example()
    for name, value in zip(names, values, strict=True):
        if isinstance(value, bytes):
            example.features.feature[name].bytes_list.value.append(value)
        else:
            example.features.feature[name].int64_list.value.extend(np.trim_zeros(value, "b"))
    return example.SerializeToString()


def make_train_flags(shards, job_dir, steps, *settings, preset="tiny"):
    flags = ["--data", shards, "--job_dir", job_dir, "--preset", preset, "--max_steps", steps, "--device", "cpu"]
    return [*map(str, flags), "--sample_replies=0", "--set", *make_toy_settings(preset), *settings]


def train(*arguments, **options):
    task.main(make_train_flags(*arguments, **options))


def start_python(*arguments, **environment):
    """Starts Python in a process of its own, with its two output streams as one."""
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=ROOT,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def join_chosen_candidates(row):
    return "".join(texts[beam] for texts, beam in zip(row["candidates"], row["chosen"], strict=True) if beam >= 0)
