"""The Chat Completions API, tested through OpenAI's client."""

import math

import httpx
import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.serving.fakes import EchoModel, create_openai_client, run_server
from trainer.serving import logprobs
from trainer.serving.stop_sequences import truncate_at_stop

COMPLETIONS_PATH = "/v1/chat/completions"
MESSAGES = [{"role": "user", "content": "hi"}]
TOOL = {"type": "function", "function": {"name": "get_time"}}


@pytest.fixture(scope="module")
def openai_client(client):
    return create_openai_client(client.base_url)


def create_completion(openai_client, prompt="hi", **fields):
    messages = [{"role": "user", "content": prompt}]
    return openai_client.chat.completions.create(**{"model": "echo", "messages": messages, "seed": 7} | fields)


def test_model_is_listed_and_retrievable(openai_client):
    [listed_model] = openai_client.models.list()
    assert (listed_model.id, openai_client.models.retrieve("echo")) == ("echo", listed_model)
    for call in (
        lambda: openai_client.models.retrieve("gpt-4o"),
        lambda: create_completion(openai_client, model="gpt-4o"),
    ):
        with pytest.raises(openai.NotFoundError, match="only the model echo") as error_info:
            call()
        assert error_info.value.code == "model_not_found"


def test_choices_get_consecutive_seeds_and_usage_counts_the_prompt_once(openai_client):
    completion = create_completion(openai_client, "a b c", n=2)
    choices = [(choice.index, choice.message.content, choice.finish_reason) for choice in completion.choices]
    assert choices == [(0, "a b c 7", "stop"), (1, "a b c 8", "stop")]
    assert completion.usage.to_dict() == {"prompt_tokens": 3, "completion_tokens": 8, "total_tokens": 11}


def test_unseeded_response_reports_a_seed_that_reproduces_it(openai_client):
    first, second = (create_completion(openai_client, seed=None).choices[0] for _ in range(2))
    assert first.message != second.message
    assert create_completion(openai_client, seed=first.details["seed"]).choices[0] == first
    assert create_completion(openai_client, seed=-1).choices == create_completion(openai_client, seed=-1).choices


@pytest.mark.parametrize(
    ("fields", "text", "reason"),
    [
        ({}, "one two three 7", "stop"),
        ({"max_tokens": 2}, "one two", "length"),
        ({"max_completion_tokens": 1}, "one", "length"),
        ({"stop": "o thr"}, "one tw", "stop"),
        ({"stop": ["", "three 7!", "7"]}, "one two three ", "stop"),
        ({"stop": "two x", "max_tokens": 2}, "one two", "length"),
        ({"stop": "one"}, "", "stop"),
        ({"extra_body": {"method": "beam_search"}}, "one two three", "stop"),
    ],
)
def test_stream_concatenates_to_the_complete_response(openai_client, fields, text, reason):
    [complete] = create_completion(openai_client, "one two three", **fields).choices
    assert (complete.message.content, complete.finish_reason) == (text, reason)
    choices = [chunk.choices[0] for chunk in create_completion(openai_client, "one two three", stream=True, **fields)]
    assert choices[0].delta.role == "assistant"
    assert "".join(choice.delta.content or "" for choice in choices) == text
    assert [choice.finish_reason for choice in choices] == [None] * (len(choices) - 1) + [reason]


@pytest.mark.parametrize(
    ("fields", "token_count"),
    [({}, 4), ({"max_tokens": 2}, 2), ({"stop": " three"}, 2), ({"stop": "o thr"}, 2), ({"stop": "é two!"}, 4)],
)
def test_logprobs_cover_the_tokens_of_the_returned_text(openai_client, fields, token_count):
    expected = [(" café", -4), (" two", -3), (" three", -5), (" 7", -1)][:token_count]
    fields = fields | {"prompt": "café two three", "logprobs": True, "n": 6}  # Two rows wait for the second batch.
    choice = create_completion(openai_client, **fields).choices[0]
    assert [(entry.token, entry.logprob) for entry in choice.logprobs.content] == expected
    assert choice.details.keys() == {"log_probability", "prompt_was_cut", "seed"}
    deltas = [chunk.choices[0] for chunk in create_completion(openai_client, stream=True, **fields)]
    streamed = [entry for delta in deltas if delta.logprobs and delta.index == 0 for entry in delta.logprobs.content]
    assert streamed == choice.logprobs.content


def test_logprobs_keep_the_bytes_of_a_partial_character_and_stay_finite():
    row = {"token_bytes": [b"caf", b"\xc3", b"\xa9"], "token_log_probabilities": [-1.0, -math.inf, -2.0]}
    [entry] = logprobs.build_logprobs(row, 1, 2)["content"]
    assert entry == {"token": r"\xc3", "logprob": -9999, "bytes": [195], "top_logprobs": []}


