"""How a reply ended, in the same words for every format."""

import json
import re

import pytest

from rolecast.providers.faults import kind_of_error
from tests.providers import test_readers as readers
from tests.providers.test_readers import (
    CHAT,
    CONVERSE,
    GEMINI,
    INTERACTIONS,
    INVOKE,
    MESSAGES,
    RESPONSES,
    endpoint,
    read,
    upstream,
    whole,
)
from tests.wire_server import AWS, SSE, answer, aws_event, sse

IDS = {CHAT: "chatcmpl-1", RESPONSES: "resp_1", MESSAGES: "msg_1", INTERACTIONS: "int_1"}


@pytest.mark.parametrize(("path", "stream"), [case for case in readers.CASES if case[0] != "/api/chat"])
def test_a_whole_answer_stops_and_a_call_of_a_tool_says_so(path, stream):
    reader, _ = read(path, *upstream(path, stream), stream)
    assert reader.finish_reason == "stop"
    assert path not in IDS or reader.response_id == IDS[path]
    if path != INTERACTIONS:  # which the simulated provider gives no tools
        body = json.loads(endpoint(path, stream).body) | {"tools": [{"name": "weather"}]}
        assert read(path, *answer(path, body), stream)[0].finish_reason == "tool_calls"


@pytest.mark.parametrize(
    ("path", "reply", "reason"),
    [
        (CHAT, {"choices": [{"finish_reason": "length"}, {"finish_reason": "stop"}]}, "length"),
        (RESPONSES, {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}, "length"),
        (RESPONSES, {"status": "incomplete", "incomplete_details": {"reason": "content_filter"}}, "content_filter"),
        (MESSAGES, {"stop_reason": "max_tokens"}, "length"),
        (MESSAGES, {"stop_reason": "pause_turn"}, "pause_turn"),
        (GEMINI, {"candidates": [{"finishReason": "MAX_TOKENS"}]}, "length"),
        (GEMINI, {"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]}, "malformed_function_call"),
        (GEMINI, {"promptFeedback": {"blockReason": "OTHER"}}, "content_filter"),
        (INTERACTIONS, {"status": "incomplete"}, "length"),
        ("/model/m/converse", {"stopReason": "guardrail_intervened"}, "content_filter"),
        ("/model/m/invoke", {"results": [{"completionReason": "LENGTH"}]}, "length"),
        ("/api/chat", {"done": True, "done_reason": "length"}, "length"),
    ],
)
def test_other_endings(path, reply, reason):
    assert whole(path, reply).finish_reason == reason


@pytest.mark.parametrize("path", [path for path in readers.STREAMS if path != INTERACTIONS])
def test_a_stream_that_ends_cleanly_after_its_content_is_complete_with_no_reason(path):
    content_type, frames = upstream(path)
    ending = {CHAT: 3, "/v1/completions": 3, MESSAGES: 2, INVOKE: 2, CONVERSE: 2}.get(path, 1)
    reader, shown = read(path, content_type, frames[:-ending])
    assert (reader.complete, reader.fault, reader.finish_reason) == (True, None, None)
    assert shown == re.sub(rb', "usage": null(?=}\n\n)', b"", b"".join(frames[:-ending]))


@pytest.mark.parametrize(("path", "frames"), [(MESSAGES, 3), (INVOKE, 3), (RESPONSES, 4), (CONVERSE, 2), (CHAT, 1)])
def test_a_stream_that_ends_inside_a_block_or_before_any_content_is_not(path, frames):
    content_type, sent = upstream(path)
    assert not read(path, content_type, sent[:frames])[0].complete


def failed(code):
    return SSE, sse({"type": "response.failed", "response": {"status": "failed", "error": {"code": code}}})


@pytest.mark.parametrize(
    ("path", "reply", "kind"),
    [
        (RESPONSES, failed("image_parse_error"), "input"),
        (RESPONSES, failed("failed_to_download_image"), "input"),
        (RESPONSES, failed("bio_policy"), "input"),
        (RESPONSES, failed("data_residency_mismatch"), "account"),
        (RESPONSES, failed("rate_limit_exceeded"), "throttled"),
        (RESPONSES, failed("server_error"), "transient"),
        (RESPONSES, failed("vector_store_timeout"), "transient"),
        (CONVERSE, (AWS, aws_event("modelStreamErrorException", {"message": "No."}, "exception")), "transient"),
        (CHAT, (SSE, sse({"choices": [{"finish_reason": "insufficient_system_resource"}]})), "transient"),
        (GEMINI, (SSE, sse({"candidates": [{"finishReason": "PUP_LIMITED_DISABLED"}]})), "account"),
        (INTERACTIONS, (SSE, sse({"status": "failed", "errors": [{"code": "invalid_argument"}]})), "request"),
    ],
)
def test_a_failure_inside_a_200_is_told_by_the_same_rule(path, reply, kind):
    fault = read(path, reply[0], [reply[1]])[0].fault
    assert kind_of_error(fault.status, {}, fault.body) == kind
