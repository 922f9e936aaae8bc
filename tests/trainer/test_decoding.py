"""The decoding methods, mostly on fake models over the letters a to z, with hand-computed expected values."""

import collections
import functools
import itertools
import math
import string

import numpy as np
import pytest
import tensorflow as tf

from schemas.formats.manifest import Manifest
from schemas.text.special_tokens import BOS_ID, EOS_ID, PAD_ID, UNK_ID
from schemas.text.tokenizer import create_tokenizer
from schemas.text.vocabulary import SPECIAL_TOKENS, Vocabulary
from tests.trainer.factories import make_toy_config, pad_sequences, strip_padding
from trainer.decoding import beam_search, random_prompts, repetition, search
from trainer.decoding.backoff import apply_backoff
from trainer.decoding.context import EncodedPrompts, GenerationContext
from trainer.decoding.methods import METHODS
from trainer.decoding.penalties import Penalties
from trainer.decoding.reranking import rerank_beams
from trainer.decoding.settings import GenerationConfig, expand_paper_defaults
from trainer.decoding.stochastic_beam_search import SamplingParams, sample_segments
from trainer.models import conditional
from trainer.models.backbone import Backbone, DecoderCache
from trainer.models.builder import build_network
from trainer.models.conditional import ConditionalModel

LETTERS = "_.?^" + string.ascii_lowercase
assert [LETTERS[token] for token in (PAD_ID, EOS_ID, UNK_ID, BOS_ID)] == list("_.?^")
SAMPLE_COUNT = 4000  # gives frequencies a standard error of about 0.008


def encode_letters(*texts):
    return pad_sequences(*([LETTERS.index(letter) for letter in text] for text in texts))


def decode_letters(tokens):
    return ["".join(LETTERS[token] for token in row) for row in strip_padding(tokens)]


def create_paper_config(**settings):
    return GenerationConfig(**expand_paper_defaults({"paper": True, **settings}))


def create_seeds(count):
    return tf.range(count, dtype=tf.int64)


@functools.cache  # Tests that share a model also share its traced graphs.
def create_context(model, pool):
    manifest = Manifest(
        unit="char",
        glimpse_length=0,
        max_prompt_tokens=9,
        max_response_tokens=99,
        vocabulary_size=len(LETTERS),
        vocabulary_hash="",
        language="en",
        counts={},
        fingerprint="",
    )
    tokenizer = create_tokenizer(Vocabulary(unit="char", tokens=(*SPECIAL_TOKENS, *string.ascii_lowercase)))
    return GenerationContext(model, tokenizer, manifest, GenerationConfig(), list(pool))


def generate_outputs(method, model, prompts, config, pool="xy", row_seeds=None):
    """Returns a method's outputs, with letters as tokens. A response that reached EOS ends with a period."""
    context = create_context(model, tuple(pool)).override_config(**vars(config))
    # The prompts are encoded here, because tracing the tokenizer would take most of the time.
    texts, row_seeds = tf.constant(list(prompts)), tf.constant(row_seeds or range(len(prompts)), tf.int64)
    encoded = EncodedPrompts(encode_letters(*prompts), tf.zeros(len(prompts), tf.bool), texts, row_seeds, texts, texts)
    outputs = {
        name: values.numpy() for name, values in METHODS[method].load_sampler().generate(context, encoded).items()
    }
    texts_and_reasons = zip(outputs["response"], outputs["finish_reason"], strict=True)
    return outputs | {"response": [text.decode() + "." * (reason == b"stop") for text, reason in texts_and_reasons]}


def run_beam_search(model, prompt_ids, config, result_count=1):
    context = create_context(model, ()).override_config(**vars(config))
    state = beam_search.start_search(context, prompt_ids, config.beam_width, result_count)
    while not state.is_done:
        state = beam_search.continue_search(context, state)
    return state.hypotheses.finished


def sample_beams(model, prompts, steps, beams, samples, **params):
    params = SamplingParams(beams, samples, **params)
    return sample_segments(model, model.prefill(encode_letters(*prompts)), create_seeds(len(prompts)), steps, params)[0]


def compute_frequencies(texts):
    return {text: count / len(texts) for text, count in collections.Counter(texts).items()}