def test_response_truncated_inside_a_character_has_no_replacement_character(openai_client):
    assert create_completion(openai_client, "caf\ufffd x", max_tokens=1).choices[0].message.content == "caf"


def test_openai_stream_accumulator_rebuilds_choices_and_usage(openai_client):
    fields = {"model": "echo", "messages": MESSAGES, "n": 2, "seed": 7, "stream_options": {"include_usage": True}}
    with openai_client.chat.completions.stream(**fields) as stream:
        completion = stream.get_final_completion()
    assert [choice.message.content for choice in completion.choices] == ["hi 7", "hi 8"]
    assert completion.usage.total_tokens == 5


@given(st.lists(st.text("ab", max_size=3)), st.lists(st.text("ab", min_size=1, max_size=4), max_size=3))
def test_stop_sequences_match_a_character_by_character_reference(chunks, stop_sequences):
    full_text = "".join(chunks)
    prefixes = (full_text[:end] for end in range(len(full_text) + 1))
    stopped_prefix = next((text for text in prefixes if text.endswith(tuple(stop_sequences))), None)
    expected = (
        full_text
        if stopped_prefix is None
        else min((stopped_prefix.removesuffix(stop) for stop in stop_sequences), key=len)
    )
    assert truncate_at_stop(full_text, stop_sequences, is_final=True) == (expected, stopped_prefix is not None)
    for count in range(len(chunks)):
        assert expected.startswith(truncate_at_stop("".join(chunks[:count]), stop_sequences, is_final=False)[0])


@pytest.mark.parametrize(("word", "error"), [("crash", "the server failed"), ("on", "the server has stopped")])
def test_segments_stream_immediately_and_an_interrupted_stream_reports_the_error(word, error):
    echo_model = EchoModel()
    with run_server(echo_model.create_app()) as url:
        stream = create_completion(create_openai_client(url), f"first slow {word}", stream=True)
        assert [next(stream).choices[0].delta.content for _ in range(2)] == ["", "first"]
        (echo_model.release_event.set if word == "crash" else url.stop)()
        with pytest.raises(openai.APIError, match=error):
            list(stream)
        echo_model.release_event.set()


def test_stop_sequence_ends_decoding_early():
    echo_model = EchoModel()
    with run_server(echo_model.create_app()) as url:
        create_completion(create_openai_client(url), "a b c d e f g h", stop="b")
        create_completion(create_openai_client(url), "x")
    assert echo_model.step_prompts.count(["a b c d e f g h"]) <= 3


def test_messages_become_alternating_turns(openai_client):
    assistant_message = create_completion(openai_client).choices[0].message
    parts = [{"type": "text", "text": "b"}, {"type": "text", "text": "c\x1ed"}]
    messages = [
        {"role": "system", "content": ""},
        *MESSAGES,
        assistant_message,
        {"role": "user", "content": "a", "name": "x"},
    ]
    reply = (
        create_completion(openai_client, messages=[*messages, {"role": "user", "content": parts}])
        .choices[0]
        .message.content
    )
    assert reply == "hi / hi 7 / a\n\nb\nc d 7"


def test_system_prompt_reaches_the_model_and_the_api_key_is_checked():
    messages = [{"role": "system", "content": "Be"}, {"role": "developer", "content": "brief."}, *MESSAGES]
    with run_server(EchoModel(supports_system_prompt=True).create_app(api_key="sesame")) as url:
        assert (
            create_completion(create_openai_client(url, "sesame"), messages=messages).choices[0].message.content
            == "Be\n\nbrief. hi 7"
        )
        with pytest.raises(openai.AuthenticationError) as error_info:
            create_openai_client(url, "barley").models.list()
    assert error_info.value.code == "invalid_api_key"


def test_no_op_fields_are_accepted(openai_client):
    no_op_fields = {"frequency_penalty": 0, "presence_penalty": 0.0, "logprobs": False, "logit_bias": {}, "tools": []}
    no_op_fields |= {"user": "x", "store": False, "response_format": {"type": "text"}, "temperature": None, "n": None}
    assert create_completion(openai_client, **no_op_fields).choices == create_completion(openai_client).choices


