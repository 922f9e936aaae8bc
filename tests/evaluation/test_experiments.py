import shutil

import pytest

from benchmarks import experiments
from benchmarks.steps import Step
from schemas.support.errors import UserError
from trainer.models.builder import get_preset_config

# A stub command that logs its output directory to "ran", and fails if a file named "fail" exists.
_STUB_SCRIPT = """
import os, sys
os.makedirs(sys.argv[1], exist_ok=True)
open("ran", "a").write(os.path.basename(sys.argv[1]) + " ")
sys.exit(os.path.exists("fail"))
"""


def test_step_reruns_only_if_its_arguments_or_inputs_changed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "stub.py").write_text(_STUB_SCRIPT)

    def run_steps(minutes):
        (tmp_path / "ran").write_text("")
        shards = Step(tmp_path / "shards", "stub", ("shards",))
        Step(tmp_path / "job", "stub", ("job", shards, minutes)).run()
        return (tmp_path / "ran").read_text().split()

    assert run_steps(1) == ["shards", "job"]
    assert run_steps(1) == []
    assert run_steps(2) == ["job"]
    shutil.rmtree(tmp_path / "shards")
    assert run_steps(2) == ["shards", "job"]

    (tmp_path / "fail").touch()
    with pytest.raises(UserError, match="status 1"):
        run_steps(3)
    (tmp_path / "fail").unlink()
    assert run_steps(2) == ["job"]  # the failed run may have modified the output directory


def test_corpus_flags_select_default_experiments():
    assert experiments.parse_flags(["--output", "out", "--reddit", "dumps"]).only == [1, 3, 4]
    with pytest.raises(UserError, match="experiment 2 needs --subtitles"):
        experiments.parse_flags(["--output", "out", "--cornell", "zip", "--only", "5", "2"])
    with pytest.raises(UserError, match="needs --cornell or --reddit"):
        experiments.parse_flags(["--output", "out"])


def test_experiments_share_nine_models_with_valid_overrides():
    builder = experiments.ExperimentBuilder(
        experiments.parse_flags(["--output", "out", "--cornell", "zip", "--subtitles", "films"])
    )
    steps = {step for number in range(1, 6) for step in builder.build_experiment(number).list_dependencies()}
    assert len({step.output_dir for step in steps}) == len(steps)

    configs = {}
    for step in (step for step in steps if step.module == "trainer.task"):
        arguments = step.arguments
        configs[step.output_dir.name] = get_preset_config(arguments[arguments.index("--preset") + 1]).apply_overrides(
            arguments[arguments.index("--set") + 1 :]
        )
    assert len(configs) == 9
    assert configs["plain"].apply_overrides(["prompt_free=true"]) == configs["marginal"]
    assert configs["plain"].apply_overrides(["glimpses=true"]) == configs["glimpse_10"]
    assert configs["lstm_attention"].apply_overrides(["target_attention=true"]) == configs["lstm_target_attention"]
    assert configs["bytenet"].apply_overrides(["gated=true"]) == configs["bytenet_gated"]