class BigramBackbone(Backbone):
    """Looks up P(next | last) in a table selected by the source's first letter. EOS follows any unlisted letter."""

    def __init__(self, default_table, **tables_by_prompt):
        super().__init__(dropout=0)
        table = np.full([len(LETTERS)] * 3, -1e4, np.float32)
        for (first, prompt), (last, letter) in itertools.product(enumerate(LETTERS), repeat=2):
            for next_letter, probability in (
                (default_table | tables_by_prompt.get(prompt, {})).get(letter, {".": 1}).items()
            ):
                table[first, last, LETTERS.index(next_letter)] = math.log(probability)
        self.table = tf.constant(table)

    def encode(self, source, training=False):
        return DecoderCache(memory=source[:, 0], carry=())

    def decode_with_cache(self, tokens, state, training=False):
        return tf.gather(tf.gather(self.table, state.memory), tokens, batch_dims=1), state

    def compute_logits(self, features):
        return features


class SourceLengthBackbone(BigramBackbone):
    """Outputs "a" if the source is a one-letter prompt and EOS, "b" if it has one more token, and so on."""

    def encode(self, source, training=False):
        return DecoderCache(memory=tf.math.count_nonzero(source, axis=1, dtype=tf.int32) + 2, carry=())

    def decode_with_cache(self, tokens, state, training=False):
        return 1e4 * tf.one_hot(state.memory[:, None] + 0 * tokens, len(LETTERS)), state


def create_bigram_model(default_table, **tables_by_prompt):
    return ConditionalModel(BigramBackbone(default_table, **tables_by_prompt), glimpse_length=0)


def create_random_model(glimpse_length, vocabulary_size, preset="tiny"):
    network = build_network(make_toy_config(preset), vocabulary_size)
    network.set_weights([3 * weight for weight in network.get_weights()])
    return ConditionalModel(network, glimpse_length)


@pytest.fixture(scope="module")
def three_token_model():
    return create_bigram_model({"^": {"a": 0.6, "b": 0.3, "c": 0.1}})


@pytest.fixture(scope="module")
def looping_model():
    return create_bigram_model({"^": {"a": 1}, "a": {"b": 1 - 1e-6, ".": 1e-6}, "b": {"a": 1 - 1e-6, ".": 1e-6}})


@pytest.fixture(scope="module")
def glimpse_model():
    return create_random_model(2, len(LETTERS))


@pytest.mark.parametrize(("size", "count"), [(1000, 3), (640, 20), (70, 70)])
def test_blockwise_top_k_equals_sorting(size, count):
    values = np.random.default_rng(0).normal(size=(2, 3, size)).astype("float32")
    top_values, indices = search.select_top_k_blockwise(tf.constant(values), count)
    np.testing.assert_array_equal(indices, np.argsort(-values)[:, :, :count])
    np.testing.assert_array_equal(top_values, -np.sort(-values)[:, :, :count])


def test_length_penalty_matches_the_formula():
    assert float(beam_search.compute_length_penalty(7, 0.8)) == pytest.approx(1.741101)


def test_beam_search_finds_a_higher_probability_than_greedy_search():
    model = create_bigram_model({"^": {"a": 0.6, "b": 0.4}, "a": {"x": 0.55, "y": 0.45}, "b": {"z": 1}})
    assert decode_letters(run_beam_search(model, encode_letters("q"), create_paper_config(beam_width=1)).tokens[0]) == [
        "ax."
    ]
    result = run_beam_search(model, encode_letters("q"), create_paper_config(beam_width=3), result_count=3)
    assert decode_letters(result.tokens[0]) == ["bz.", "ax.", "ay."]
    np.testing.assert_allclose(np.exp(result.log_probs[0]), [0.4, 0.33, 0.27], rtol=1e-5)


def test_length_normalization_favors_the_longer_response():
    model = create_bigram_model(
        {"^": {"a": 0.55, "b": 0.45}, "b": {"c": 1}, "c": {"d": 1}, "d": {"e": 1}, "e": {"f": 1}}
    )
    responses = [
        decode_letters(run_beam_search(model, encode_letters("q"), create_paper_config(alpha=alpha)).tokens[0])
        for alpha in (0, 0.8)
    ]
    assert responses == [["a."], ["bcdef."]]