@pytest.mark.parametrize("method", ["segment_sample", "beam_search"])
@pytest.mark.parametrize(
    "fields",
    [
        {"top_k": 0, "min_p": 0, "repetition_penalty": 1.0, "max_tokens": -1},
        {"top_k": -1, "repeat_penalty": 1, "max_completion_tokens": -1},
        {"temperature": 0, "top_p": 1},
        {"tools": [TOOL], "parallel_tool_calls": True},
        {"tools": [TOOL], "tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [TOOL]}}},
        {"functions": [TOOL["function"]], "function_call": "auto"},
    ],
)
def test_neutral_values_and_optional_tools_do_not_change_the_response(openai_client, method, fields):
    expected = create_completion(openai_client, extra_body={"method": method})
    assert create_completion(openai_client, extra_body={"method": method} | fields).choices == expected.choices


def test_earlier_export_rejects_only_the_values_that_it_cannot_apply(openai_client):
    """The fake's metadata lacks these settings, like that of an export which predates them."""
    for name in ("min_p", "top_k", "presence_penalty", "frequency_penalty", "repeat_penalty"):
        with pytest.raises(openai.BadRequestError, match=f"{name}: export the job again") as error_info:
            create_completion(openai_client, extra_body={name: 1 if name != "repeat_penalty" else 2})
        assert error_info.value.param == name


def test_other_generation_routes_name_the_supported_one(openai_client):
    for call in (
        lambda: openai_client.post("/completions", body={"prompt": "hi"}, cast_to=object),
        lambda: openai_client.responses.create(model="echo", input="hi"),
        lambda: create_completion(openai_client.copy(base_url=openai_client.base_url.join("/"))),
    ):
        with pytest.raises(openai.NotFoundError, match=f"send messages to {COMPLETIONS_PATH}"):
            call()


def test_every_openai_request_field_is_recognized(client):
    for name in openai.types.chat.completion_create_params.CompletionCreateParamsStreaming.__annotations__:
        assert "there is no setting" not in client.post(COMPLETIONS_PATH, json={"messages": MESSAGES, name: 1}).text


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"logit_bias": {"1": 1}}, "logit_bias"),
        ({"logprobs": True, "extra_body": {"method": "beam_search"}}, "logprobs"),
        ({"logprobs": True, "top_logprobs": 2}, "top_logprobs"),
        ({"response_format": {"type": "json_object"}}, "response_format"),
        ({"tools": [TOOL], "tool_choice": "required"}, "tool_choice"),
        ({"tools": [TOOL], "tool_choice": TOOL}, "tool_choice"),
        ({"tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "required"}}}, "tool_choice"),
        ({"functions": [TOOL["function"]], "function_call": TOOL["function"]}, "function_call"),
        ({"max_tokens": -2}, "max_tokens"),
        ({"max_completion_tokens": 0}, "max_completion_tokens"),
        ({"extra_body": {"top_k": -2}}, "top_k"),
        ({"top_p": 0.5, "temperature": -1}, "temperature"),
        ({"temperature": "hot"}, "temperature"),
        ({"max_tokens": 2, "max_completion_tokens": 3}, "max_tokens"),
        ({"n": 0}, "n"),
        ({"n": 9}, "n"),
        ({"seed": 1.5}, "seed"),
        ({"stop": [1]}, "stop[0]"),
        ({"extra_body": {"mirostat": 2}}, "mirostat"),
        ({"extra_body": {"method": "rerank"}}, "method"),
        ({"messages": None}, "messages"),
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "user", "content": " \n"}]}, "messages"),
        ({"messages": [*MESSAGES, {"role": "assistant", "content": "Well,"}]}, "messages"),
        ({"messages": [{"role": "system", "content": "Be brief."}, *MESSAGES]}, "messages[0]"),
        ({"messages": [*MESSAGES, {"role": "tool", "content": "4", "tool_call_id": "1"}]}, "messages[1]"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]}, "messages[0]"),
        ({"messages": [{"role": "king", "content": "hi"}]}, "messages[0].role"),
    ],
)
def test_invalid_or_unsupported_field_is_rejected_by_name(openai_client, fields, param, stream):
    with pytest.raises(openai.BadRequestError) as error_info:
        create_completion(openai_client, stream=stream, **fields)
    assert (error_info.value.param, error_info.value.type) == (param, "invalid_request_error")
    assert param in error_info.value.body["message"]


def test_model_and_server_errors_use_the_openai_format(openai_client, client):
    with pytest.raises(openai.BadRequestError, match="that row is bad"):
        create_completion(openai_client, "bad", stream=True)
    with pytest.raises(openai.InternalServerError) as error_info:
        create_completion(openai_client, "crash")
    assert error_info.value.type == "server_error"
    for response in (
        client.post(COMPLETIONS_PATH, content="{"),
        client.post(COMPLETIONS_PATH, headers={"host": "other.example"}),
        client.post("/v1/embeddings"),
    ):
        assert httpx.codes.is_client_error(response.status_code)
        assert response.json()["error"].keys() == {"message", "type", "param", "code"}
