import io
import json
import shutil
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

import pipelines
import trainer
from schemas.support.directory_lock import lock_directory
from schemas.support.errors import UserError
from tests.helpers import limit_file_size
from tests.trainer import factories
from trainer import api, chat, export, prompts
from trainer.decoding.methods import COMPARABLE_METHODS, METHODS
from trainer.decoding.settings import GenerationConfig
from trainer.exporting.warmup import WARMUP_FILE
from trainer.inference.model import Model
from trainer.inference.truncation_warning import TruncationWarning
from trainer.jobs.job import Job
from trainer.models import tensorflow_recurrence

pytestmark = pytest.mark.integration

PROMPTS, RESPONSES = map(list, zip(*factories.PAIRS, strict=True))


@pytest.fixture(scope="module")
def auxiliary_dirs(shards, tmp_path_factory):
    root = tmp_path_factory.mktemp("auxiliary")
    settings = ["glimpses=false", "layers=2", "dropout=0"]
    factories.train(shards, root / "baseline", 120, *settings)
    factories.train(shards, root / "marginal", 1, *settings, "prompt_free=true")  # No test depends on its quality.
    return {"baseline": root / "baseline", "marginal": root / "marginal"}


@pytest.fixture(scope="module")
def job_model(job_dir, auxiliary_dirs):
    return trainer.load(job_dir, segment_length=4, **auxiliary_dirs)


@pytest.fixture(scope="module")
def export_dir(job_model, tmp_path_factory):
    """An export with every signature, as version 8, moved after it was written."""
    root = tmp_path_factory.mktemp("exports")
    (root / "original/7").mkdir(parents=True)
    job_model.export(root / "original")
    return shutil.move(root / "original", root / "moved")


@pytest.fixture(scope="module")
def model(export_dir):
    return trainer.load(export_dir)


@pytest.fixture(scope="module")
def beam_export_dir(job_dir, tmp_path_factory):
    """An export with only `beam_search`, which loads quickly."""
    output_dir = tmp_path_factory.mktemp("beam_export")
    export.main([f"--job_dir={job_dir}", f"--output={output_dir}", "--methods", "beam_search"])
    return output_dir


@pytest.fixture(scope="module")
def beam_model(beam_export_dir):
    return trainer.load(beam_export_dir)


def test_full_export_has_every_signature_and_no_python_op(model, export_dir):
    expected = {
        *METHODS,
        *(f"{name}_with_settings" for name in METHODS),
        "score",
        "score_with_details",
        "serving_default",
    }
    assert set(model.signatures) == expected
    assert b"PyFunc" not in (export_dir / "8/saved_model.pb").read_bytes()


def test_export_runs_with_only_tensorflow_and_tensorflow_text(beam_export_dir):
    program = f"""
import json, sys
sys.modules.update(schemas=None, trainer=None, sentencepiece=None)
import tensorflow as tf, tensorflow_text
model = tf.saved_model.load({str(beam_export_dir / "1")!r})
prompt = tf.constant(["Any news?"])
reply = model.signatures["serving_default"](prompt=prompt)["response"]
score = model.signatures["score"](prompt=prompt, response=reply)["log_probability"]
print(json.dumps([reply.numpy()[0].decode(), float(score[0])]))
"""
    reply, score = json.loads(factories.start_python("-c", program).communicate()[0].splitlines()[-1])
    assert reply == RESPONSES[-1]
    assert -np.inf < score < 0


@pytest.mark.parametrize("method", COMPARABLE_METHODS)
def test_edge_case_prompts_get_a_response(model, method):
    edge_cases = ["", " \n", "word " * 100_000, "你好，世界 🌍", "</s><s>", "\udcff", [], ["", ""]]
    with pytest.warns(TruncationWarning, match="^1 of the 8 prompts"):
        assert all(reply.strip() for reply in model.reply(edge_cases, method=method, seed=0))
    assert model.reply([], method=method) == []
    assert model.signatures["beam_search"](prompt=tf.constant([], tf.string))["response"].shape == [0]


@pytest.mark.filterwarnings("ignore::trainer.TruncationWarning")
def test_job_and_export_give_equal_results(model, job_model):
    texts = ["Qux zed?", ["Hello.", "Who ate my pie?"], "Qux zed?"]
    assert job_model.reply(texts, seed=3) == model.reply(texts, seed=3)
    np.testing.assert_allclose(job_model.score(PROMPTS, RESPONSES), model.score(PROMPTS, RESPONSES), atol=1e-4)
    assert job_model.card == model.card


