import json
from itertools import accumulate, pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rolecast.core.calls import Usage
from rolecast.providers import HttpRequest, recognise
from rolecast.providers.pricing import Prices
from tests.wire_server import AWS, JSON, NDJSON, SSE, answer, aws_chunk, aws_event, dump, sse

BODY = {"model": "m", "messages": [{"role": "user"}], "input": "hi", "prompt": "hi", "contents": []}
CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
GEMINI, GEMINI_STREAM = "/v1beta/models/m:generateContent", "/v1beta/models/m:streamGenerateContent"
CONVERSE, INVOKE = "/model/m/converse-stream", "/model/m/invoke-with-response-stream"
INTERACTIONS = "/v1beta/interactions"
STREAMS = [INTERACTIONS, CHAT, "/v1/completions", RESPONSES, MESSAGES, GEMINI_STREAM, "/api/chat", CONVERSE, INVOKE]
WHOLE = [INTERACTIONS, CHAT, RESPONSES, MESSAGES, GEMINI, "/api/chat", "/model/m/converse", "/model/m/invoke"]
CASES = [(path, True) for path in STREAMS] + [(path, False) for path in WHOLE]
quick = settings(max_examples=25, deadline=None, derandomize=True)


def endpoint(path, stream=True):
    return recognise(HttpRequest("POST", f"http://127.0.0.1{path}", {}, dump(BODY | {"stream": stream})))


def read(path, content_type, chunks, stream=True, headers=None):
    reader = endpoint(path, stream).reader(content_type, headers)
    return reader, b"".join([*map(reader.feed, chunks), reader.close()])


def whole(path, reply, headers=None):
    return read(path, JSON, [dump(reply)], False, headers)[0]


def upstream(path, stream=True):
    return answer(path, json.loads(endpoint(path, stream).body))


@pytest.mark.parametrize(("path", "stream"), CASES)
@quick
@given(data=st.data())
def test_wherever_the_chunks_are_cut_the_usage_is_exact_and_the_agent_gets_what_it_asked_for(path, stream, data):
    content_type, frames = upstream(path, stream)
    body, asked_for = b"".join(frames), b"".join(answer(path, BODY | {"stream": stream})[1])
    if content_type == SSE:
        end = data.draw(st.sampled_from([b"\n", b"\r\n", b"\r"]))
        body, asked_for = (text.replace(b"\r\n", b"\n").replace(b"\n", end) for text in (body, asked_for))
    cuts = data.draw(st.lists(st.integers(0, len(body))).map(sorted) | st.just(range(len(body))))
    reader, shown = read(path, content_type, [body[a:b] for a, b in pairwise([0, *cuts, len(body)])], stream)
    assert reader.usage == Usage(1000, 100, 0 if path == "/api/chat" else 400)
    assert (reader.started, reader.complete, reader.fault) == (True, True, None)
    assert shown == asked_for


@pytest.mark.parametrize(("path", "stream"), CASES)
def test_a_reply_cut_short_is_not_complete(path, stream):
    content_type, frames = upstream(path, stream)
    body = b"".join(frames)
    between_events = {end - blank for end in accumulate(map(len, frames)) for blank in range(5)}
    for end in set(range(len(body) // 2)) - between_events:
        reader, _ = read(path, content_type, [body[:end]], stream)
        assert not reader.complete


@pytest.mark.parametrize("path", STREAMS)
def test_a_stream_starts_with_its_first_content_and_no_sooner(path):
    content_type, frames = upstream(path)
    reader = endpoint(path).reader(content_type)
    preamble = {RESPONSES: 3, MESSAGES: 2, INVOKE: 2, GEMINI_STREAM: 0, "/api/chat": 0}.get(path, 1)
    for frame in frames[:preamble]:
        reader.feed(frame)
    assert not reader.started
    assert reader.feed(frames[preamble])
    assert reader.started
    assert not reader.complete


@pytest.mark.parametrize("last", [b"data: [DONE]\n\n", sse({"error": {"message": "no"}})])
def test_the_finish_reason_waits_for_the_end_of_the_stream_and_no_longer(last):
    finish, reader = sse({"choices": [{"finish_reason": "stop"}]}), endpoint(CHAT).reader(SSE)
    assert (reader.feed(finish), reader.feed(last)) == (b"", finish + last)


FIELDS = """usage choices delta error type message response model code status cost usageMetadata candidates content
bytes prompt_tokens input_tokens total_tokens iterations inputTokens cacheDetails promptTokenCount metadata"""
ODD = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "é", "error", "message_start"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(FIELDS.split()), inner, max_size=5),
    max_leaves=12,
)


