import json
import random
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rolecast.core.traces import parsed_body
from rolecast.providers import read_reply, read_request
from rolecast.providers.bodies import FORMATS as WIRE_FORMATS
from tests import wire_server as providers
from tests.providers import generated
from tests.providers.test_translation import damaged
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


@pytest.mark.parametrize("name", generated.WRITERS)
def test_a_damaged_request_is_still_read_in_every_format(name):
    rng = random.Random(name)
    for _ in range(60):
        body = damaged(generated.WRITERS[name](generated.conversation(rng)), rng)
        for format_ in (None, *WIRE_FORMATS):
            read = read_request(body, format_)
            assert all(isinstance(text, str) for text in (read.system, *map(str, read.turns), *offered(body)))


@pytest.mark.parametrize("name", FORMATS)
def test_a_damaged_reply_is_still_read_in_every_format(name):
    rng = random.Random(name)
    for _ in range(150):
        _, frames = getattr(providers, name)(Turn("m", tool=rng.choice([None, "weather"])), rng.random() < 0.5)
        texts = (frame.decode(errors="replace") for frame in frames if b"[DONE]" not in frame)
        events = damaged([json.JSONDecoder().raw_decode(text, text.index('{"'))[0] for text in texts], rng)
        for format_ in (None, *WIRE_FORMATS):
            reply = read_reply(events, format_)
            assert reply is None or all(isinstance(text, str) for text in (str(reply), *reply.asides))


@pytest.mark.parametrize("as_text", [False, True], ids=["bytes", "as a trace keeps it"])
def test_bedrocks_streams_are_read_whoever_made_the_model(as_text):
    for reply in (
        providers.messages(Turn("m", tool="weather"), True, True),
        providers.converse(Turn("m", tool="weather"), True),
    ):
        read = read_reply(traced(reply) if as_text else b"".join(reply[1]))
        assert [(call.name, call.parsed()) for call in read.calls] == [("weather", TOOL_ARGUMENTS)]
        assert (read.finish_reason, read.usage.input_tokens, read.complete) == ("tool_calls", 1000, True)


def piece(name=None, arguments="", **more):
    return {"choices": [{"delta": {"tool_calls": [{"function": {"name": name, "arguments": arguments}, **more}]}}]}


def added(**item):
    return {"type": "response.output_item.added", "output_index": 0, "item": item}


REFUND = {"name": "refund", "arguments": "{}"}
CALLS = {
    "a later choice": (
        {"choices": [{"message": {"content": "No."}}, {"index": 1, "message": {"tool_calls": [{"function": REFUND}]}}]},
        ["refund"],
    ),
    "a legacy call": ({"choices": [{"message": {"function_call": REFUND}}]}, ["refund"]),
    "a custom tool": (
        {"choices": [{"message": {"tool_calls": [{"custom": {"name": "sql", "input": "DROP"}}]}}]},
        ["sql"],
    ),
    "a name in pieces": ([piece("ref", index=0), piece("und", "{}", index=0)], ["refund"]),
    "a name in every piece": ([piece("refund", "{", index=0), piece("refund", "}", index=0)], ["refund"]),
    "one index for all": ([piece("look", "{}", index=0), piece("refund", "{}", index=0)], ["look", "refund"]),
    "one call twice": ([piece("refund", "{}"), piece("refund", "{}")], ["refund", "refund"]),
    "a stream that broke off": ([added(type="function_call", call_id="c", name="refund")], ["refund"]),
    "built-in tools": (
        {"output": [{"type": f"{kind}_call", "call_id": kind} for kind in ("computer", "shell", "apply_patch", "new")]},
        ["computer", "shell", "apply_patch", "new"],
    ),
    "an approval": ({"output": [{"type": "mcp_approval_request", "server_label": "shop", **REFUND}]}, ["shop"]),
    "what OpenAI ran": (
        {"output": [{"type": "mcp_call", **REFUND}, {"type": "shell_call", "environment": {"type": "container_auto"}}]},
        [],
    ),
    "a toolset": (
        {
            "stop_reason": "tool_use",
            "content": [{"type": "tool_use", "name": "left_click", "toolset_name": "computer"}],
        },
        ["computer"],
    ),
    "a later candidate": (
        {"candidates": [{}, {"content": {"parts": [{"functionCall": {"name": "refund"}}]}}]},
        ["refund"],
    ),
    "a step": ({"steps": [{"type": "function_call", "id": "c", "name": "refund", "arguments": {}}]}, ["refund"]),
    "Ollama": (
        {"message": {"tool_calls": [{"function": {"name": "refund", "arguments": {}}}]}, "done": True},
        ["refund"],
    ),
    "a bare message": ({"role": "assistant", "tool_calls": [{"id": "c", "function": REFUND}]}, ["refund"]),
}


@pytest.mark.parametrize(("body", "names"), CALLS.values(), ids=CALLS)
def test_every_call_that_an_agent_could_run_is_found(body, names):
    assert [call.name for call in read_reply(body).calls] == names


def test_thinking_and_other_choices_are_kept_apart_from_the_answer():
    deltas = [(0, {"reasoning_content": "Hm"}), (1, {"content": "N"}), (0, {"content": "Yes"}), (1, {"content": "o"})]
    reply = read_reply([{"choices": [{"index": index, "delta": delta}]} for index, delta in deltas])
    assert (reply.text, reply.asides) == ("Yes", ["Hm", "No"])


LATER_TOOL = {"type": "tool_addition", "tool": {"definition": {"type": "code_execution_20260120", "name": "run"}}}


@pytest.mark.parametrize(
    ("body", "by_agent", "by_provider"),
    [
        ({"messages": [], "functions": [{"name": "refund"}], "web_search_options": {}}, ["refund"], ["web_search"]),
        (
            {
                "input": "Hi",
                "tools": [
                    {"type": "mcp", "server_label": "shop"},
                    {"type": "code_interpreter"},
                    {"type": "computer_use_preview"},
                    {"type": "shell"},
                    {"type": "namespace", "name": "crm", "tools": [{"type": "custom", "name": "sql"}]},
                ],
            },
            ["computer", "shell", "sql"],
            ["shop", "code_interpreter"],
        ),
        (
            {
                "messages": [{"role": "system", "content": [LATER_TOOL]}],
                "tools": [{"type": "bash_20250124", "name": "bash"}, {"type": "browser_toolset_20260801"}],
                "mcp_servers": [{"name": "shop"}],
            },
            ["bash", "browser"],
            ["run", "shop"],
        ),
        ({"contents": [], "tools": [{"googleSearch": {}}, {"computerUse": {}}]}, ["computer_use"], ["google_search"]),
        (
            {"messages": [], "toolConfig": {"tools": [{"systemTool": {"name": "nova_grounding"}}]}},
            [],
            ["nova_grounding"],
        ),
    ],
)
def test_a_tool_that_the_provider_runs_is_marked(body, by_agent, by_provider):
    tools = read_request(body).tools
    assert [[tool.name for tool in tools if tool.hosted == hosted] for hosted in (False, True)] == [
        by_agent,
        by_provider,
    ]