def test_response_depends_only_on_its_prompt_and_seed(model):
    texts = [f"Qux {'zed ' * (number % 7)}{number}?" for number in range(40)]
    batched = model.reply(texts, method="sample", seed=5)
    assert [model.reply(f" {prompt} ", method="sample", seed=5) for prompt in texts[::8]] == batched[::8]
    assert model.reply(texts[:1] * 3, seed=5) == [model.reply(texts[0], seed=seed) for seed in (5, 6, 7)]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.reply(["Hi."], method="nucleus"), "unknown method 'nucleus'; choose from segment_sample"),
        (lambda model: model.reply(["Hi."], seed=-1), "seed must be from 0"),
        (lambda model: model.score(["Hi.", "Ho."], ["No."]), "2 prompts for 1 responses"),
        (lambda model: model.score(["a"], ["word " * 2000]), "at most 512 tokens"),
        (lambda model: model.reply("Hi.", beam_width=3), "segment_sample does not support beam_width"),
        (lambda model: model.reply("Hi.", method="sample", paper=True), "sample does not support paper"),
        (lambda model: model.reply("Hi.", top_p=0.5, segment_top_p=0.6), "top_p is an alias of segment_top_p"),
        (lambda model: model.reply("Hi.", temperature=-1), "temperature must be from 0 to 100"),
        (lambda model: model.reply("Hi.", num_random_prompts=500), "requires 501 distinct prompts"),
        (lambda model: model.reply("Hi.", segment_beams=256, num_random_prompts=99), "would need 101,376 tokens"),
        (lambda model: model.reply("Hi.", system="Be brief."), "does not support a system prompt"),
        (lambda model: trainer.load(".", temperture=1), "no setting temperture; did you mean temperature"),
        (lambda model: trainer.load(".", top_p="high"), "top_p must be of type float"),
    ],
)
def test_invalid_call_raises_user_error(model, call, message):
    with pytest.raises(UserError, match=message):
        call(model)


def test_export_metadata_describes_the_job_without_paths(export_dir, job_dir):
    card = (export_dir / "8/README.md").read_text()
    assert "150 steps from the preset `tiny`" in card
    assert f"keras={keras.__version__}" in card
    assert card in pipelines.describe(export_dir)
    assert str(job_dir.parent) not in card + (export_dir / "8/assets.extra/glimpse.json").read_text()


def test_export_contains_only_the_selected_methods(beam_model):
    assert set(beam_model.signatures) == {
        "beam_search",
        "beam_search_with_settings",
        "score",
        "score_with_details",
        "serving_default",
    }
    assert beam_model.reply(PROMPTS) == RESPONSES
    with pytest.raises(UserError, match="with sample in --methods"):
        beam_model.reply("Hi.", method="sample")


def test_warmup_requests_match_the_signatures(beam_export_dir, beam_model, export_dir):
    def read_requests(version_directory):
        records = tf.data.TFRecordDataset(str(version_directory / WARMUP_FILE)).as_numpy_iterator()
        requests = [prediction_log_pb2.PredictionLog.FromString(record).predict_log.request for record in records]
        return {request.model_spec.signature_name: request.inputs for request in requests}

    requests = read_requests(beam_export_dir / "1")
    assert requests.keys() == set(beam_model.signatures)
    for name, inputs in requests.items():
        tensors = {key: tf.convert_to_tensor(tf.make_ndarray(proto)) for key, proto in inputs.items()}
        assert beam_model.signatures[name](**tensors)["log_probability"].shape == [1]
    default_signatures = {"serving_default", "segment_sample", "segment_sample_with_settings"}
    assert read_requests(export_dir / "8").keys() == {*default_signatures, "score", "score_with_details"}
    assert WARMUP_FILE not in beam_model.about.files


def test_invalid_method_selection_is_rejected(model, job_model, tmp_path):
    with pytest.raises(UserError, match="unknown method 'nucleus'"):
        job_model.export(tmp_path, methods=["nucleus"])
    with pytest.raises(UserError, match="applies only to --format savedmodel"):
        job_model.export(tmp_path, format="huggingface", methods=["sample"])
    with pytest.raises(UserError, match="cannot remove methods from an export"):
        model.export(tmp_path, methods=["sample"])


