"""Tokenizes Arrow batches with a tensorflow-transform graph of the same tokenizer that an export contains.

The vocabulary is already trained, so the graph has no analyzers. The driver saves it and workers load it by path,
because Dask would recompute a side input for each partition.
"""

import functools
import shutil
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import tensorflow as tf

from schemas.formats.manifest import Manifest
from schemas.support import storage
from schemas.text.tokenizer import Tokenizer, create_tokenizer
from schemas.text.vocabulary import Vocabulary

BATCH_SIZE = 1 << 14  # Large, because each unique word of a batch is tokenized only once.

_TEXT_COLUMNS = ("system", "history", "prompt", "response")
_ARCHIVE_NAME = "transform_fn.tar"
_LOAD_LOCK = threading.Lock()

type _TransformFn = Callable[[dict[str, tf.Tensor]], Mapping[str, tf.RaggedTensor]]


def save_graph(vocabulary: Vocabulary, manifest: Manifest, directory: str) -> str:
    """Saves the graph as one archive, and returns its path. TensorFlow itself never accesses `directory`."""
    import tensorflow_transform as tft  # Imported here, so that workers do not need it.
    from tensorflow_transform import impl_helper

    @tf.autograph.experimental.do_not_convert  # No control flow depends on a tensor, and AutoGraph is slow.
    def preprocessing_fn(inputs: dict[str, tf.Tensor]) -> dict[str, tf.RaggedTensor]:
        tokenizer = tft.make_and_track_object(lambda: create_tokenizer(vocabulary), name="tokenizer")
        return _compute_token_ids(tokenizer, manifest, inputs)

    feature_specs = dict.fromkeys(_TEXT_COLUMNS, tf.io.FixedLenFeature([], tf.string))
    tensor_specs = dict.fromkeys(_TEXT_COLUMNS, tf.TensorSpec([None], tf.string))
    path = storage.join(directory, f"{uuid.uuid4().hex}-{_ARCHIVE_NAME}")
    with tempfile.TemporaryDirectory() as temp_directory:
        impl_helper.analyze_in_place(preprocessing_fn, False, feature_specs, tensor_specs, temp_directory)
        model_directory = tft.TFTransformOutput(temp_directory).transform_savedmodel_dir
        archive_path = shutil.make_archive(f"{temp_directory}/graph", "tar", model_directory)
        storage.write_bytes(path, Path(archive_path).read_bytes())
    return path


def tokenize_pairs(pairs: pa.Table, graph_path: str) -> Iterator[pa.RecordBatch]:
    """Yields `pairs` in batches, with the outputs of `_compute_token_ids` as list columns."""
    with _LOAD_LOCK:
        graph = _load_graph(graph_path)
    for batch in pairs.combine_chunks().to_batches(BATCH_SIZE):
        yield _apply_transform(batch, graph.transform_fn)


def tokenize_eagerly(pairs: pa.Table, tokenizer: Tokenizer, manifest: Manifest) -> pa.RecordBatch:
    """Like `tokenize_pairs`, for the driver's sample, which is tokenized before the graph is saved."""
    (batch,) = pairs.combine_chunks().to_batches()
    return _apply_transform(batch, functools.partial(_compute_token_ids, tokenizer, manifest))


@functools.lru_cache(maxsize=2)  # A job has one graph for curated inputs, and one for scraped inputs.
def _load_graph(path: str) -> Any:
    with tempfile.TemporaryDirectory() as temp_directory:
        (archive_path := Path(temp_directory, _ARCHIVE_NAME)).write_bytes(storage.read_bytes(path))
        shutil.unpack_archive(archive_path, temp_directory, filter="data")
        return tf.saved_model.load(temp_directory)


def _apply_transform(pairs: pa.RecordBatch, transform_fn: _TransformFn) -> pa.RecordBatch:
    texts = {name: pairs[name].cast(pa.large_binary()) for name in _TEXT_COLUMNS}
    outputs = transform_fn({name: tf.constant(column.to_numpy(zero_copy_only=False)) for name, column in texts.items()})
    list_columns = {
        name: pa.LargeListArray.from_arrays(tensor.row_splits.numpy(), tensor.values.numpy())
        for name, tensor in outputs.items()
    }
    return pa.record_batch(dict(zip(pairs.column_names, pairs.columns, strict=True)) | texts | list_columns)


def _compute_token_ids(
    tokenizer: Tokenizer, manifest: Manifest, inputs: dict[str, tf.Tensor]
) -> dict[str, tf.RaggedTensor]:
    response_ids = tokenizer.encode_responses(inputs["response"], manifest)
    reserved_tokens = tf.minimum(response_ids.row_lengths(), manifest.max_response_tokens) + 1
    prompts = tokenizer.encode_and_truncate(
        inputs["history"] + inputs["prompt"], manifest, inputs["system"], reserved_tokens
    )
    row_lengths = tf.ones_like(reserved_tokens)
    columns = {
        "prompt_ids": prompts.ids,
        "response_ids": response_ids,
        "is_truncated": tf.RaggedTensor.from_row_lengths(prompts.is_truncated, row_lengths, validate=False),
        "has_omitted_turns": tf.RaggedTensor.from_row_lengths(prompts.has_omitted_turns, row_lengths, validate=False),
    }
    return {name: tf.cast(column, tf.int64) for name, column in columns.items()}
