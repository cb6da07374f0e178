"""What a request says of itself before it is sent: its limits, its worst cost, and the state that it needs."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rolecast.core.calls import Usage
from rolecast.providers.pricing import Prices
from tests.providers.test_recognition import CHAT, endpoint

GEMINI, INTERACTIONS = "/v1beta/models/m:generateContent", "/v1beta/interactions"
ASK = CHAT | {"input": "hi", "contents": []}


def worst_usd(path, body):
    found = endpoint(path, ASK | body)
    return Prices().worst_usd(found.ceiling(1000), found.model, found.provider)


@pytest.mark.parametrize(
    ("path", "body", "limit", "most"),
    [
        ("/v1/chat/completions", {}, None, 1000),
        ("/v1/chat/completions", {"n": 3}, None, 3000),
        ("/v1/chat/completions", {"max_completion_tokens": 50, "n": 3}, 50, 150),
        ("/v1/completions", {"prompt": ["a", "b"], "max_tokens": 50, "best_of": 4, "n": 2}, 50, 400),
        ("/v1/completions", {"prompt": [1, 2, 3], "max_tokens": 50}, 50, 50),
        ("/v1/responses", {"max_output_tokens": 50}, 50, 50),
        ("/v1/embeddings", {}, 0, 0),
        ("/v1/messages", {"max_tokens": 50}, 50, 50),
        (GEMINI, {"generationConfig": {"maxOutputTokens": 50, "candidateCount": 2}}, 50, 100),
        (INTERACTIONS, {"generation_config": {"max_output_tokens": 50}}, 50, 50),
        ("/model/m/converse", {"inferenceConfig": {"maxTokens": 50}}, 50, 50),
        ("/model/m/invoke", {"inferenceConfig": {"max_new_tokens": 50}}, 50, 50),
        ("/api/chat", {"options": {"num_predict": -1}}, None, 1000),
    ],
)
def test_the_output_limit_is_the_requests_or_else_assumed(path, body, limit, most):
    found = endpoint(path, ASK | body)
    assert (found.output_limit, found.ceiling(1000).output_tokens) == (limit, most)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.data())
def test_no_way_to_use_a_requests_tokens_costs_more_than_its_worst(data):
    model = data.draw(st.sampled_from(["claude-opus-5", "gpt-6.2-sol", "gpt-5.5", "gemini-3.8-flash"]))
    prompt, limit = data.draw(st.text(max_size=30)) * 50, data.draw(st.integers(1, 5000))
    ttl, tier = data.draw(st.sampled_from(["5m", "1h", "12h"])), data.draw(st.sampled_from([None, "flex", "priority"]))
    body = {"model": model, "messages": [{"content": prompt, "ttl": ttl}], "max_tokens": limit, "service_tier": tier}
    read = len(prompt.encode())
    written = data.draw(st.integers(0, read))
    long_lived = {} if ttl == "5m" else {f"cache_write_{ttl}_tokens": written}
    usage = Usage(read, limit, 0, written, service_tier=data.draw(st.sampled_from([None, tier])), **long_lived)
    assert Prices().cost(usage, model) <= worst_usd("/v1/chat/completions", body)


def test_a_plain_request_is_reserved_close_to_its_limit_and_one_with_no_price_has_no_worst():
    assert 0.01 < worst_usd("/v1/chat/completions", {"model": "gpt-4o", "max_tokens": 1000}) < 0.011
    assert worst_usd("/v1/chat/completions", {"model": "mine"}) is None
    assert worst_usd("/v1/messages", {"model": "mine", "fallbacks": [{"model": "claude-opus-5"}]}) is None


@pytest.mark.parametrize(
    ("more", "least_usd"),
    [
        ({"inference_geo": "us"}, 0.0275),
        ({"speed": "fast"}, 0.05),
        ({"fallbacks": "default"}, 0.05),
        ({"fallbacks": [{"model": "claude-sonnet-4-6", "max_tokens": 2000}]}, 0.055),
        ({"tools": [{"type": "advisor_20260301", "model": "claude-opus-5", "max_uses": 2, "max_tokens": 2000}]}, 0.125),
        ({"tools": [{"type": "web_search_20250305"}]}, 0.25),
        ({"messages": [{"content": [{"source": {"type": "file", "file_id": "f"}}]}]}, 0.25),
    ],
)
def test_the_worst_counts_what_else_the_request_allows(more, least_usd):
    body = {"model": "claude-opus-5", "max_tokens": 1000}
    assert worst_usd("/v1/messages", body) < least_usd <= worst_usd("/v1/messages", body | more)


@pytest.mark.parametrize(
    ("path", "body", "continues"),
    [
        ("/v1/responses", {"previous_response_id": "r1"}, "r1"),
        ("/v1/responses", {"tools": [{"type": "shell", "environment": {"container_id": "c"}}]}, None),
        ("/v1/chat/completions", {"data_sources": [{"type": "azure_search"}]}, None),
        ("/v1/messages", {"thread": {"type": "continue", "previous_message_id": "m1"}}, "m1"),
        ("/v1/messages", {"resumption": {"type": "enabled", "token": "t"}}, None),
        (GEMINI, {"tools": [{"fileSearch": {"fileSearchStoreNames": ["s"]}}]}, None),
        (GEMINI, {"tools": [{"mcpServers": [{}]}]}, None),
        (GEMINI, {"tools": [{"retrieval": {}}]}, None),
        (INTERACTIONS, {"tools": [{"type": "mcp_server"}]}, None),
        (INTERACTIONS, {"tools": [{"type": "file_search"}]}, None),
        (INTERACTIONS, {"previous_interaction_id": "i1"}, "i1"),
    ],
)
def test_a_request_that_needs_the_servers_state_says_so(path, body, continues):
    found = endpoint(path, ASK | body)
    assert (found.stateful, found.continues) == (True, continues)
    own_tool = {"tools": [{"type": "function", "name": "file_search", "functionDeclarations": [{"name": "mcp"}]}]}
    assert not endpoint(path, ASK | own_tool).stateful


@pytest.mark.parametrize(
    ("url", "model", "exempt"),
    [
        ("/v1/messages", "claude-haiku-4-5", True),
        ("/v1/messages", "claude-3-7-sonnet-latest", True),
        ("/v1/messages", "claude-3-5-haiku-latest", False),
        ("/v1/messages", "claude-3-haiku-20240307", False),
        ("/model/m/converse", None, True),
        ("/v1/chat/completions", "gpt-4o", False),
    ],
)
def test_whose_cache_reads_are_exempt_from_input_limits(url, model, exempt):
    assert endpoint(url, CHAT | {"model": model}).cache_reads_exempt == exempt
