import msgspec
import pytest

from schemas.support.errors import UserError
from trainer.models.builder import get_preset_config, parse_config
from trainer.presets import PRESETS
from trainer.training.config_file import resolve_arguments
from trainer.training.job_resolution import apply_arguments
from trainer.training.settings import TrainingArguments


def test_overrides_address_every_section_by_field_name():
    config = get_preset_config("small").apply_overrides(
        ["units=7", "prompt_free=true", "learning_rate=1e-4", "decay=linear"]
    )
    actual = (config.network.units, config.task.prompt_free, config.training.learning_rate, config.training.decay)
    assert actual == (7, True, 1e-4, "linear")


@pytest.mark.parametrize("preset", PRESETS)
def test_field_names_are_unique_across_sections(preset):
    config = get_preset_config(preset)
    assert len(config.get_fields()) == sum(
        len(section.__struct_fields__) for section in (config.network, config.task, config.training)
    )


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("unitz=3", "one of layers, units"),
        ("stacks=3", "one of layers, units"),
        ("units", "FIELD=VALUE"),
        ("units=many", "expected `int`"),
        ("units=0", ">= 1"),
        ("dropout=1", "< 1"),
        ("learning_rate=nan", "expected `float`"),
        ("optimizer=sgd", "choose from adam, adamw, maxprop"),
    ],
)
def test_an_invalid_assignment_raises_a_user_error(assignment, message):
    with pytest.raises(UserError, match=message):
        get_preset_config("small").apply_overrides([assignment])


@pytest.mark.parametrize("preset", PRESETS)
def test_a_config_is_stored_with_its_family_and_parsed_back(preset):
    config = get_preset_config(preset)
    stored_config = msgspec.to_builtins(config)
    assert stored_config["network"]["family"] == PRESETS[preset].network["family"]
    assert parse_config(stored_config, "job.json") == config


def test_an_unknown_family_is_rejected():
    with pytest.raises(UserError, match=r"job\.json has the unknown network family 'mamba'"):
        parse_config({"network": {"family": "mamba"}}, "job.json")


@pytest.mark.parametrize(
    ("assignments", "epochs", "expected"),
    [
        (["decay=cosine"], None, {"decay_steps": 0}),
        (["decay=cosine", "decay_steps=7"], 3, {"decay_steps": 7}),
        (["decay=linear"], 3, {"decay_steps": 0}),
        (["decay=linear"], None, {"decay_steps": 50}),
        (["lora_rank=8"], None, {"learning_rate": 1e-3}),
        (["learning_rate=0.5", "lora_rank=8"], None, {"learning_rate": 0.5}),
    ],
)
def test_defaults_follow_the_overridden_fields(assignments, epochs, expected):
    config = apply_arguments(get_preset_config("llama"), TrainingArguments(set=tuple(assignments), epochs=epochs))
    assert config.get_fields().items() >= expected.items()


@pytest.mark.parametrize("assignment", ["lora_alpha=32", "lora_targets=q_proj"])
def test_lora_fields_need_a_rank(assignment):
    with pytest.raises(UserError, match="no effect without LoRA"):
        apply_arguments(get_preset_config("llama"), TrainingArguments(set=(assignment,)))


def test_flags_and_keyword_arguments_override_the_config_file(tmp_path):
    (path := tmp_path / "train.toml").write_text("""
        data = "shards"
        job_dir = "job"
        epochs = 3
        max_steps = 9
        lora_rank = 4
        lora_targets = ["q_proj", "v_proj"]
        learning_rate = 1e-4
        [set]
        prompt_free = true
        warmup_steps = 1
    """)
    data, job_dir, arguments = resolve_arguments(
        {"config": path, "data": None, "job_dir": "other", "epochs": 0.5, "set": ["lora_rank=2"], "warmup_steps": 6}
    )
    assert (data, job_dir, arguments.epochs, arguments.max_steps) == ("shards", "other", 0.5, 9)
    config = apply_arguments(get_preset_config("llama"), arguments)
    expected = {"lora_rank": 2, "learning_rate": 1e-4, "prompt_free": True, "warmup_steps": 6}
    assert config.get_fields().items() >= expected.items()
    assert config.training.lora_target_names == ["q_proj", "v_proj"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("epochs: 3", r"train\.toml is not valid TOML: .*line 1"),
        ("epoch = 3", r"train\.toml: there is no setting epoch; did you mean epochs\?"),
        ("epochs = 0", r"train\.toml: --epochs must be at least"),
        ("data = 1", "data must be a string"),
        ("config = 'other.toml'", "cannot include another"),
        ("data = 'shards'", "required: --job_dir$"),
    ],
)
def test_an_invalid_config_file_is_rejected(tmp_path, content, message):
    (path := tmp_path / "train.toml").write_text(content)
    with pytest.raises(UserError, match=message):
        resolve_arguments({"config": path})
