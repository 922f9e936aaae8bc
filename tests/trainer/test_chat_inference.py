"""Tests inference on whole conversations, with a tiny random Llama that needs no training."""

import copy
import types

import msgspec
import numpy as np
import pytest

from schemas.formats.job import JobMetadata
from schemas.support.errors import UserError
from schemas.text.pretrained import load_vocabulary
from tests import tiny_llama
from tests.schemas.test_tokenizer import make_manifest
from tests.trainer import factories
from tests.trainer.test_pretrained import load_pretrained_network
from trainer.decoding.settings import GenerationConfig
from trainer.inference import batching
from trainer.inference.model import Model
from trainer.inference.prompt_parsing import is_single_prompt, parse_prompts
from trainer.inference.rows import split_into_batches
from trainer.inference.truncation_warning import TruncationWarning
from trainer.jobs.job import Job
from trainer.models import conditional

CONTEXT_LENGTH = 120
USER_MESSAGE = {"role": "user", "content": "a"}
SYSTEM_MESSAGE = {"role": "system", "content": "b"}


@pytest.fixture(scope="module")
def model_dir(tmp_path_factory):
    """Each role is one token, so a message has 5 delimiter tokens and the generation prompt has 3."""
    tiny_llama.write_model(directory := tmp_path_factory.mktemp("chat") / "llama", ["user", "assistant", "system"])
    tiny_llama.update_json(directory / "config.json", max_position_embeddings=CONTEXT_LENGTH)
    return directory


