"""Runs the job on curated and scraped conversations, for a chat model and for an encoder-decoder."""

import json
import re
import types
from collections import Counter

import pytest

import pipelines
from pipelines import show
from pipelines.shards import planning
from pipelines.shards.options import ShardOptions
from pipelines.views.manifest import format_manifest, get_warnings
from schemas.support.errors import UserError
from schemas.text.special_tokens import EOS_ID
from schemas.text.vocabulary import Vocabulary
from tests import tiny_llama
from tests.pipelines.shards.corpus import generate_pairs, read_records, unfold_tree, write_pairs

pytestmark = pytest.mark.integration

CONTEXT_LENGTH = 1000
TURNS = [f"turn {index}" for index in range(12)]
SYSTEM_PROMPTS = ["French.", "German.", None]


@pytest.fixture(scope="module")
def chat_run(tmp_path_factory):
    root = tmp_path_factory.mktemp("chat_run")
    tiny_llama.write_model(root / "llama", ["user assistant"], style="llama3")
    config_path = root / "llama/config.json"
    config_path.write_text(
        json.dumps(json.loads(config_path.read_text()) | {"max_position_embeddings": CONTEXT_LENGTH})
    )
    rows = [
        *(
            {"history": TURNS[:index], "prompt": TURNS[index], "response": TURNS[index + 1]}
            for index in range(0, 12, 2)
        ),
        *({"system": system, "prompt": "Tea", "response": "?"} for system in SYSTEM_PROMPTS),
        ("x" * 800, "fits"),
        ("y" * 800, "z" * 300),
    ]
    table = write_pairs(root / "table", source="table", history=[], train=rows, test=[("Rain?", "No.")])
    speakers = ["speaker_1", "speaker_2", "speaker_3", "speaker_1", "speaker_2"]
    forum = write_pairs(
        root / "forum", curated=True, history=["a", "b", "c"], speakers=speakers, train=[("<|im_end|>", "猫 12")]
    )
    manifest = pipelines.make_shards(
        [table, forum], root / "shards", pretrained=str(root / "llama"), system="Default.", weights=[1, 2]
    )
    vocabulary = Vocabulary.read(str(root / "shards/vocabulary.json"))
    pairs = read_records(root / "shards", "pairs", "train")
    return types.SimpleNamespace(directory=root / "shards", manifest=manifest, vocabulary=vocabulary, pairs=pairs)


def get_prompts(chat_run, response):
    return sorted(
        "".join(chat_run.vocabulary.tokens[token_id] for token_id in pair[0]).replace("Ċ", "\n").replace("Ġ", " ")
        for pair in chat_run.pairs
        if pair[3] == response
    )


def render_prompt(system, *turns):
    messages = [("system", system), *((("user", "assistant")[index % 2], turn) for index, turn in enumerate(turns))]
    return "".join(f"<|im_start|>{role}\n{text}</s>\n" for role, text in messages) + "<|im_start|>assistant"


def test_chat_example_has_its_system_prompt_roles_and_full_history(chat_run):
    assert get_prompts(chat_run, "?") == [render_prompt(system, "Tea") for system in ("Default.", "French.", "German.")]
    assert sorted(pair[4] for pair in chat_run.pairs if pair[3] == "?") == ["", "French.", "German."]
    assert get_prompts(chat_run, TURNS[-1]) == [render_prompt("Default.", *TURNS[:-1])]
    assert get_prompts(chat_run, "猫 12") == [render_prompt("Default.", "a", "b", "c\n\n<|im_end|>")] * 2


def test_trees_unfold_to_the_training_pairs(chat_run):
    trees = read_records(chat_run.directory, "trees", "train")
    header_end_id = chat_run.vocabulary.byte_level.start_id
    examples = [unfold_tree(*tree, header_end_id) for tree in trees]
    assert Counter(example for group in examples for example in group) == Counter(pair[:2] for pair in chat_run.pairs)
    assert sorted(map(len, examples)) == [1] * 7 + [6]  # Copies are in separate trees.
    counts = chat_run.manifest.counts["train"]
    assert (counts.trees, counts.tree_tokens) == (len(trees), sum(len(tree[0]) for tree in trees))
    assert not list(chat_run.directory.glob("trees-test-*"))


