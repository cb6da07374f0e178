"""What a request keeps in another provider's format, and what its reply keeps on the way back."""

import copy
import json
import random

import pytest

from rolecast import providers
from rolecast.core.choice import Choice
from tests.providers.samples import USER, sent
from tests.wire_server import JSON, SSE, Turn, chat, dump, gemini, messages, responses, sse

CLAUDE = "claude-haiku-4-5"
GEMINI = "gemini-3-flash-preview"
PNG = "data:image/png;base64,AAAA"
PDF = "data:application/pdf;base64,BBBB"
SCHEMA = {"type": "object", "properties": {"title": {"type": "string", "maxLength": 9}}}
FUNCTION = {"name": "file", "parameters": SCHEMA}
SOURCE = {"type": "base64", "media_type": "image/png", "data": "AAAA"}
CALL = {"id": "functions.file:0", "type": "function", "function": {"name": "file", "arguments": '{"title": "a"}'}}
RICH = {
    "chat": {
        "messages": [
            {
                "role": "user",
                "content": [
                    {"type": "image_url", "image_url": {"url": PNG}},
                    {"type": "file", "file": {"file_data": PDF}},
                ],
            },
            {"role": "assistant", "content": "", "tool_calls": [CALL]},
            {"role": "tool", "tool_call_id": CALL["id"], "content": "filed"},
        ],
        "tools": [{"type": "function", "function": FUNCTION}],
        "tool_choice": {"type": "function", "function": {"name": "file"}},
        "response_format": {"type": "json_schema", "json_schema": {"name": "x", "schema": SCHEMA}},
        "stop": "END",
    },
    "responses": {
        "input": [
            {
                "role": "user",
                "content": [{"type": "input_image", "image_url": PNG}, {"type": "input_file", "file_data": PDF}],
            },
            {"type": "function_call", "call_id": "c", **CALL["function"]},
            {"type": "function_call_output", "call_id": "c", "output": "filed"},
        ],
        "tools": [{"type": "function", **FUNCTION}],
        "tool_choice": {"type": "function", "name": "file"},
        "text": {"format": {"type": "json_schema", "name": "x", "schema": SCHEMA}},
    },
    "messages": {
        "messages": [
            {
                "role": "user",
                "content": [{"type": "document", "source": SOURCE | {"media_type": "application/pdf", "data": "BBBB"}}],
            },
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": "c", "name": "file", "input": {"title": "a"}}],
            },
            {
                "role": "user",
                "content": [
                    {
                        "type": "tool_result",
                        "tool_use_id": "c",
                        "is_error": True,
                        "content": [{"type": "text", "text": "filed"}, {"type": "image", "source": SOURCE}],
                    }
                ],
            },
        ],
        "tools": [{"name": "file", "input_schema": SCHEMA}],
        "tool_choice": {"type": "tool", "name": "file"},
        "output_config": {"format": {"type": "json_schema", "schema": SCHEMA}},
    },
}
PAIRS = [
    *((kind, model) for kind in ("chat", "responses") for model in (CLAUDE, GEMINI)),
    *(("messages", model) for model in ("gpt-4o", "gpt-5-codex", GEMINI)),
    ("chat", "gpt-5-codex"),
    ("responses", Choice("local", base_url="http://127.0.0.1:1")),
]


def replied(kind, candidate, content_type, frames, **more):
    translator = sent(kind, candidate, **more).done.translator(200, content_type)
    return b"".join(map(translator.feed, frames)) + translator.close()


@pytest.mark.parametrize(("kind", "candidate"), PAIRS, ids=str)
def test_images_files_tools_and_schemas_arrive(kind, candidate):
    raw = sent(kind, candidate, **RICH[kind]).done.request.body.decode()
    assert [word for word in ("AAAA", "image/png", "BBBB", "application/pdf", "filed") if word not in raw] == []
    assert raw.count('"title":{"type":"string","maxLength":9}') == (1 if candidate == CLAUDE else 2)
    assert raw.count('"file"') >= 3  # the tool, the call, and the choice of it


