"""Request bodies recorded from langchain-openai 1.8 and litellm 1.117, which are not dependencies of the project."""

import json

import pytest

USER_MESSAGE = {"role": "user", "content": "hi"}
USAGE_STREAM = {"stream": True, "stream_options": {"include_usage": True}}
PARAMETERS = {"properties": {"city": {"type": "string"}}, "required": ["city"], "type": "object"}
FUNCTION = {"name": "get_time", "description": "Returns the time.", "parameters": PARAMETERS}
RECORDED_FIELDS = {  # besides `model` and `messages`
    "langchain_invoke": {"stream": False},
    "langchain_stream": {"stream": True},
    "langchain_stream_usage": USAGE_STREAM | {"max_completion_tokens": 8, "temperature": 0.7},
    "langchain_bind_tools": {"stream": False, "tools": [{"type": "function", "function": FUNCTION}]},
    "litellm_completion": {},
    "litellm_stream_usage": USAGE_STREAM | {"max_tokens": 8},
}


@pytest.mark.parametrize("fields", RECORDED_FIELDS.values(), ids=RECORDED_FIELDS)
def test_recorded_request_gets_a_text_response(client, fields):
    response = client.post("/v1/chat/completions", json={"model": "echo", "messages": [USER_MESSAGE]} | fields)
    if fields.get("stream"):
        *events, last_event = response.text.strip().split("\n\n")
        chunks = [json.loads(event.removeprefix("data: ")) for event in events]
        text = "".join(choice["delta"].get("content", "") for chunk in chunks for choice in chunk["choices"])
        assert (last_event, "usage" in chunks[-1]) == ("data: [DONE]", "stream_options" in fields)
    else:
        text = response.json()["choices"][0]["message"]["content"]
    assert text.split()[0] == "hi"