@pytest.mark.parametrize(("glimpse_length", "alpha"), [(0, 0.0), (2, 0.8), (1, 3.0)])
def test_wide_beam_search_equals_exhaustive_search(glimpse_length, alpha, monkeypatch):
    monkeypatch.setattr(beam_search, "_TOKENS_PER_STEP", 3)  # The second step starts inside a glimpse.
    model, max_tokens = create_random_model(glimpse_length, 7), 4
    words = ["".join(word) for size in range(1, max_tokens + 1) for word in itertools.product("abc", repeat=size)]
    responses = [(word + ".")[:max_tokens] for word in words]
    result = run_beam_search(
        model,
        encode_letters("ab", "c"),
        create_paper_config(beam_width=120, alpha=alpha, max_tokens=max_tokens),
        result_count=5,
    )
    for row, prompt in enumerate(["ab", "c"]):
        prompts = encode_letters(*[prompt] * len(responses))
        scores = model.score_continuations(prompts, encode_letters(*responses)) / [
            ((5 + len(response)) / 6) ** alpha for response in responses
        ]
        assert decode_letters(result.tokens[row]) == [responses[index] for index in np.argsort(-scores)[:5]]


def test_sampling_matches_the_model_distribution(three_token_model):
    result = generate_outputs("sample", three_token_model, "q" * SAMPLE_COUNT, create_paper_config())["response"]
    assert compute_frequencies(result) == pytest.approx({"a.": 0.6, "b.": 0.3, "c.": 0.1}, abs=0.025)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (create_paper_config(temperature=0.5), {"a.": 36 / 46, "b.": 9 / 46, "c.": 1 / 46}),
        (create_paper_config(temperature=0.0), {"a.": 1}),
        (create_paper_config(top_k=2), {"a.": 2 / 3, "b.": 1 / 3}),
        (create_paper_config(top_p=0.7), {"a.": 2 / 3, "b.": 1 / 3}),
        (create_paper_config(top_p=0.5, top_k=1000), {"a.": 1}),
        (create_paper_config(top_p=0.0), {"a.": 1}),
        (create_paper_config(min_p=0.2), {"a.": 2 / 3, "b.": 1 / 3}),
        (create_paper_config(min_p=0.3, temperature=0.5, top_k=3), {"a.": 1}),  # b has 9 / 36 of a's probability
    ],
)
def test_temperature_top_k_top_p_and_min_p(three_token_model, settings, expected):
    result = generate_outputs("sample", three_token_model, "q" * SAMPLE_COUNT, settings)["response"]
    assert compute_frequencies(result) == pytest.approx(expected, abs=0.025)


def test_both_stages_of_stochastic_beam_search_sample_without_replacement(three_token_model):
    result = tf.function(sample_beams, autograph=False)(
        three_token_model, "q" * SAMPLE_COUNT, steps=1, beams=1, samples=2
    )
    assert compute_frequencies(decode_letters(result.tokens[:, 0])) == pytest.approx(
        {"a": 0.657, "b": 0.293, "c": 0.050}, abs=0.02
    )


def test_finished_beam_remains_a_single_candidate():
    model = create_bigram_model({"^": {"a": 0.9, "b": 0.1}, "b": {"c": 1}, "c": {"d": 1}})
    result = sample_beams(model, "q" * 20, steps=10, beams=2, samples=10)
    assert {tuple(sorted(decode_letters(beams))) for beams in result.tokens} == {("a.", "bcd.")}


def test_score_normalization_matches_equation_3():
    assert float(random_prompts.normalize_scores(-200.0, tf.constant([-210.0, -211.0]))) == pytest.approx(
        9.686738, abs=1e-4
    )


def test_random_prompts_are_distinct_and_exclude_the_input():
    sampled = random_prompts.sample_prompts(
        encode_letters("a", "bb", "c", "dddd"), encode_letters(*["bb"] * 30), create_seeds(30), 2
    )
    assert {"".join(sorted(decode_letters(row))) for row in sampled} == {"ac", "adddd", "cdddd"}


def test_segment_sampling_prefers_the_prompt_specific_response():
    model = create_bigram_model({"^": {"a": 0.99, "b": 0.01}}, q={"^": {"a": 0.8, "b": 0.2}})
    result = generate_outputs("explain", model, "q" * 10, create_paper_config(num_random_prompts=2), pool="xyq")
    assert set(result["response"]) == {"b."}
    np.testing.assert_allclose(np.exp(np.sort(result["candidate_scores"][0, 0])), [0.8 / 1.98, 0.2 / 0.02], rtol=1e-4)
    assert result["candidates"][0, 0, result["chosen"][0, 0]] == b"b"
    assert result["chosen"][0, 1:3].tolist() == [-1, -1]


