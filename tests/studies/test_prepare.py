import collections
import itertools
import json
from unittest import mock

import pytest

from schemas.formats.study import System
from schemas.support.errors import UserError
from tests.studies.factories import prepare_study
from trainer import prompts, study
from trainer.studies import blinding, storage

PROMPTS = [f"Prompt {number}?" for number in range(60)]
SYSTEM_NAMES = ("kestrel", "osprey", "merlin")


def read_study_and_key(study_dir):
    stored_study = storage.read_study(study_dir)
    return stored_study, storage.read_key(study_dir / "key.json", stored_study)


@pytest.mark.parametrize(
    ("protocol", "item_count", "reply_count", "rater_count"), [("shao", 180, 2, 3), ("henderson", 60, 3, 2)]
)
def test_key_identifies_each_reply_and_positions_are_balanced(tmp_path, protocol, item_count, reply_count, rater_count):
    stored_study, key = read_study_and_key(
        prepare_study(tmp_path, "--protocol", protocol, prompts=PROMPTS, systems=SYSTEM_NAMES)
    )
    assert (len(stored_study.items), stored_study.raters) == (item_count, rater_count)
    assert [system.name for system in key.systems] == list(SYSTEM_NAMES)
    for item, authors in zip(stored_study.items, key.authors, strict=True):
        assert item.replies == tuple(f"{author} to {item.prompt}" for author in authors)
    assert len({(item.prompt, frozenset(item.replies)) for item in stored_study.items}) == item_count
    position_counts = collections.Counter(pair for authors in key.authors for pair in enumerate(authors))
    assert position_counts == {
        (position, system): item_count // 3 for position in range(reply_count) for system in range(3)
    }


@pytest.mark.parametrize("protocol", ["shao", "henderson"])
def test_positions_are_balanced_within_one_per_system_and_group(protocol):
    for system_count, prompt_count, seed in itertools.product(range(2, 8), range(1, 6), range(3)):
        replies = {System(str(system), "file"): PROMPTS[:prompt_count] for system in range(system_count)}
        _, key = blinding.create_blind_study(protocol, PROMPTS[:prompt_count], replies, 1, seed)
        counts = collections.defaultdict(lambda key=key: [0] * len(key.authors[0]))
        for authors in key.authors:
            for position, system in enumerate(authors):
                counts[system][position] += 1
                counts[system, frozenset(authors)][position] += 1
        assert all(max(position_counts) - min(position_counts) <= 1 for position_counts in counts.values())


def test_prepare_prints_first_middle_and_last_prompt(tmp_path, capsys):
    prepare_study(tmp_path, prompts=["Hi.\x1b[2J", "B?", "C?", "D?", "x" * 500])
    lines = capsys.readouterr().out.splitlines()
    assert lines[4:7] == ["  C?", "    kestrel: 0 to C?", "    osprey: 1 to C?"]
    assert (lines[1], lines[7]) == ("  Hi. [2J", f"  {'x' * 90}…")


def test_prepare_reports_prompts_that_a_model_truncated(tmp_path, capsys):
    outputs = [{"response": "Yes.", "prompt_was_cut": is_truncated} for is_truncated in (True, None, True)]
    with mock.patch("trainer.inference.model.Model.open") as open_model:
        open_model.return_value.decode.return_value = outputs
        prepare_study(tmp_path, "--model", "ours", tmp_path, "greedy")
    assert "ours did not read all of 2 of the 3 prompts" in capsys.readouterr().err


def test_reply_order_is_independent_of_item_index_and_prompt_index(tmp_path):
    stored_study, key = read_study_and_key(prepare_study(tmp_path, prompts=PROMPTS))
    by_item = [authors[0] for authors in key.authors]
    by_line = [
        first
        for _, first in sorted(zip([PROMPTS.index(item.prompt) for item in stored_study.items], by_item, strict=True))
    ]
    for first_systems in by_item, by_line:
        assert 5 < sum(left == right for left, right in zip(first_systems[::2], first_systems[1::2], strict=True)) < 25