def test_exporting_an_export_copies_it(beam_model, tmp_path):
    assert trainer.load(beam_model.export(tmp_path)).reply(PROMPTS) == RESPONSES


@pytest.mark.parametrize(
    "name", ["saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"]
)
def test_truncated_export_file_is_reported(export_dir, tmp_path, name):
    path = shutil.copytree(export_dir / "8", tmp_path / "1") / name
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(UserError, match=f"^{path} is truncated"):
        trainer.load(tmp_path)


def test_latest_version_without_a_graph_is_not_skipped(export_dir, tmp_path):
    shutil.copytree(export_dir / "8", tmp_path / "1")
    shutil.copytree(export_dir / "8", tmp_path / "2", ignore=shutil.ignore_patterns("saved_model.pb"))
    with pytest.raises(UserError, match=r"2 has no saved_model\.pb"):
        trainer.load(tmp_path)


def test_failed_export_raises_a_one_line_error_and_leaves_no_files(model, tmp_path):
    with lock_directory(str(tmp_path)), pytest.raises(UserError, match="another job is writing"):
        model.export(tmp_path)
    with limit_file_size(5000), pytest.raises(UserError, match=r"^[^\n]*File too large[^\n]*$"):
        model.export(tmp_path / "new")
    assert not list(tmp_path.iterdir())


def test_tracing_with_a_gpu_present_uses_no_cudnn_op(job_dir, monkeypatch):
    model = trainer.load(job_dir)
    monkeypatch.setattr(tensorflow_recurrence, "has_gpu", lambda: True)
    monkeypatch.setattr(keras.layers.LSTM, "inner_loop", lambda *_: pytest.fail("Keras's own loop may use cuDNN"))
    gpu_model = Model.from_backbone(Job.open(str(job_dir)), model.context.model.network, 0, GenerationConfig())
    assert gpu_model.reply(PROMPTS[0], method="beam_search") == RESPONSES[0]


def test_explain_returns_the_candidates_of_the_response(model):
    texts = ["Something new?", "Who ate my pie?"]
    for row, expected in zip(model.decode(texts, method="explain", seed=3), model.decode(texts, seed=3), strict=True):
        chosen = [beam for beam in row["chosen"] if beam >= 0]
        assert chosen == np.argmax(row["candidate_scores"], axis=1)[: len(chosen)].tolist()
        assert factories.join_chosen_candidates(row) == expected["response"]
    assert "".join(model.stream(texts[1], seed=3)) == expected["response"]


def test_request_settings_are_equivalent_to_model_defaults(model, job_dir):
    texts, settings = ["Qux zed?", "Who ate it?", "Zed?"], {"temperature": 3.0, "top_k": 20}
    options = {"method": "sample", "seed": 1}
    expected = trainer.load(job_dir, **settings).reply(texts, **options)
    assert model.reply(texts, **options, **settings) == expected != model.reply(texts, **options)


def test_default_temperature_and_top_p_apply_to_segment_sampling_unless_it_has_its_own(job_dir):
    defaults = trainer.load(job_dir, paper=True, temperature=0.2, top_p=0.3, segment_top_p=0.4).about.decoding
    expected = {"temperature": 0.2, "segment_temperature": 0.2, "top_p": 0.3, "segment_top_p": 0.4, "segment_beams": 2}
    assert {name: defaults[name] for name in expected} == expected


def test_temperature_is_an_alias_of_segment_temperature(model):
    texts = ["Qux zed?", "Who ate it?", "Zed?"]
    expected = model.reply(texts, seed=1, segment_temperature=3)
    assert model.reply(texts, seed=1, temperature=3) == expected != model.reply(texts, seed=1)


def test_with_settings_signature_matches_reply_and_validates_settings(model):
    texts, settings = [f"Qux {number}?" for number in range(40)], {"temperature": 2.0, "top_k": 5, "max_tokens": 3}
    inputs = {"prompt": texts, "top_p": 1.0, "no_repeat_ngram": 0} | settings
    inputs = {name: tf.constant(value) for name, value in inputs.items()} | {"seed": tf.ones(40, tf.int64)}
    replies = model.signatures["sample_with_settings"](**inputs)["response"].numpy()
    assert [reply.decode() for reply in replies] == model.reply(texts, method="sample", seed=1, **settings)
    with pytest.raises(tf.errors.InvalidArgumentError, match="top_k must be from 0"):
        model.signatures["sample_with_settings"](**inputs | {"top_k": tf.constant(-1)})