def test_source_is_reencoded_at_each_segment_and_every_k_steps():
    model = ConditionalModel(SourceLengthBackbone({}), glimpse_length=3)
    settings = create_paper_config(segment_length=5, max_tokens=13, num_random_prompts=1, segment_beams=1)
    assert generate_outputs("segment_sample", model, "q", settings)["response"] == [
        "aaaddfffiikkk"
    ]  # at 0, 3, 5, 8 and 10
    for method in ("beam_search", "sample"):
        assert generate_outputs(method, model, "q", settings)["response"] == ["aaadddgggjjjm"]


@pytest.mark.parametrize("samples", [1, 10])
def test_encoder_memory_is_reordered_with_the_beams(glimpse_model, samples):
    result = sample_beams(glimpse_model, ["abc", "z"], steps=7, beams=4, samples=samples)
    scores = glimpse_model.score_continuations(
        encode_letters(*["abc"] * 4, *"zzzz"), tf.reshape(result.tokens, [8, -1])
    )
    np.testing.assert_allclose(tf.reshape(result.log_probs, [-1]), scores, atol=1e-4)


@pytest.mark.parametrize("preset", ["transformer", "llama"])
def test_cached_candidate_scores_equal_recomputed_scores(preset):
    model = create_random_model(0, len(LETTERS), preset)
    logits = model.network.compute_logits
    model.network.compute_logits = lambda features: logits(features) - tf.one_hot(EOS_ID, len(LETTERS), 1e4)
    settings = create_paper_config(segment_length=3, max_tokens=9, num_random_prompts=2, segment_beams=3)
    result = generate_outputs("explain", model, ["z", "hello", "abc"], settings, pool=["x", "yyyy", "abc"])
    texts, chosen = result["candidates"][-1], result["chosen"][-1]
    prefix = (texts[0, chosen[0]] + texts[1, chosen[1]]).decode()
    candidates = [text.decode() for text in texts[2]]

    def score_candidates(prompt):
        totals = model.score_continuations(
            encode_letters(*[prompt] * 4), encode_letters(prefix, *(prefix + text for text in candidates))
        ).numpy()
        return totals[1:] - totals[0]

    expected = score_candidates("abc") - np.logaddexp(score_candidates("x"), score_candidates("yyyy"))
    np.testing.assert_allclose(result["candidate_scores"][-1, 2], expected, atol=2e-3)


def test_chunked_scoring_equals_unchunked_scoring(glimpse_model, monkeypatch):
    arguments = encode_letters("abc", "z", "z"), encode_letters("hello", "", "hex")
    expected = glimpse_model.score_responses(*arguments)
    monkeypatch.setattr(conditional, "_MAX_CHUNK_TOKENS", 25)
    monkeypatch.setattr(conditional, "_MAX_CHUNK_LABELS", 3)
    np.testing.assert_allclose(glimpse_model.score_responses(*arguments), expected, atol=1e-4)


@pytest.mark.parametrize("method", ["segment_sample", "sample"])
def test_response_depends_on_its_seed_and_not_on_other_rows(glimpse_model, method):
    settings = create_paper_config(segment_length=3, max_tokens=8, num_random_prompts=2)
    batched = generate_outputs(method, glimpse_model, ["longer", "ab", "ab"], settings, "xyzw", [5, 7, 8])["response"]
    assert generate_outputs(method, glimpse_model, ["ab"], settings, "xyzw", [7])["response"] == [batched[1]]
    assert batched[1] != batched[2]


def test_special_tokens_and_empty_responses_are_suppressed():
    model = create_bigram_model({"^": {"_": 0.3, "?": 0.3, "^": 0.2, ".": 0.19, "a": 0.01}, "a": {"?": 0.9, ".": 0.1}})
    for method in ("beam_search", "sample", "segment_sample"):
        assert generate_outputs(method, model, "q", create_paper_config(num_random_prompts=1))["response"] == ["a."]


