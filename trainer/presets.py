"""Named configs: the published models at their published sizes, and smaller ones for a CPU."""

from typing import Any

from msgspec import Struct

from trainer.config import TaskConfig, TrainingConfig

DEFAULT_PRESET = "small"
LORA_LEARNING_RATE = 1e-3  # Adapters start at 0, so they need a higher rate than full fine-tuning.


class Preset(Struct, frozen=True):
    """A `Config` in its stored form. `network` is a dict, so that listing the presets does not import Keras."""

    network: dict[str, Any]
    task: TaskConfig = TaskConfig()
    training: TrainingConfig = TrainingConfig()

    def get_field_names(self) -> list[str]:
        return [*list(self.network)[1:], *self.task.__struct_fields__, *self.training.__struct_fields__]


def _make_network_fields(family: str, **fields: Any) -> dict[str, Any]:
    """`family` is a key of `registry.CONFIG_CLASSES`, and `fields` are the fields of that config class."""
    return {"family": family, **fields}


_PLAIN_TASK = TaskConfig()
_GLIMPSE_TASK = TaskConfig(glimpses=True)

# Shao et al. 2017. The paper specifies no optimizer, so these are common values for Adam.
_GNMT = _make_network_fields("gnmt", embedding_size=1024, layers=8, units=1024, attention_units=1024, dropout=0.2)
_ATTENTION_LSTM = _make_network_fields("attention_lstm", embedding_size=1024, layers=3, units=1024, dropout=0.2)
_LARGE_TRAINING = TrainingConfig(
    batch_size=128, learning_rate=5e-4, warmup_steps=1000, decay="inverse_sqrt", validation_steps=5000, patience=10
)

# Henderson 2017, with early stopping after five epochs without improvement.
_WORD_LSTM = _make_network_fields("input_feeding_lstm", embedding_size=500, layers=2, units=500, dropout=0.3)
_BYTENET = _make_network_fields("bytenet", embedding_size=500, stacks=3, blocks_per_stack=5, length=50)
_MAXPROP_TRAINING = TrainingConfig(
    batch_size=16, optimizer="maxprop", learning_rate=5e-5, clip_norm=0, validation_steps=0
)

# Flan-T5 small. The config.json of the pretrained model overrides these values.
_T5 = _make_network_fields(
    "transformer",
    embedding_size=512,
    layers=8,
    decoder_layers=8,
    heads=6,
    head_size=64,
    feed_forward_size=1024,
    gated=True,
    tied=False,
)
_SMALL_TRANSFORMER = _T5 | _make_network_fields(
    "transformer",
    embedding_size=256,
    layers=2,
    decoder_layers=3,
    heads=4,
    feed_forward_size=512,
    tied=True,
    dropout=0.1,
)

# SmolLM2-135M. The config.json of the pretrained model overrides these values.
_LLAMA = _make_network_fields(
    "llama", embedding_size=576, layers=30, heads=9, key_heads=3, head_size=64, feed_forward_size=1536, tied=True
)

PRESETS = {
    "tiny": Preset(
        _make_network_fields("gnmt", embedding_size=96, layers=2, units=96, attention_units=32, dropout=0.1),
        _GLIMPSE_TASK,
        TrainingConfig(batch_size=32, learning_rate=8e-3, warmup_steps=20, validation_steps=200),
    ),
    "small": Preset(
        _make_network_fields("gnmt", embedding_size=256, layers=2, units=256, attention_units=64, dropout=0.1),
        _PLAIN_TASK,  # Glimpse training lowers the loss more per step, but less per minute.
        TrainingConfig(batch_size=32, learning_rate=3e-3, warmup_steps=100, clip_norm=1, averaging=0.1),
    ),
    "llama": Preset(
        _LLAMA,
        _PLAIN_TASK,
        TrainingConfig(
            pretrained="auto",
            batch_size=32,
            tokens_at_once=1024,
            learning_rate=2e-4,
            warmup_steps=10,
            decay="inverse_sqrt",
            decay_steps=50,
            clip_norm=1,
            averaging=0.2,
            validation_steps=250,
            validation_pairs=500,
        ),
    ),
    "t5": Preset(
        _T5,
        _PLAIN_TASK,
        TrainingConfig(
            pretrained="auto",
            tokens_at_once=2048,
            learning_rate=1e-3,
            warmup_steps=30,
            clip_norm=1,
            averaging=0.15,
            validation_steps=500,
            validation_pairs=1000,
        ),
    ),
    "transformer": Preset(
        _SMALL_TRANSFORMER,
        _PLAIN_TASK,
        TrainingConfig(learning_rate=2e-3, warmup_steps=300, clip_norm=1, averaging=0.1),
    ),
    "gnmt": Preset(_GNMT, _PLAIN_TASK, _LARGE_TRAINING),
    "gnmt_glimpse": Preset(_GNMT, _GLIMPSE_TASK, _LARGE_TRAINING),
    "lstm_attention": Preset(_ATTENTION_LSTM, _PLAIN_TASK, _LARGE_TRAINING),
    "lstm_target_attention": Preset(_ATTENTION_LSTM | {"target_attention": True}, _PLAIN_TASK, _LARGE_TRAINING),
    "lstm_word": Preset(_WORD_LSTM, TaskConfig(unit="word"), TrainingConfig(validation_steps=0)),
    "bytenet": Preset(_BYTENET, TaskConfig(unit="char"), _MAXPROP_TRAINING),
    "bytenet_gated": Preset(_BYTENET | {"gated": True}, TaskConfig(unit="char"), _MAXPROP_TRAINING),
}
