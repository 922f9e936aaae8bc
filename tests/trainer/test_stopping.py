import copy

import pytest

from schemas.formats.manifest import InputSummary, Manifest, SplitCounts
from schemas.formats.trainer_state import TrainerState, ValidationResult
from schemas.support.errors import UserError
from trainer.config import TrainingConfig
from trainer.models.builder import get_preset_config
from trainer.training.settings import TrainingArguments
from trainer.training.stopping import StoppingCriteria, StopReason, resolve_monitor


def make_manifest(sources, pair_count):
    return Manifest(
        unit="subword",
        glimpse_length=0,
        max_prompt_tokens=1,
        max_response_tokens=1,
        vocabulary_size=1,
        vocabulary_hash="",
        language="en",
        fingerprint="",
        counts={"train": SplitCounts(pair_count)},
        inputs=tuple(InputSummary("pairs", source=source) for source in sources),
    )


def make_criteria(monitor, settings=None, **arguments):
    config = TrainingConfig(patience=2, **settings or {})
    return StoppingCriteria(config, TrainingArguments(**arguments), monitor, 30, True, labels_per_response=10)


def make_state(monitor, validation_losses=(), training_losses=()):
    """Evaluations are 50 steps apart. Validations start at step 0."""

    def make_results(losses, first_index):
        return [ValidationResult(50 * index, 0, loss, 0, index > 0) for index, loss in enumerate(losses, first_index)]

    validations, evaluations = make_results(validation_losses, 0), make_results(training_losses, 1)
    step = max(result.step for result in validations + evaluations)
    return TrainerState(step=step, monitor=monitor, validations=validations, training_evaluations=evaluations)


def get_stop_reason(criteria, state):
    return criteria.get_stop_reason(state, is_signaled=False, is_timed_out=False)


@pytest.mark.parametrize(
    ("preset", "sources", "pair_count", "validation_pair_count", "expected"),
    [
        ("small", ["table"], 115, 4, "training_loss"),
        ("small", ["table", "table"], 10_000, 200, "training_loss"),
        ("small", ["table"], 10_001, 200, "validation_loss"),
        ("llama", ["table"], 5000, 100, "training_loss"),
        ("llama", ["table"], 5001, 100, "validation_loss"),
        ("small", ["table", "reddit"], 3000, 50, "validation_loss"),
        ("small", ["reddit"], 3000, 49, "none"),
        ("small", [], 100, 0, "none"),
    ],
)
def test_the_data_determines_the_monitor(preset, sources, pair_count, validation_pair_count, expected):
    manifest = make_manifest(sources, pair_count)
    assert resolve_monitor(get_preset_config(preset), manifest, validation_pair_count) == expected


def test_an_explicit_monitor_is_used_if_it_has_pairs():
    config, manifest = get_preset_config("small").with_training(monitor="validation_loss"), make_manifest(["table"], 9)
    assert resolve_monitor(config, manifest, 1) == "validation_loss"
    with pytest.raises(UserError, match="needs validation pairs"):
        resolve_monitor(config, manifest, 0)


@pytest.mark.parametrize(
    ("monitor", "best_step", "stop_reason"),
    [("validation_loss", 50, StopReason.EARLY_STOPPING), ("training_loss", 100, None), ("none", 150, None)],
)
def test_only_the_monitored_loss_selects_a_checkpoint_and_stops_the_run(monitor, best_step, stop_reason):
    state = make_state(monitor, validation_losses=[1, 2, 3, 4], training_losses=[3, 1, 2])
    assert (state.get_checkpoint_step("best"), state.best.step) == (best_step, best_step)
    assert get_stop_reason(make_criteria(monitor), state) == stop_reason


@pytest.mark.parametrize(
    ("losses", "expected"),
    [
        ([1, 0.0051], None),
        ([1, 0.0049], StopReason.TARGET_LOSS),  # 0.049 per response
        ([1, 0.995, 0.991], StopReason.TRAINING_PLATEAU),
        ([1, 0.995, 0.989], None),
    ],
)
def test_the_training_loss_stops_a_run_unless_its_length_is_requested(losses, expected):
    state = make_state("training_loss", training_losses=losses)
    assert get_stop_reason(make_criteria("training_loss"), state) == expected
    assert get_stop_reason(make_criteria("training_loss", max_minutes=1), state) == expected
    assert get_stop_reason(make_criteria("training_loss", epochs=10), state) is None


@pytest.mark.parametrize(
    ("monitor", "settings", "arguments", "expected"),
    [
        ("validation_loss", {}, {}, None),
        ("validation_loss", {}, {"epochs": 0.1}, 3),
        ("validation_loss", {}, {"epochs": 0.001}, 1),
        ("validation_loss", {}, {"epochs": 2.5, "max_steps": 80}, 75),
        ("validation_loss", {"decay": "cosine", "decay_steps": 70}, {"max_steps": 80}, 70),
        ("none", {}, {}, 600),
        ("none", {"pretrained": "model"}, {}, 90),
        ("none", {}, {"max_minutes": 1}, None),
        ("training_loss", {}, {}, 3000),
        ("training_loss", {"pretrained": "model"}, {}, 500),
    ],
)
def test_the_last_step(monitor, settings, arguments, expected):
    assert make_criteria(monitor, settings, **arguments).last_step == expected


def test_a_decay_over_the_whole_run_needs_its_length():
    settings = {"decay": "cosine", "decay_steps": 0}
    assert make_criteria("validation_loss", settings, epochs=2).decay_steps == 60
    with pytest.raises(UserError, match="decay=cosine needs the run's length"):
        _ = make_criteria("validation_loss", settings, max_minutes=5).decay_steps


@pytest.mark.parametrize(
    ("monitor", "arguments", "seconds_per_step", "expected"),
    [
        ("none", {"max_steps": 100}, 2, ("about", 80)),
        ("none", {"max_steps": 100}, None, None),
        ("none", {"max_steps": 100, "max_minutes": 1}, 2, ("about", 15)),
        ("validation_loss", {"max_minutes": 1}, None, ("at most", 15)),
        ("validation_loss", {}, 2, ("at least", 180)),  # Early stopping cannot happen before step 150.
    ],
)
def test_the_time_left(monitor, arguments, seconds_per_step, expected):
    state = copy.replace(make_state(monitor, validation_losses=[2, 1]), step=60, seconds=45)
    assert make_criteria(monitor, **arguments).estimate_seconds_left(state, seconds_per_step) == expected


def test_the_description_lists_every_criterion():
    assert make_criteria("training_loss").describe() == (
        "The run ends when the training loss is below 0.05 per response, or when the training loss has not improved "
        "in 2 evaluations, which are 50 steps apart, or at step 3,000 (epoch 100)"
    )