@pytest.mark.parametrize(("size", "expected"), [(0, "abababab"), (1, "ab."), (2, "aba."), (3, "abab.")])
def test_ngram_blocking_ends_a_loop(looping_model, size, expected):
    settings = create_paper_config(
        max_tokens=8, no_repeat_ngram=size, beam_width=1, segment_beams=1, segment_length=2, num_random_prompts=1
    )
    assert decode_letters(run_beam_search(looping_model, encode_letters("q"), settings).tokens[0]) == [expected]
    assert generate_outputs("segment_sample", looping_model, "q", settings)["response"] == [expected]


def test_long_beam_search_takes_several_steps_and_outputs_text_only_in_the_last(looping_model):
    context = create_context(looping_model, ()).override_config(**vars(create_paper_config(max_tokens=70)))
    state, steps = beam_search.start_search(context, encode_letters("q"), beam_width=1, result_count=1), []
    for _ in range(3):
        outputs, state = beam_search.SAMPLER.step(context, state)
        steps.append((outputs["response"].numpy().tolist(), outputs["finish_reason"].numpy().tolist()))
    assert steps == [([b""], [b""]), ([b""], [b""]), ([b"ab" * 35], [b"length"])]


def test_reranking_divides_by_the_marginal(three_token_model):
    marginal = create_bigram_model({"^": {"a": 0.8, "b": 0.1, "c": 0.1}})
    result = run_beam_search(three_token_model, encode_letters("q"), create_paper_config(beam_width=3), result_count=3)
    assert [decode_letters(rerank_beams(result, marginal, weight).tokens) for weight in (1, 0.1)] == [["b."], ["a."]]


def test_backoff_threshold_counts_characters_not_bytes():
    baseline = {"response": tf.constant(["é" * 39, "a" * 40, "ok", "b" * 41])}
    outputs = apply_backoff(baseline, lambda rows: {"response": tf.strings.as_string(rows)}, 40)
    assert [response.decode() for response in outputs["response"].numpy()] == ["é" * 39, "1", "ok", "3"]
    assert outputs["model"].numpy().tolist() == [b"baseline", b"main"] * 2


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, {"a": 0.6, "b": 0.3, "c": 0.1}),
        ({"temperature": 0.5}, {"a": 36 / 46, "b": 9 / 46, "c": 1 / 46}),
        ({"top_p": 0.7}, {"a": 2 / 3, "b": 1 / 3}),
    ],
)
def test_candidates_are_independent_with_one_sample_per_beam(three_token_model, settings, expected):
    result = tf.function(sample_beams, autograph=False)(
        three_token_model, "q" * 1000, steps=1, beams=4, samples=1, **settings
    )
    assert compute_frequencies(decode_letters(tf.reshape(result.tokens, [-1, 1]))) == pytest.approx(expected, abs=0.025)
    identical_fraction = np.mean([len(set(decode_letters(beams))) == 1 for beams in result.tokens.numpy()])
    assert identical_fraction == pytest.approx(sum(probability**4 for probability in expected.values()), abs=0.04)


def test_segment_score_combines_random_prompts_repetition_and_length(monkeypatch):
    model = create_bigram_model({"^": {"a": 0.99, "b": 0.01}, "b": {"c": 1}}, q={"^": {"a": 0.8, "b": 0.2}})
    settings = create_paper_config(
        num_random_prompts=2, random_prompt_weight=0.5, length_bonus=0.25, length_power=0.5, echo_penalty=3.0
    )
    monkeypatch.setattr(
        repetition, "count_repetitions_and_restatements", lambda texts, _: tf.cast(texts == "bc", tf.int32)
    )
    result = generate_outputs("explain", model, "q", settings)
    short_score = (math.log(0.8) - 0.5 * math.log(1.98) + 2 * 0.25) / 2**0.5
    long_score = (math.log(0.2) - 0.5 * math.log(0.02) + 3 * 0.25 - 3) / 3**0.5
    scores = dict(zip(result["candidates"][0, 0], result["candidate_scores"][0, 0], strict=True))
    assert scores == pytest.approx({b"a": short_score, b"bc": long_score}, rel=1e-4)
    assert result["response"] == ["a."]