@pytest.fixture(scope="module")
def model(model_dir):
    """Its shards had no history, 4 prompt tokens and no response tokens. Its prefill runs in several chunks."""
    shards = make_manifest(4, context_length=CONTEXT_LENGTH, cut_keeps="start_and_end")
    config = msgspec.to_builtins(factories.make_toy_config("llama"))
    metadata = JobMetadata(preset="llama", config=config, data="", shards=shards)
    job = Job(str(model_dir), metadata, load_vocabulary(str(model_dir)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(conditional, "_MAX_PREFILL_PAIRS", 2000)
        yield Model.from_backbone(job, load_pretrained_network(model_dir), 0, GenerationConfig(max_tokens=10))


def make_messages(*contents, system=""):
    turns = [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(contents)]
    return [{"role": "system", "content": system}] * bool(system) + turns


def test_score_reads_every_turn_and_each_system_prompt(model, model_dir):
    conversations = [make_messages(*"cdefghi", system="Be  brief."), make_messages("x"), make_messages("y", system="z")]
    expected = [tiny_llama.compute_response_score(model_dir, messages, "No.") for messages in conversations]
    np.testing.assert_allclose(model.score(conversations, ["No."] * 3), expected, atol=1e-3)
    np.testing.assert_allclose(model.score(["x", "y"], ["No."] * 2, system=["", "z"]), expected[1:], atol=1e-3)


def test_prompt_and_response_share_the_context(model):
    def generate(length, max_tokens):
        config = model.resolve_config("sample", {"max_tokens": max_tokens, "temperature": 0, "top_k": 1})
        *_, [row] = model.generate_steps("sample", [{"prompt": "x" * length}], config)
        return row["prompt_tokens"] + 1, row["prompt_was_cut"], row["response_tokens"]

    assert generate(102, 10) == (110, False, 10)
    assert generate(103, 10) == (110, True, 10)
    assert generate(32, 5000) == (40, False, 80)
    assert generate(103, 5000) == (60, True, 60)


def test_reply_and_stream_warn_of_an_omitted_turn(model, recwarn):
    fitting, too_long = make_messages(*"abcdefg"), make_messages("x" * 99, "y", "z")
    options = {"method": "sample", "seed": 1}
    assert model.reply([fitting], **options) == [model.reply(fitting, **options)]
    assert [row["prompt_was_cut"] for row in model.decode([fitting, too_long], **options)] == [False, True]
    assert TruncationWarning not in [warning.category for warning in recwarn]
    with pytest.warns(TruncationWarning) as warnings:
        assert model.reply(too_long, **options) == "".join(model.stream(too_long, **options))
    assert [warning.filename for warning in warnings] == [__file__] * 2


def test_score_warns_only_if_its_response_displaces_the_prompt(model, recwarn):
    model.score(["x" * 100], ["y" * 11])
    assert TruncationWarning not in [warning.category for warning in recwarn]
    with pytest.warns(TruncationWarning, match="1 of the 2 prompts"):
        model.score(["x" * 100] * 2, ["y" * 11, "y" * 12])


def test_context_is_limited_and_format_2_shards_keep_their_limits(model):
    job = model.source
    assert (model.about.model_type, model.about.context_length) == ("llama", CONTEXT_LENGTH)
    long_job = copy.replace(job, vocabulary=copy.replace(job.vocabulary, context_length=131_072))
    assert long_job.inference_config.context_length == 8192
    format_2_job = copy.replace(job, metadata=copy.replace(job.metadata, shards=make_manifest(4)))
    assert format_2_job.inference_config == make_manifest(4)


def test_long_prompts_get_smaller_batches(model):
    metadata, config = copy.replace(model.about, context_length=8192), GenerationConfig(max_tokens=64)
    rows = [{"prompt": "x" * length} for length in [10] * 33 + [4080] * 8 + [99_999] * 5]
    batches = split_into_batches(rows, lambda row: batching.get_row_batch_size(metadata, "sample", config, row))
    assert [len(batch) for batch in batches] == [32, 8, 4, 2]


def test_large_kv_cache_gets_smaller_batches(model):
    smollm2_large = copy.replace(model.source.config.network, layers=24, key_heads=32, head_size=64)
    assert model.about.cache_bytes_per_token == model.source.config.network.cache_bytes_per_token
    assert smollm2_large.cache_bytes_per_token == 384 * 1024
    # The weights leave 1.2 GB, a third of which is less than the minimum of 0.5 GB. That holds 1,000 tokens.
    metadata = copy.replace(model.about, context_length=8192, parameters=1_950_000_000, cache_bytes_per_token=500_000)
    batch_sizes = [
        batching.get_row_batch_size(metadata, "sample", GenerationConfig(max_tokens=count), {"prompt": "x" * length})
        for length, count in [(20, 64), (20, 464), (9000, 64)]
    ]
    assert (batch_sizes, batching.get_scoring_batch_size(metadata)) == ([10, 2, 1], 7)
    assert batching.get_scoring_batch_size(copy.replace(metadata, parameters=750_000_000)) == 4000 // 128


@pytest.mark.parametrize(
    ("prompts", "system", "expected", "is_single"),
    [
        ("a", None, [("", "a")], True),
        (np.array(["a", "b"]), "c", [("c", "a"), ("c", "b")], False),
        ([SYSTEM_MESSAGE, types.SimpleNamespace(**USER_MESSAGE), USER_MESSAGE], "c", [("b", "a\n\na")], True),
        (
            [[SYSTEM_MESSAGE, USER_MESSAGE], [USER_MESSAGE], ["x", "y"]],
            ["", "c", ""],
            [("b", "a"), ("c", "a"), ("", "x\x1ey")],
            False,
        ),
    ],
)
def test_each_prompt_has_its_own_system_prompt(prompts, system, expected, is_single):
    assert [(row["system"], row["prompt"]) for row in parse_prompts(prompts, system, True)] == expected
    assert is_single_prompt(prompts) is is_single


@pytest.mark.parametrize(
    ("prompts", "system", "message"),
    [
        (USER_MESSAGE, None, "prompts must be a string or a list, not {"),
        ([["a", None]], None, "each of prompts must be a string or a list of strings"),
        ([USER_MESSAGE, "a"], None, r"invalid messages: .* at `messages\[1\]`"),
        ([{"role": "king"}], None, r"'king' - at `messages\[0\].role`"),
        ([{"role": "assistant", "content": "a"}], None, "must end with a non-blank user message"),
        ([SYSTEM_MESSAGE, USER_MESSAGE], None, r"messages\[0\] is a system message, but this model does not"),
        (["a"], ["", ""], "system has 2 values for 1 prompts"),
        (["a"], 3, "system must be a string or a list, not 3"),
    ],
)
def test_invalid_prompts_are_rejected(prompts, system, message):
    with pytest.raises(UserError, match=message):
        parse_prompts(prompts, system, supports_system_prompt=False)