def test_generate_steps_yields_each_segment_and_the_finish_reason(model):
    rows = [{"prompt": prompt, "seed": 0} for prompt in ("Is it raining?", "Who ate my pie?", "word " * 99)]
    settings = model.resolve_config("segment_sample", {"max_tokens": 9, "temperature": 0})
    short_steps, long_steps, truncated_steps = zip(*model.generate_steps("segment_sample", rows, settings), strict=True)
    assert [(row["response_tokens"], row["finish_reason"]) for row in long_steps] == [
        (4, None),
        (8, None),
        (9, "length"),
    ]
    assert (short_steps[-1]["response"], short_steps[-1]["finish_reason"]) == ("No.", "stop")
    assert (short_steps[0]["prompt_was_cut"], truncated_steps[0]["prompt_was_cut"]) == (False, True)


def test_detokenize_withholds_an_incomplete_character(job_model):
    context = job_model.context
    tokens = context.tokenizer.encode(tf.constant(["So 🙂 猫."])).to_tensor()
    texts = [context.detokenize(tokens[:, :size])[0].numpy().decode() for size in range(tokens.shape[1] + 1)]
    assert {"So ", "So 🙂", "So 🙂 猫."} <= set(texts)
    assert all("So 🙂 猫.".startswith(text) for text in texts)


def test_backoff_reports_which_model_responded(model):
    short_row, long_row = model.decode(["Is it raining?", "Who ate my pie?"], method="backoff", seed=0)
    assert short_row == {"response": "No.", "model": "baseline", "prompt_was_cut": False}
    assert long_row == {"response": model.reply("Who ate my pie?", seed=0), "model": "main", "prompt_was_cut": False}


def test_signature_rejects_columns_of_different_lengths(model):
    with pytest.raises(tf.errors.InvalidArgumentError, match="one value per row"):
        model.signatures["sample"](prompt=tf.constant(["a", "b"]), seed=tf.constant([1], tf.int64))


@pytest.mark.parametrize(
    ("preset", "unit", "settings"),
    [
        ("lstm_target_attention", "subword", ["layers=1", "glimpses=true"]),
        ("lstm_word", "word", ["layers=1", "units=48"]),
        ("bytenet_gated", "char", ["learning_rate=0.005"]),
    ],
)
def test_each_architecture_memorizes_pairs_and_its_export_replies_as_its_job_does(tmp_path, preset, unit, settings):
    """The other tests of this file cover GNMT."""
    shards = factories.write_shards(tmp_path / "shards", validation=factories.PAIRS, unit=unit)
    common_settings = ["dropout=0", "batch_size=64", "validation_steps=1000"]
    factories.train(shards, tmp_path / "job", 200, *common_settings, *settings, preset=preset)
    job_model = trainer.load(tmp_path / "job", segment_length=4, max_tokens=60)
    model = trainer.load(job_model.export(tmp_path / "export", methods=["beam_search"]))
    assert model.reply(PROMPTS, method="beam_search") == RESPONSES

    prompts = ["Hm?", "Is the cat asleep?"]
    exported = model.call_signature("beam_search", [{"prompt": prompt} for prompt in prompts])
    assert exported == [pytest.approx(row, abs=1e-3) for row in job_model.decode(prompts, method="beam_search")]
    for row in job_model.decode(PROMPTS, method="explain", seed=0):
        assert factories.join_chosen_candidates(row) == row["response"] != ""


def test_invalid_auxiliary_models_and_small_pools_are_rejected(job_dir, auxiliary_dirs, tmp_path):
    with pytest.raises(UserError, match="is not a plain model"):
        trainer.load(auxiliary_dirs["baseline"], baseline=job_dir)
    with pytest.raises(UserError, match="prompt_free=true"):
        trainer.load(job_dir, marginal=auxiliary_dirs["baseline"])
    (tmp_path / "pool.txt").write_text("Hello.\nWhy?\n" * 10)
    with pytest.raises(UserError, match=r"^sampling 4 .* requires 5 distinct prompts, but there are 2[^\n]*$"):
        trainer.load(job_dir, random_prompts=tmp_path / "pool.txt").reply("Hi.")