@pytest.mark.parametrize(
    ("response", "count"),
    [
        ("I don't know. I DON’T know!", 1),
        ("I'm proud of what you're proud of.", 1),
        ("No. No. No.", 2),
        ("It is the best of the lot, and of the year.", 0),
        ("Well, well, well.", 0),
        ("Всё будет хорошо, будет хорошо.", 1),
        ("", 0),
    ],
)
def test_repetition_count(response, count):
    assert repetition.count_repetitions(tf.constant([response, "Fine.", response])).numpy().tolist() == [
        count,
        0,
        count,
    ]


@pytest.mark.parametrize(
    ("response", "prompt", "expected"),
    [
        ("No, you broke your ankle skiing.", "I broke my ankle skiing.", True),
        ("You broke your ankle skiing?", "What a week!\nI broke my ankle skiing.", True),
        ("You saw dolphins from the pier.", "We saw dolphins from the pier.", True),
        ("Good night!", "Good night.", True),
        ("I am 30 today.", "I am 30 today.", True),
        ("The key is kept in the blue tin.", "It is in the blue tin. Tell me where the key is kept.", False),
        ("She goes to the park every day.", "Correct this: She go to the park every day.", False),
        ("Your sister is called Ann.", "Ann is here. Remind me what my sister is called.", False),
        ("Where is the old mill?", "Where is the old mill?", True),
        ("Hello. I am so sad.", "Hello. I am so sad.", True),
        ("Skiing is dangerous; did a doctor look at the ankle?", "I broke my ankle skiing.", False),
        ("The spare key is in the blue tin.", "The spare key is in the blue tin. Where is the spare key?", False),
        ("The spare key is under the stone.", "Where is it? The spare key is under the stone.", False),
        ("The spare key is in the kitchen.", "The spare key is in the kitchen. Tell me where it is.", False),
        ("The ferry leaves at 18:40.", "Give me the time. The ferry leaves at 18:40.", False),
        ("...", "!", False),
    ],
)
def test_restatement_excludes_facts_from_the_prompt(response, prompt, expected):
    result = repetition.is_restatement(tf.constant([response, response, ""]), tf.constant([prompt, "Is it?", prompt]))
    assert result.numpy().tolist() == [expected, False, False]


def test_penalties_match_hand_computed_logits():
    logits = tf.constant([[4.0, -1.0, 2.0, 3.0]] * 2)
    result = Penalties(2.0, 0.5, 0.25).apply(logits, tf.constant([[2], [0]]), tf.constant([[0, 0, 1], [3, 3, 3]]))
    np.testing.assert_allclose(result, [[2 - 0.5 - 0.5, -2 - 0.5 - 0.25, 1, 3], [2, -1, 2, 1.5 - 0.5 - 0.75]])


@pytest.mark.parametrize("method", ["greedy", "sample", "segment_sample"])
def test_frequency_penalty_ends_a_loop_and_leaves_the_log_probabilities(looping_model, method):
    # EOS is 13.8 nats below the next letter, which therefore loses after 7 occurrences at 2 nats each.
    settings = create_paper_config(
        frequency_penalty=2.0, top_k=1, max_tokens=30, segment_beams=1, samples_per_beam=1, num_random_prompts=1
    )
    result = generate_outputs(method, looping_model, "q", settings)
    assert result["response"] == ["ab" * 7 + "."]
    assert b"".join(result["token_bytes"][0]) == b"ab" * 7
    np.testing.assert_allclose(result["token_log_probabilities"][0], [0] * 14 + [math.log(1e-6)], atol=1e-4)


def test_first_independent_candidate_is_greedy(three_token_model):
    settings = create_paper_config(samples_per_beam=1, segment_beams=2, num_random_prompts=1)
    candidates = generate_outputs("explain", three_token_model, "q" * 1000, settings)["candidates"][:, 0]
    assert set(candidates[:, 0]) == {b"a"}
    assert compute_frequencies(candidates[:, 1]) == pytest.approx({b"a": 0.6, b"b": 0.3, b"c": 0.1}, abs=0.05)


def test_beams_with_equal_prefixes_are_computed_once(three_token_model):
    state = three_token_model.start_segment(three_token_model.prefill(encode_letters("q", "q")), 3)
    assert state.first_rows.numpy().tolist() == [0, 0, 0, 3, 3, 3]
    state = three_token_model.reorder_and_append(state, tf.range(6), encode_letters("abaaab")[0])
    assert state.first_rows.numpy().tolist() == [0, 1, 0, 3, 3, 5]