def test_a_request_in_claudes_format():
    result = sent("chat", CLAUDE, **RICH["chat"], parallel_tool_calls=False, seed=0)
    call_id = result.body["messages"][1]["content"][0]["id"]
    described = {"title": {"type": "string", "description": '{"maxLength":9}'}}
    closed = {"type": "object", "properties": described, "additionalProperties": False}
    document = {"type": "document", "source": SOURCE | {"media_type": "application/pdf", "data": "BBBB"}}
    assert result.body == {
        "model": CLAUDE,
        "max_tokens": 8192,
        "messages": [
            {"role": "user", "content": [{"type": "image", "source": SOURCE}, document]},
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": call_id, "name": "file", "input": {"title": "a"}}],
            },
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": "filed"}]},
        ],
        "tools": [{"name": "file", "input_schema": SCHEMA}],
        "tool_choice": {"type": "tool", "name": "file", "disable_parallel_tool_use": True},
        "output_config": {"format": {"type": "json_schema", "schema": closed}},
        "stop_sequences": ["END"],
    }
    assert call_id.isidentifier()
    assert all(word in result.changes for word in ("maxLength", "dropped seed", "set max_tokens"))


def test_a_failed_tool_and_a_strict_one_stay_so():
    assert '"response":{"error":"filed"}' in sent("messages", GEMINI, **RICH["messages"]).done.request.body.decode()
    assert sent("messages", "gpt-4o", **RICH["messages"]).body["messages"][3]["content"] == "Error: filed"
    strict = [{"type": "function", "function": FUNCTION | {"strict": True}}]
    assert sent("chat", CLAUDE, tools=strict).body["tools"][0]["strict"] is True
    assert "strict" in sent("chat", GEMINI, tools=strict).changes


def test_a_format_that_cannot_be_enforced_is_asked_for_after_the_candidates_own_prompt():
    result = sent("chat", Choice(CLAUDE, system="Be brief."), response_format={"type": "json_object"})
    assert result.body["system"].startswith("Be brief.\n\n")
    assert "JSON" in result.body["system"]
    assert "asked for JSON" in result.changes


@pytest.mark.parametrize(
    ("kind", "more", "named"),
    [
        ("chat", {"n": 3}, "parameter n"),
        ("chat", {"logprobs": True}, "logprobs"),
        ("chat", {"web_search_options": {"search_context_size": "low"}}, "web_search_options"),
        ("chat", {"web_search_options": {}}, "web_search_options"),
        ("chat", {"not_invented_yet": 1}, "not_invented_yet"),
        ("chat", {"messages": [{"role": "user", "content": [{"type": "input_audio"}]}]}, "input_audio"),
        ("chat", {"messages": [{"role": "user", "content": [{"type": "file", "file": {"file_id": "f"}}]}]}, "file_id"),
        ("responses", {"previous_response_id": "resp_1"}, "previous_response_id"),
        ("responses", {"tools": [{"type": "web_search"}]}, "web_search"),
        ("responses", {"input": [{"id": "msg_1"}]}, "item_reference"),
        ("messages", {"tools": [{"type": "bash_20250124", "name": "bash"}]}, "bash_20250124"),
        ("messages", {"inference_geo": "us"}, "inference_geo"),
        ("ollama", {}, "Ollama's API cannot be translated"),
    ],
)
def test_what_cannot_be_carried_over_is_refused_by_name(kind, more, named):
    with pytest.raises(providers.Unsendable, match=named):
        sent(kind, Choice(GEMINI, provider="gemini"), **more)


def test_params_can_take_away_what_would_be_refused():
    assert "logprobs" not in sent("chat", Choice(CLAUDE, params={"logprobs": None}), logprobs=True).body


