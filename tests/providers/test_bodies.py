import json
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rolecast.core.traces import parsed_body
from rolecast.providers import read_reply, read_request
from tests import wire_server as providers
from tests.wire_server import ANSWER, TOOL_ARGUMENTS, Turn

SCHEMA = {"type": "object", "required": ["city"]}


def traced(reply):
    return parsed_body(b"".join(reply[1]))


def offered(request):
    return {tool.name: tool.schema for tool in read_request(request).tools}


FORMATS = ("chat", "responses", "messages", "gemini", "interaction", "ollama", "converse")


@pytest.mark.parametrize(("name", "stream"), list(product(FORMATS, (False, True))))
def test_every_format_gives_its_text_once_and_its_tool_call_whole(name, stream):
    text, tool = (read_reply(traced(getattr(providers, name)(Turn("m", tool=t), stream))) for t in (None, "weather"))
    assert (text.text, text.calls) == (ANSWER, [])
    if name not in ("interaction", "ollama"):  # whose stand-ins call no tools
        assert str(tool) == f"weather({json.dumps(TOOL_ARGUMENTS)})"


def test_parallel_tool_calls_that_stream_in_pieces_stay_apart():
    pieces = [(0, "a", '{"x"'), (1, "b", "{"), (0, None, ": 1}"), (1, None, "}")]
    deltas = [{"tool_calls": [{"index": i, "function": {"name": n, "arguments": a}}]} for i, n, a in pieces]
    stream = "".join(f"data: {json.dumps({'choices': [{'delta': delta}]})}\n\n" for delta in deltas)
    assert str(read_reply(stream)) == 'a({"x": 1})\nb({})'


def test_a_reply_that_is_no_message_is_not_taken_for_an_empty_one():
    assert read_reply(traced(providers.embeddings(Turn("m")))) is read_reply(None) is read_reply("\x00binary") is None


@pytest.mark.parametrize(
    "request_",
    [
        {
            "messages": [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "Hi"}],
            "tools": [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}],
        },
        {"instructions": "Be brief", "input": "Hi", "tools": [{"name": "weather", "parameters": SCHEMA}]},
        {
            "system": [{"type": "text", "text": "Be brief"}],
            "messages": [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}],
            "tools": [{"name": "weather", "input_schema": SCHEMA}],
        },
        {
            "systemInstruction": {"parts": [{"text": "Be brief"}]},
            "contents": [{"role": "user", "parts": [{"text": "Hi"}]}],
            "tools": [{"functionDeclarations": [{"name": "weather", "parameters": SCHEMA}]}],
        },
        {
            "system": [{"text": "Be brief"}],
            "messages": [{"role": "user", "content": [{"text": "Hi"}]}],
            "toolConfig": {"tools": [{"toolSpec": {"name": "weather", "inputSchema": {"json": SCHEMA}}}]},
        },
    ],
)
def test_every_format_gives_its_messages_and_tools(request_):
    assert [(turn.role, turn.text) for turn in read_request(request_).turns] == [("system", "Be brief"), ("user", "Hi")]
    assert offered(request_) == {"weather": SCHEMA}


def test_an_attachment_is_named_and_not_spelt_out():
    content = [{"type": "text", "text": "See"}, {"type": "image_url", "image_url": {"url": "data:AAAA"}}]
    assert str(read_request({"messages": [{"role": "user", "content": content}]}).turns[0]) == "See\n[attachment]"


KEYS = (
    "choices delta message content tool_calls function name arguments type index tools messages response content_block"
)
junk = st.recursive(
    st.none() | st.integers(0, 2) | st.sampled_from(["", "tool_use", "x"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=3),
    max_leaves=12,
)


@given(junk)
@settings(derandomize=True, max_examples=200, deadline=None, database=None)
def test_a_body_of_any_shape_is_read_as_text(body):
    turns = [*read_request(body).turns, *filter(None, [read_reply(body), read_reply(f"data: {json.dumps(body)}\n")])]
    assert all(isinstance(text, str) for text in (*map(str, turns), *(turn.text for turn in turns), *offered(body)))