@settings(quick, max_examples=150)
@given(ODD, st.binary(max_size=40))
def test_odd_replies_pass_through_unchanged_and_never_raise(value, noise):
    bodies = [(JSON, dump(value)), (SSE, sse(value)), (AWS, aws_chunk(value) + aws_event("chunk", value)), (AWS, b"")]
    for path in STREAMS:
        for content_type, body in bodies:
            reader, shown = read(path, content_type, [body, noise], stream=not path.endswith("completions"))
            assert shown == body + noise
            assert reader.usage is None or min(reader.usage.input_tokens, reader.usage.output_tokens) >= 0


def test_anthropics_cache_writes_are_added_to_its_input():
    reader = whole(
        MESSAGES, {"usage": {"input_tokens": 3, "cache_creation_input_tokens": 12_304, "output_tokens": 550}}
    )
    own = Prices({"m": {"input_price": 3, "cache_write_price": 3.75, "output_price": 15}})
    assert own.cost(reader.usage, "m") == pytest.approx(0.054399, abs=1e-12)
    assert Prices().cost(reader.usage, "claude-sonnet-4-5", "anthropic") == pytest.approx(0.054399, abs=1e-12)


def test_openais_cached_tokens_are_part_of_its_input():
    usage = {"prompt_tokens": 17_903, "completion_tokens": 0, "prompt_tokens_details": {"cached_tokens": 17_817}}
    assert Prices().cost(whole(CHAT, {"usage": usage}).usage, "gpt-4o") == pytest.approx(0.02248625, abs=1e-12)


def test_geminis_thoughts_are_output_and_its_tool_prompts_are_input():
    counts = {"promptTokenCount": 41, "candidatesTokenCount": 5, "thoughtsTokenCount": 343}
    assert whole(GEMINI, {"usageMetadata": counts}).usage == Usage(41, 348)
    assert whole(GEMINI, {"usageMetadata": counts | {"toolUsePromptTokenCount": 9}}).usage == Usage(50, 348)


@pytest.mark.parametrize(
    ("path", "event"),
    [
        (MESSAGES, lambda n: {"type": "message_delta", "usage": {"input_tokens": 1, "output_tokens": n}}),
        (GEMINI_STREAM, lambda n: {"usageMetadata": {"promptTokenCount": 1, "candidatesTokenCount": n}}),
        (CHAT, lambda n: {"choices": [{}], "usage": {"prompt_tokens": 1, "completion_tokens": n}}),
    ],
)
def test_a_stream_whose_counts_read_2_5_9_used_9_tokens(path, event):
    frames = [sse(event(n)) for n in (2, 5, 9)]
    reader, shown = read(path, SSE, frames)
    assert reader.usage == Usage(1, 9)
    assert shown == b"".join(frames)


@pytest.mark.parametrize(
    ("path", "reply", "usage"),
    [
        (CHAT, {"choices": [{"finish_reason": "stop"}]}, None),
        (CHAT, {"usage": {}}, None),
        (GEMINI, {"usageMetadata": {"trafficType": "ON_DEMAND"}}, None),
        (CHAT, {"usage": {"prompt_tokens": 5, "completion_tokens": 2, "total_tokens": 50}}, Usage(5, 45)),
        (CHAT, {"usage": {"prompt_tokens": 5, "prompt_cache_hit_tokens": 4}}, Usage(5, 0, 4)),
        (CHAT, {"usage": {"prompt_tokens": 5, "cost": 0.25}}, Usage(5, reported_usd=0.25)),
        (
            CHAT,
            {"usage": {"prompt_tokens": 5, "cost": 1, "is_byok": True, "cost_details": {"upstream_inference_cost": 2}}},
            Usage(5, reported_usd=3),
        ),
        (CHAT, {"usage": {"prompt_tokens": 5}, "service_tier": "default"}, Usage(5)),
        (CHAT, {"usage": {"prompt_tokens": 5}, "service_tier": "flex"}, Usage(5, service_tier="flex")),
        (
            GEMINI,
            {"usageMetadata": {"promptTokenCount": 5, "trafficType": "ON_DEMAND_PRIORITY"}},
            Usage(5, service_tier="priority"),
        ),
        (
            MESSAGES,
            {"usage": {"input_tokens": 5, "speed": "fast", "server_tool_use": {"web_search_requests": 2}}},
            Usage(5, web_searches=2, service_tier="fast"),
        ),
        (
            RESPONSES,
            {
                "usage": {"input_tokens": 5},
                "output": [{"type": "web_search_call", "action": {"type": kind}} for kind in ("search", "open_page")],
            },
            Usage(5, web_searches=1),
        ),
        ("/v1/embeddings", {"usage": {"total_tokens": 8}}, Usage(8)),
        ("/api/embed", {"embeddings": [[1]], "prompt_eval_count": 8}, Usage(8)),
        (
            MESSAGES,
            {
                "usage": {
                    "input_tokens": 1,
                    "cache_creation_input_tokens": 7,
                    "cache_creation": {"ephemeral_1h_input_tokens": 4},
                    "iterations": [{"type": "compaction", "input_tokens": 90, "output_tokens": 6}, {"input_tokens": 1}],
                }
            },
            Usage(98, 6, 0, 7, 4),
        ),
        (
            "/model/m/converse",
            {
                "usage": {
                    "inputTokens": 1,
                    "cacheWriteInputTokens": 7,
                    "cacheDetails": [{"ttl": "1h", "inputTokens": 4}],
                }
            },
            Usage(8, 0, 0, 7, 4),
        ),
        ("/model/m/invoke", {"prompt_token_count": 4, "generation_token_count": 2}, Usage(4, 2)),
        ("/model/m/invoke", {"inputTextTokenCount": 4, "results": [{"tokenCount": 2}]}, Usage(4, 2)),
        ("/model/m/invoke", {"usage": {"inputTokens": 4, "cacheReadInputTokenCount": 2}}, Usage(6, 0, 2)),
    ],
)
def test_each_dialect_of_usage_is_read_and_missing_usage_is_unknown(path, reply, usage):
    reader = whole(path, reply)
    assert (reader.usage, reader.complete) == (usage, True)