@pytest.mark.parametrize(
    ("reason", "by_chat", "by_responses", "by_messages"),
    [
        ("MAX_TOKENS", "length", "max_output_tokens", "max_tokens"),
        ("SAFETY", "content_filter", "content_filter", "refusal"),
    ],
)
def test_a_reply_that_was_cut_says_so_in_each_format(reason, by_chat, by_responses, by_messages):
    frames = [dump({"candidates": [{"content": {"parts": [{"text": "It"}]}, "finishReason": reason}]})]
    said = {kind: json.loads(replied(kind, GEMINI, JSON, frames)) for kind in RICH}
    assert said["chat"]["choices"][0]["finish_reason"] == by_chat
    assert said["responses"]["incomplete_details"] == {"reason": by_responses}
    assert said["messages"]["stop_reason"] == by_messages


@pytest.mark.parametrize("kind", RICH)
def test_text_is_passed_on_as_it_comes(kind):
    translator = sent(kind, GEMINI, stream=True).done.translator(200, SSE)
    first, _ = gemini(Turn(GEMINI), stream=True)[1]
    assert b"It is " in translator.feed(first)


def test_equal_calls_in_two_turns_get_their_own_ids():
    reply = gemini(Turn(GEMINI, tool="file"))
    said = [json.loads(replied("chat", GEMINI, *reply, messages=[USER] * turns)) for turns in (1, 1, 2)]
    first, same, later = (one["choices"][0]["message"]["tool_calls"][0]["id"] for one in said)
    assert first == same != later


def test_a_call_whose_signature_is_unknown_is_sent_as_another_models():
    result = sent("chat", GEMINI, **RICH["chat"])
    assert result.body["contents"][1]["parts"][0]["thoughtSignature"]
    assert "another model's" in result.changes
    result = sent("chat", Choice(CLAUDE, effort="low"), messages=RICH["chat"]["messages"])
    assert "thinking" not in result.body
    assert "began without it" in result.changes


def test_malformed_arguments_do_not_pass_for_an_empty_call():
    call = {"index": 0, "id": "c", "function": {"name": "file", "arguments": '{"title":'}}
    frames = [sse({"choices": [{"delta": {"tool_calls": [call]}}]}), b"data: [DONE]\n\n"]
    assert json.loads(replied("messages", "gpt-4o", SSE, frames))["content"][0]["input"] == {
        "INVALID_JSON": '{"title":'
    }


def damaged(value, rng):
    """A copy of `value` with one of its parts replaced by a value of some other shape."""
    value = holder = copy.deepcopy(value)
    while True:
        key = rng.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
        if not (holder[key] and isinstance(holder[key], dict | list)) or rng.random() < 0.3:
            holder[key] = rng.choice([None, 0, 7, True, "", "x", "\ud800", [], [7], [{}], {}, {"type": []}])
            return value
        holder = holder[key]


@pytest.mark.parametrize(("kind", "candidate"), PAIRS, ids=str)
def test_a_request_of_any_shape_is_translated_or_refused(kind, candidate):
    rng = random.Random(0)
    whole = RICH[kind] | {"temperature": 1, "stream": True}
    outcomes = set()
    for _ in range(150):
        more = damaged(whole, rng)
        try:
            outcomes.add(isinstance(more.get("messages", []), list) and sent(kind, candidate, **more).done.translates)
        except providers.Unsendable:
            outcomes.add("refused")
    assert {True, "refused"} <= outcomes


@pytest.mark.parametrize(
    ("kind", "candidate", "reply"),
    [
        ("messages", "gpt-4o", chat),
        ("chat", "gpt-5-codex", responses),
        ("responses", CLAUDE, messages),
        ("chat", GEMINI, gemini),
    ],
)
def test_a_reply_of_any_shape_gives_json(kind, candidate, reply):
    rng = random.Random(0)
    for _ in range(150):
        _, frames = reply(Turn("m", tool=rng.choice([None, "file"])), stream=True)
        events = [json.loads(frame.partition(b"data:")[2]) for frame in frames if b"[DONE]" not in frame]
        frames = [f"data: {json.dumps(event)}\n\n".encode() for event in damaged(events, rng)]
        assert isinstance(json.loads(replied(kind, candidate, SSE, frames)), dict)
