import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from schemas.support.errors import UserError
from schemas.text import glimpse
from tests.trainer import factories
from tests.trainer.factories import get_step_metrics, make_toy_config, pad_sequences, strip_padding
from trainer.training import devices
from trainer.training.packing import PackingLayout
from trainer.training.train_step import TrainStep

pytestmark = pytest.mark.integration

TEXTS = st.lists(st.integers(4, 11), min_size=1, max_size=40)


def make_batch(pairs):
    source = [[*prompt, 1] for prompt, _ in pairs]
    sides = source, [[3, *response] for _, response in pairs], [[*response, 1] for _, response in pairs]
    return glimpse.Glimpses(*(np.array([row + [0] * (41 - len(row)) for row in side]) for side in sides))


@given(st.lists(st.tuples(TEXTS, TEXTS), min_size=1, max_size=12))
def test_packing_keeps_every_example_once_and_complete(pairs):
    unpacked = []
    for micro_batch in PackingLayout(2, (16, 32)).pack(make_batch(pairs)):
        shapes = micro_batch.encoder_input.shape, micro_batch.labels.shape
        assert shapes in [((2, 16), (2, 32)), *(((1, left), (1, right)) for left in (16, 32, 64) for right in (32, 64))]
        for source, left, tokens, labels, right in zip(*micro_batch, strict=True):
            assert not source[left == 0].any() | labels[right == 0].any()
            for sequence_id in set(left) - {0}:
                fields = source[left == sequence_id], tokens[right == sequence_id], labels[right == sequence_id]
                unpacked.append(tuple(field.tolist() for field in fields))
    assert sorted(unpacked) == sorted(zip(*map(strip_padding, make_batch(pairs)), strict=True))


def test_a_layout_follows_the_lengths_the_replicas_and_the_limit_on_tokens():
    sample = [make_batch([([5] * 31, [6] * 7)] * 8 + [([5] * 15, [6] * 15)] * 8)]  # mean lengths 24 and 12
    assert PackingLayout.from_sample(sample, 1, np.inf) == (16, (32, 16), 1)
    assert PackingLayout.from_sample(sample, 3, np.inf) == (18, (32, 16), 3)
    assert PackingLayout.from_sample(sample, 1, 300) == (6, (32, 16), 1)
    assert PackingLayout.from_sample(sample, 1, 10) == (1, (32, 16), 1)


def test_long_targets_do_not_inflate_the_source_width():
    def make_sample(source, targets):
        labels = (np.arange(4096) < np.array(targets)[:, None]).astype(int)
        return [glimpse.Glimpses(np.ones([len(targets), source]), labels, labels)]

    assert PackingLayout.from_sample(make_sample(16, [16] * 99 + [4096]), 1, np.inf).widths == (16, 64)
    assert PackingLayout.from_sample(make_sample(240, [8] * 98 + [400] * 2), 1, np.inf).widths == (496, 400)


@pytest.mark.parametrize(("preset", "glimpse_length"), [("t5", 3), ("llama", 0)])
def test_packed_and_compiled_steps_give_the_same_losses(preset, glimpse_length):
    prompts = pad_sequences([4, 5, 1, 6], [7], [8, 9], [5])
    responses = pad_sequences([5, 6, 7, 8, 9], [4], [10, 11], [6, 6, 6])
    batch, _ = glimpse.split_pairs(prompts, responses, glimpse_length)
    config = make_toy_config(preset, "layers=2", "averaging=0", "dropout=0")
    single_device = devices.Devices(tf.distribute.get_strategy())
    plain, packed = (
        TrainStep(config, 12, single_device, "float32", layout) for layout in (None, PackingLayout(1, (12, 8)))
    )
    for step in (1, 2, 3):
        assert get_step_metrics(packed.run_step([batch], step)) == pytest.approx(
            get_step_metrics(plain.run_step([batch], step)), rel=1e-3
        )


def test_a_run_compiles_each_half_of_the_update_once(tmp_path):
    shards = factories.write_shards(tmp_path / "shards", factories.PAIRS * 5, validation=[])
    flags = factories.make_train_flags(
        shards, tmp_path / "job", 30, "xla=on", "layers=1", "decoder_layers=1", preset="transformer"
    )
    run = factories.start_python("-m", "trainer.task", *flags, XLA_FLAGS=f"--xla_dump_to={tmp_path / 'dump'}")
    output = run.communicate()[0]
    assert run.returncode == 0, output
    assert len(list(tmp_path.glob("dump/*.before_optimizations.txt"))) == 2


@pytest.mark.parametrize(
    ("gpus", "packs_rows", "expected"), [([], True, False), ([0], True, True), ([0], False, False)]
)
def test_only_a_transformer_on_a_gpu_is_compiled_by_default(monkeypatch, gpus, packs_rows, expected):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: gpus)
    assert devices.should_use_xla("auto", packs_rows) == expected
    assert not devices.should_use_xla("off", packs_rows)


def test_other_networks_reject_xla(tmp_path):
    with pytest.raises(UserError, match="only the Transformers"):
        factories.train(factories.write_shards(tmp_path / "shards"), tmp_path / "job", 1, "xla=on")