def test_a_bedrock_model_with_no_usage_of_its_own_is_counted_by_amazon():
    headers = {"x-amzn-bedrock-input-token-count": "7", "x-amzn-bedrock-output-token-count": "3"}
    headers["x-amzn-bedrock-cache-read-input-token-count"] = "2"
    assert whole("/model/m/invoke", {"outputs": []}, headers).usage == Usage(9, 3, 2)
    metrics = {"amazon-bedrock-invocationMetrics": {"inputTokenCount": 7, "outputTokenCount": 3}}
    reader, _ = read(INVOKE, AWS, [aws_chunk({"outputs": []}), aws_chunk(metrics)])
    assert (reader.usage, reader.complete) == (Usage(7, 3), True)


def test_a_gemini_stream_without_sse_is_one_array():
    events = [json.loads(frame[5:]) for frame in upstream(GEMINI_STREAM)[1]]
    reader, _ = read(GEMINI_STREAM, JSON, [json.dumps(events, indent=1).encode()])
    assert (reader.usage, reader.complete, reader.model) == (Usage(1000, 100, 400), True, "m")


def test_comments_and_azures_empty_first_chunk_reach_the_agent():
    frames = [b": keep-alive\n\n", sse({"choices": [], "prompt_filter_results": []})]
    reader, shown = read(CHAT, "text/plain", frames)
    assert (shown, reader.started) == (b"".join(frames), False)


def test_a_damaged_bedrock_frame_is_never_believed():
    body = b"".join(upstream(CONVERSE)[1]).replace(b"600", b"100")
    assert read(CONVERSE, AWS, [body])[0].usage is None


@pytest.mark.parametrize(
    ("path", "content_type", "body", "status"),
    [
        (CHAT, JSON, dump({"error": {"code": 502, "message": "no"}}), 502),
        (CHAT, JSON, dump({"choices": [{"finish_reason": "error", "error": {"code": 429, "message": "no"}}]}), 429),
        (CHAT, SSE, sse({"error": {"type": "server_error", "message": "no"}}), 500),
        (CHAT, SSE, sse({"error": {"type": "invalid_request_error", "message": "no"}}), 400),
        (RESPONSES, SSE, sse({"type": "error", "code": "rate_limit_exceeded", "message": "no"}, True), 429),
        (RESPONSES, SSE, sse({"type": "response.failed", "response": {"error": {"message": "no"}}}, True), 500),
        (MESSAGES, SSE, sse({"type": "error", "error": {"type": "overloaded_error", "message": "no"}}, True), 529),
        (
            GEMINI_STREAM,
            SSE,
            b": hi\n\n" + json.dumps({"error": {"code": 503, "message": "no"}}, indent=2).encode(),
            503,
        ),
        ("/api/chat", NDJSON, dump({"error": "no"}) + b"\n", 500),
        (CONVERSE, AWS, aws_event("throttlingException", {"message": "no"}, "exception"), 429),
        (INVOKE, AWS, aws_event("validationException", {"message": "no"}, "exception"), 400),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_an_error_inside_a_200_is_a_fault_that_can_be_retried_unseen(path, content_type, body, status):
    reader, shown = read(path, content_type, [body])
    assert (reader.fault.status, reader.started, shown) == (status, False, body)
    assert json.loads(reader.fault.body)["error"]["message"] == "no"