def test_study_file_omits_system_names_and_key_path_is_configurable(tmp_path):
    study_dir = prepare_study(tmp_path, "--key", tmp_path / "safe/key.json")
    assert [file.name for file in study_dir.iterdir()] == ["study.json"]
    stored_study = json.loads((study_dir / "study.json").read_bytes())
    assert stored_study.keys() == {"format_version", "protocol", "raters", "items"}
    assert stored_study["items"][0].keys() == {"prompt", "replies"}
    assert "kestrel" in (tmp_path / "safe/key.json").read_text()


def test_study_is_deterministic_given_seed(tmp_path):
    def prepare_with_seed(name, seed):
        prepare_study(tmp_path, "--output", tmp_path / name, "--seed", seed, prompts=PROMPTS)
        return (tmp_path / name / "study.json").read_bytes()

    assert prepare_with_seed("first", 1) == prepare_with_seed("same", 1) != prepare_with_seed("other", 2)


@pytest.mark.parametrize(
    ("protocol", "load_prompts"), [("shao", prompts.load_context_free_prompts), ("henderson", prompts.load_questions)]
)
def test_default_prompts_match_protocol_and_windows_text_files_are_read(tmp_path, protocol, load_prompts):
    systems = []
    for name in "ab":
        content = "".join(f" {name}:\t {prompt} \r\n" for prompt in load_prompts()) + "\r\n"
        (tmp_path / name).write_bytes(content.encode("utf-8-sig"))
        systems += ["--replies", name, str(tmp_path / name)]
    study.main(["prepare", "--output", str(tmp_path), "--protocol", protocol, *systems])
    actual = {item.prompt: min(item.replies) for item in storage.read_study(tmp_path).items}
    assert actual == {prompt: f"a: {prompt}" for prompt in load_prompts()}


@pytest.mark.parametrize(
    "content",
    [
        "Prompt,Model reply,People's reply\nTwo?,Model two.,Person two.\nOne?,Model one.,Person one.\n",
        "Model,People\nModel one.,Person one.\nModel two.,Person two.\n",
    ],
)
def test_each_system_gets_its_column_of_a_shared_sheet(tmp_path, content):
    (sheet := tmp_path / "sheet.csv").write_text(content)
    flags = ["--replies", "model", sheet, "--replies", "people", sheet]
    stored_study, key = read_study_and_key(prepare_study(tmp_path, *flags, prompts=["One?", "Two?"], systems=[]))
    replies = {
        item.prompt: [item.replies[authors.index(system)] for system in (0, 1)]
        for item, authors in zip(stored_study.items, key.authors, strict=True)
    }
    assert replies == {"One?": ["Model one.", "Person one."], "Two?": ["Model two.", "Person two."]}


@pytest.mark.parametrize(
    ("flags", "options", "message"),
    [
        ([], {"systems": ["one"]}, "2 to 10 systems"),
        ([], {"systems": ["twin", "twin"]}, "a unique name"),
        ([], {"systems": ["one", " "]}, "a unique name"),
        ([], {"prompts": []}, "has no prompts"),
        ([], {"prompts": ["Hi.", "Hi."]}, "'Hi.' 2 times"),
        (["--model", "m", "model_dir", "best"], {}, "one of segment_sample"),
        (["--model", "m", "model_dir", "sample", "--replies", "r", "short.txt"], {}, "2 replies for 3 prompts"),
        (["--replies", "twin", "replies1.txt"], {}, "osprey and twin have identical replies"),
        (["--output", "ram://study"], {}, "not a local path"),
        (["--key", "study/study.json"], {}, "a path that the study uses"),
        (["--key", "short.txt"], {}, "never overwritten"),
    ],
)
def test_invalid_arguments_fail_before_writing_output(tmp_path, monkeypatch, flags, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "short.txt").write_text("Yes.\nNo.\n")
    with pytest.raises(UserError, match=message):
        prepare_study(tmp_path, *flags, **options)
    assert not (tmp_path / "study").exists()


def test_existing_study_is_not_overwritten(tmp_path):
    before = read_study_and_key(prepare_study(tmp_path))
    with pytest.raises(UserError, match="never overwritten"):
        prepare_study(tmp_path, "--seed", 2, "--key", tmp_path / "new_key.json")
    assert read_study_and_key(tmp_path / "study") == before
