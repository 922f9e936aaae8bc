"""Drives the transformers library, in its own environment, one update at a time on our batches."""

import contextlib
import json
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from schemas.text import glimpse
from schemas.text.glimpse import Glimpses
from schemas.text.special_tokens import BOS_ID, EOS_ID, PAD_ID
from schemas.text.vocabulary import Vocabulary
from trainer.config import Config

_IGNORED = -100  # as a label


def to_t5_ids(token_ids: np.ndarray) -> np.ndarray:
    return np.where(token_ids == BOS_ID, PAD_ID, token_ids - (token_ids > BOS_ID))


@contextlib.contextmanager
def start_peer(python: str, config: Config, vocabulary: Vocabulary, precision: str) -> Iterator[Callable]:
    """Yields a function that trains on a batch, and returns its mean loss and its seconds."""
    command = [python, Path(__file__).with_name("training_in_torch.py"), config.training.pretrained, precision]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer:

        def update(batch: Glimpses) -> tuple[float, ...]:
            inputs = _make_llama_inputs(batch, config, vocabulary) if vocabulary.byte_level else _make_t5_inputs(batch)
            print(json.dumps({name: ids.tolist() for name, ids in inputs.items()}), file=peer.stdin, flush=True)
            return tuple(map(float, peer.stdout.readline().split()))

        yield update


def _make_t5_inputs(batch: Glimpses) -> dict[str, np.ndarray]:
    source, _, labels = (ids.numpy() for ids in batch)
    labels = np.where(labels == PAD_ID, _IGNORED, to_t5_ids(labels))
    return {"input_ids": to_t5_ids(source), "attention_mask": source != PAD_ID, "labels": labels}


def _make_llama_inputs(batch: Glimpses, config: Config, vocabulary: Vocabulary) -> dict[str, np.ndarray]:
    """Padding is on the right, so it needs no mask, and the library can use its fastest attention."""
    source = batch.encoder_input.numpy()
    ends = np.count_nonzero(source, axis=1, keepdims=True) - 1
    source[(source == EOS_ID) & (np.arange(source.shape[1]) == ends)] = config.network.start_id
    tokens = glimpse.concat_tokens(source, batch.labels).numpy()
    hf_token_ids = np.array(vocabulary.byte_level.hf_token_ids)[tokens]
    is_label = (np.arange(tokens.shape[1]) > ends) & (tokens != PAD_ID)
    return {"input_ids": hf_token_ids, "labels": np.where(is_label, hf_token_ids, _IGNORED)}