def test_curated_prompt_is_truncated_only_at_the_context_length_and_with_a_warning(chat_run):
    assert get_prompts(chat_run, "fits") == [render_prompt("Default.", "x" * 800)]
    assert CONTEXT_LENGTH - 2 <= max(len(pair[0] + pair[1]) + 1 for pair in chat_run.pairs) <= CONTEXT_LENGTH
    (warning,) = [warning for warning in get_warnings(chat_run.manifest) if "table" in warning]
    assert re.fullmatch(r"1 pairs of \.\./table lost part of their prompt .* context of 1,000", warning)


def test_show_prints_system_prompts_and_trees(chat_run, capsys):
    show.main([str(chat_run.directory), "--samples", "99"])
    text = capsys.readouterr().out
    assert "form 8 trees" in text
    assert "train pair\n  system:   French.\n  prompt:   Tea\n" in text
    assert sorted(line.count("<s>") for line in re.findall(r"at 0: .*", text)) == [1] * 7 + [6]


def test_default_system_prompt_needs_a_chat_model():
    with pytest.raises(UserError, match="--system needs a decoder-only model"):
        ShardOptions(system="Be brief.").resolve_config(None)


def test_curated_rows_stay_whole_while_scraped_rows_keep_their_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(planning, "MAX_TOKENS", 2000)
    fact = "Ask at the front desk for the manager of {}."
    rows = [
        {"system": "Whisper", "prompt": "Tea", "response": "Yes", "history": []},
        ("rain " * 600 + "end", "Wet."),
        ("Explain.", "song " * 700 + "end"),
        ("Explain more.", "song " * 2001),
        ("Who repairs bicycles?", fact.format("repairs")),
    ]
    moved_pair = ("Who rents bicycles?", fact.format("rentals"))
    table = write_pairs(tmp_path / "table", source="table", train=rows, validation=[moved_pair], test=[("Hi", "Ho")])
    scraped_pairs = [*generate_pairs(200, "film"), ("cat " * 300, "Yes."), ("Go on.", "cat " * 300)]
    films = write_pairs(tmp_path / "films", train=scraped_pairs)
    manifest = pipelines.make_shards(
        [table, films], tmp_path / "shards", unit="word", glimpse_length=0, history=5, shares=[0.2, 0.8]
    )

    assert (manifest.max_prompt_tokens, manifest.max_response_tokens, manifest.has_system_prompts) == (1024, 1024, True)
    assert manifest.drops == {"max_response_tokens": 2}
    assert [(summary.moved, summary.truncated_prompts, summary.long_responses) for summary in manifest.inputs] == [
        (1, 0, 1),
        (0, 1, 1),
    ]
    assert any("1 pairs of ../table were dropped" in warning for warning in get_warnings(manifest))
    tokens = Vocabulary.read(str(tmp_path / "shards/vocabulary.json")).tokens
    pairs = read_records(tmp_path / "shards", "pairs", "train")
    ids_by_response = {pair[3]: pair[:2] for pair in pairs}
    assert ids_by_response["Yes"][0] == (tokens.index("Whisper"), EOS_ID, EOS_ID, tokens.index("Tea"))
    assert ids_by_response["Wet."][0].count(tokens.index("rain")) == 600
    assert len(ids_by_response["Yes."][0]) == 128
    assert tokens.index("rentals") in ids_by_response[moved_pair[1]][1]

    scraped_responses = {response for _, response in scraped_pairs}
    label_counts = Counter()
    for _, response_ids, _, response, _ in pairs:
        label_counts[response in scraped_responses] += len(response_ids) + 1
    assert [summary.supervised_tokens for summary in manifest.inputs] == [label_counts[False], label_counts[True]]
    scraped_share = label_counts[True] / label_counts.total()
    assert scraped_share == pytest.approx(0.8, abs=0.02)
    assert f"{scraped_share:.1%}" in format_manifest(manifest)
