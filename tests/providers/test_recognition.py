import json

import pytest

from rolecast.providers import HttpRequest, might_be_call, recognise

MESSAGES = [{"role": "user", "content": "hi"}]
CHAT = {"model": "m", "messages": MESSAGES}
LOCAL = "http://127.0.0.1:9"
VERTEX = "https://us-east5-aiplatform.googleapis.com/v1/projects/p/locations/us-east5/publishers"
SIGNED = {"authorization": "AWS4-HMAC-SHA256 Credential=x/20260101/us-east-1/bedrock/aws4_request, Signature=0"}


def endpoint(url, body, headers=None, method="POST"):
    raw = body if isinstance(body, bytes) else json.dumps(body).encode()
    return recognise(HttpRequest(method, LOCAL + url if url.startswith("/") else url, headers or {}, raw))


@pytest.mark.parametrize(
    ("url", "body", "provider", "model", "streamed"),
    [
        ("https://api.openai.com/v1/chat/completions", CHAT, "openai", "m", False),
        ("/gateway/v1/chat/completions/?x=1", CHAT | {"stream": True}, "openai", "m", True),
        ("/v1/chat/completions", {"messages": MESSAGES}, "openai", "default", False),
        ("/v1/completions", {"model": "m", "prompt": "hi"}, "openai", "m", False),
        ("/v1/responses", {"model": "m", "input": "hi"}, "openai", "m", False),
        ("/v1/responses/compact", {"model": "m", "input": "hi"}, "openai", "m", False),
        ("/v1/embeddings", {"model": "m", "input": ["hi"]}, "openai", "m", False),
        ("/openai/deployments/my%20prod/chat/completions", CHAT, "azure", "my prod", False),
        ("https://x.openai.azure.com/openai/v1/responses", {"model": "m", "input": "hi"}, "azure", "m", False),
        ("https://openrouter.ai/api/v1/chat/completions", CHAT, "openrouter", "m", False),
        ("https://user:pw@api.groq.com/openai/v1/chat/completions", CHAT, "api.groq.com", "m", False),
        ("https://api.anthropic.com/v1/messages?beta=true", CHAT, "anthropic", "m", False),
        (f"{VERTEX}/anthropic/models/c@1:streamRawPredict", CHAT | {"stream": True}, "vertex", "c@1", True),
        (f"{VERTEX}/google/models/g:generateContent", {"contents": []}, "vertex", "g", False),
        ("/v1beta/models/g:streamGenerateContent?alt=sse&key=k", {"contents": []}, "gemini", "g", True),
        ("/api/chat", CHAT, "ollama", "m", True),
        ("/api/generate", {"model": "m", "prompt": "hi", "stream": False}, "ollama", "m", False),
        ("/api/embed", {"model": "m", "input": "hi"}, "ollama", "m", False),
        ("/model/us.a.b-v1%3A0/converse-stream", {"messages": []}, "bedrock", "us.a.b-v1:0", True),
        ("/model/arn%3Aaws%3Ax%2Fa.b/invoke", {"prompt": "hi"}, "bedrock", "arn:aws:x/a.b", False),
    ],
)
def test_a_call_is_known_by_its_path_and_body(url, body, provider, model, streamed):
    found = endpoint(url, body)
    assert (found.provider, found.model, found.streamed, found.stateful) == (provider, model, streamed, False)
    assert found.alias == (provider == "azure" or model == "default")
    assert might_be_call("post", url)


@pytest.mark.parametrize(
    ("url", "body"),
    [
        ("/api/chat", {"channel": "ops", "messages": ["deploy"]}),
        ("/api/chat", {"model": "m", "messages": [], "keep_alive": 0}),
        ("/api/generate", {"model": "invoice", "id": 3}),
        ("/v1/messages", {"to": "+1555", "text": "hi"}),
        ("/v1/messages", {"messages": [{"to": "+1555"}]}),
        ("/v1/messages/count_tokens", CHAT),
        (f"{VERTEX}/anthropic/models/count-tokens:rawPredict", CHAT),
        ("/v1/responses/input_tokens", {"model": "m", "input": "hi"}),
        ("/survey/responses", {"input": "yes"}),
        ("/tasks/completions", {"model": "task", "id": 1}),
        ("/v1/chat/completions", b"model=m"),
        ("/v1/chat/completions", [CHAT]),
        ("/v1/chat/completions", b"[" * 100_000),
        ("/model/fraud/invoke", {"amount": 3}),
        ("/v1beta/models/g:countTokens", {"contents": []}),
        ("/search?next=/v1/chat/completions", CHAT),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_request_that_only_resembles_a_call_is_not_one(url, body):
    assert endpoint(url, body) is None


def test_only_a_post_is_a_call():
    assert endpoint("/v1/chat/completions", CHAT, method="GET") is None
    assert not might_be_call("GET", "/v1/chat/completions")
    assert not might_be_call("POST", "/orders")


def test_a_chat_stream_is_made_to_report_usage_and_is_otherwise_unchanged():
    body = CHAT | {"stream": True, "stream_options": {"include_obfuscation": False}, "user": "é\ud800"}
    sent = json.loads(endpoint("/v1/chat/completions", body).body)
    assert sent == body | {"stream_options": {"include_obfuscation": False, "include_usage": True}}


@pytest.mark.parametrize(
    ("url", "extra", "headers"),
    [
        ("/v1/chat/completions", {"stream": False}, None),
        ("/v1/chat/completions", {"stream_options": {"include_usage": True}}, None),
        ("/openai/v1/chat/completions", {}, SIGNED),
        ("/openai/deployments/d/chat/completions?api-version=2024-02-01", {}, None),
        ("https://api.mistral.ai/v1/chat/completions", {}, None),
        ("/model/m/invoke-with-response-stream", {}, SIGNED),
    ],
)
def test_a_body_that_must_not_or_need_not_change_is_sent_byte_for_byte(url, extra, headers):
    raw = json.dumps(CHAT | {"stream": True} | extra, indent=1).encode()
    assert endpoint(url, raw, headers).body is raw


@pytest.mark.parametrize(
    ("url", "extra"),
    [
        ("/v1/responses", {"previous_response_id": "resp_1"}),
        ("/v1/responses", {"conversation": "conv_1"}),
        ("/v1/responses", {"prompt": {"id": "pmpt_1"}}),
        ("/v1/responses", {"background": True}),
        ("/v1/responses", {"tools": [{"type": "mcp"}]}),
        ("/v1/messages", {"container": "container_1"}),
        ("/v1beta/models/g:generateContent", {"cachedContent": "cachedContents/1"}),
    ],
)
def test_a_request_that_leans_on_the_servers_state_says_so(url, extra):
    assert endpoint(url, CHAT | {"input": "hi", "contents": []} | extra).stateful


def test_the_size_of_a_call_is_estimated_with_an_image_counted_as_an_image():
    def size(content):
        return endpoint("/v1/chat/completions", {"model": "m", "messages": [{"content": content}]}).input_tokens

    assert 10_000 <= size("x" * 40_000) < 10_100
    assert size([{"image_url": {"url": "data:image/png;base64," + "QUJD" * 500_000}}]) < 2000
    assert (
        endpoint("/v1/chat/completions", CHAT | {"max_completion_tokens": 50, "n": 3}).ceiling(7).output_tokens == 150
    )
    assert endpoint("/v1/chat/completions", CHAT | {"max_tokens": None}).output_limit is None
    assert endpoint("/api/chat", CHAT | {"options": {"num_predict": -1}}).output_limit is None