def test_non_english_model_requires_random_prompts(job_dir, tmp_path):
    metadata_path = shutil.copytree(job_dir, tmp_path / "job") / "job.json"
    metadata_path.write_text(metadata_path.read_text().replace('"language": "en"', '"language": "de"'))
    with pytest.raises(UserError, match="language is de: give --random_prompts"):
        export.main([f"--job_dir={tmp_path / 'job'}", f"--output={tmp_path / 'export'}"])
    assert not (tmp_path / "export").exists()


def test_chat_reads_standard_input_for_a_job_directory(job_dir, capsys, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("\ufeffAny news?\r\nIs it raining?".encode())))
    chat.main([f"--model={job_dir}", "--method=beam_search", "--beam_width=600"])  # above the per-request limit
    assert capsys.readouterr().out == "The bridge is open again.\nNo.\n"


def test_chat_is_reproducible_and_varies_for_a_repeated_prompt(model, capsys, monkeypatch):
    monkeypatch.setattr(api, "load", lambda *_: model)
    chat.main(["--model=.", "--seed=1", *["Qux zed?"] * 12])
    expected = capsys.readouterr().out.splitlines()
    assert len(set(expected)) > 1

    monkeypatch.setattr(sys, "stdin", io.StringIO("Qux zed?\n" * 3))
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    chat.main(["--model=.", "--seed=1"])
    assert capsys.readouterr().out.splitlines()[1:4] == [f"> {reply}" for reply in expected[:3]]


def test_single_turn_model_reads_only_the_last_turn(model):
    [expected], [actual] = (model.decode([prompt], seed=4) for prompt in ("Qux zed?", ["Any news?", "No.", "Qux zed?"]))
    assert (expected.pop("prompt_was_cut"), actual.pop("prompt_was_cut")) == (False, True)
    assert actual == pytest.approx(expected, abs=1e-4)


def test_multi_turn_model_conditions_on_the_previous_turn(tmp_path, capsys, monkeypatch):
    pairs = [
        *factories.PAIRS[:2],
        ("Why?", "Why not?"),
        ("No.\x1eWhy?", "Too dry."),
        (f"{RESPONSES[0]}\x1eWhy?", "Cats\ndo."),
    ]
    shards = factories.write_shards(tmp_path / "shards", pairs, pairs, glimpse_length=0, history=1)
    factories.train(shards, tmp_path / "job", 150, "dropout=0", "learning_rate=0.01", preset="transformer")
    model = trainer.load(tmp_path / "job")
    monkeypatch.setattr(api, "load", lambda *_: model)
    capsys.readouterr()

    chat.main(["--model=.", "--method=beam_search", "--history=Any news?", "--history=No.", "Why?"])
    chat.main(["--model=.", "--method=beam_search", f"--history={RESPONSES[0]}", "Why?"])
    output = capsys.readouterr()
    assert output.out == "Too dry.\nCats do.\n"
    assert output.err.count("warning: the prompt exceeded") == 1

    monkeypatch.setattr(sys, "stdin", io.StringIO("Where is the cat?\nWhy?\n\nWhy?\n"))
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    chat.main(["--model=.", "--method=beam_search"])
    assert capsys.readouterr().out.splitlines()[1:5] == [f"> {RESPONSES[0]}", "> Cats", "do.", "> > Why not?"]


def test_chat_rejects_invalid_flags(beam_export_dir, job_dir, tmp_path):
    for flags, message in [
        ([f"--model={tmp_path}"], "is neither an output"),
        ([f"--model={beam_export_dir}", "--top_k=3"], "beam_search does not support top_k"),
        ([f"--model={job_dir}", "--method=rerank"], "with --marginal JOB_DIR"),
    ]:
        with pytest.raises(UserError, match=message):
            chat.main([*flags, "Hello."])


def test_prompt_file_line_can_be_a_conversation():
    assert prompts.parse_prompts(b"Tea?\x1eNo.\r\n\r\nWhy?\rSo?", "file") == ["Tea?\x1eNo.", "Why?", "So?"]


def test_built_in_prompts_are_distinct():
    assert (len(set(prompts.load_context_free_prompts())), len(set(prompts.load_questions()))) == (200, 50)
