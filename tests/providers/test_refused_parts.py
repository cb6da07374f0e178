"""Requests that a candidate's host would refuse, and replies that would break the agent, on the real SDKs."""

import json

import anthropic
import openai
import pytest

from rolecast import Choice, providers
from rolecast.providers.openai.repairing import ResponsesRepairer
from rolecast.providers.repairs import Repairs
from tests.providers.samples import USER, request, sent
from tests.providers.sdk_agents import AGENTS, CITY, REPORT, Rewriting, client
from tests.standins import CITIES, STRUCTURED, Compatible
from tests.wire_server import JSON, SSE, Turn, chat, dump, gemini, messages, responses

both_ways = pytest.mark.parametrize("streamed", [False, True], ids=["plain", "streamed"])
HAIKU = Choice("claude-haiku-4-5", provider="anthropic")
BINDING = Choice("claude-sonnet-5-5", provider="anthropic")
TOOL = {"name": "weather", "input_schema": CITY}


def function(name="weather", parameters=CITY, **more):
    return {"type": "function", "function": {"name": name, "parameters": parameters, **more}}


def closed(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def ask_chat(transport, streamed=False, **asked):
    asked = {"model": "old", "messages": [USER]} | asked
    with client(openai, transport) as sdk:
        if not streamed:
            return sdk.chat.completions.create(**asked).choices[0]
        with sdk.chat.completions.stream(**asked) as stream:
            return stream.get_final_completion().choices[0]


def ask_claude(transport, streamed=False, **asked):
    asked = {"model": "old", "max_tokens": 300, "messages": [USER]} | asked
    with client(anthropic, transport) as sdk:
        if not streamed:
            return sdk.messages.create(**asked)
        with sdk.messages.stream(**asked) as stream:
            return stream.get_final_message()


def script(server, reply):
    server.script.append((200, reply[0], b"".join(reply[1])))


@pytest.fixture(scope="module")
def compatible():
    with Compatible() as server:
        yield server


def test_a_temperature_is_dropped_and_named_under_the_api_version_that_has_none(standins):
    transport = Rewriting(Choice("claude-haiku-4-5", temperature=0))
    ask_claude(transport)
    assert "dropped temperature" in transport.changes[0]
    ask_claude(transport, extra_headers={"anthropic-version": "2023-06-01"})
    assert standins.anthropic.requests[-1].body["temperature"] == 0


@both_ways
@pytest.mark.parametrize(
    ("change", "kept"),
    [({}, True), ({"system": "Be terse."}, False), ({"tools": [TOOL, TOOL | {"name": "time"}]}, False)],
    ids=["nothing", "system", "tools"],
)
def test_claudes_thinking_goes_back_only_while_what_came_before_it_is_the_same(standins, streamed, change, kept):
    transport, asked = Rewriting(BINDING), {"system": "Be kind.", "tools": [TOOL]}
    content = ask_claude(transport, streamed, **asked).content
    results = [{"type": "tool_result", "tool_use_id": use.id, "content": "mild"} for use in content[2:]]
    history = [USER, {"role": "assistant", "content": content}, {"role": "user", "content": results}]
    second = ask_claude(transport, streamed, messages=history, **asked | change).content
    assert second[-1].text == "mild; mild"
    assert (b'"signature"' in standins.anthropic.requests[-1].raw) == kept
    # Thinking that was made after the change is good again.
    ask_claude(transport, messages=[*history, {"role": "assistant", "content": second}, USER], **asked | change)
    assert standins.anthropic.requests[-1].raw.count(b'"signature"') == 1 + kept


@pytest.mark.parametrize(("system", "kept"), [("Be kind. " * 200, True), ("Be terse.", False)], ids=["same", "other"])
def test_so_does_the_thinking_that_rolecast_keeps_for_an_openai_agent(standins, system, kept):
    transport = Rewriting(BINDING)
    first = [{"role": "system", "content": "Be kind. " * 200}, USER]
    message = ask_chat(transport, messages=first, tools=[function()]).message
    results = [{"role": "tool", "tool_call_id": call.id, "content": "mild"} for call in message.tool_calls]
    history = [{"role": "system", "content": system}, USER, message, *results]
    assert ask_chat(transport, messages=history, tools=[function()]).message.content == "mild; mild"
    assert (b'"signature"' in standins.anthropic.requests[-1].raw) == kept


@both_ways
@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize("model", ["thinker", "magistral-small"])
def test_a_tool_loop_completes_at_hosts_that_depart_from_openais_format(standins, compatible, model, agent, streamed):
    compatible.requests.clear()
    for _ in range(2):
        transport = Rewriting(Choice(model, base_url=f"{compatible.url}/v1"))
        assert AGENTS[agent]("How is it?", streamed, transport) == REPORT
    first, second, first_again, second_again = (seen.raw for seen in compatible.requests)
    assert (first, second) == (first_again, second_again)


def test_another_models_tool_calls_get_the_empty_reasoning_that_deepseek_requires():
    history = [USER, {"role": "assistant", "tool_calls": [function() | {"id": "c"}]}]
    assert sent("chat", "deepseek-reasoner", messages=history).body["messages"][1]["reasoning_content"] == ""
    assert "reasoning_content" not in sent("chat", "llama-4", messages=history).body["messages"][1]


@both_ways
@pytest.mark.parametrize(
    "wrapping", ["```json\n{}\n```", "```\n{}\n```\nI hope that helps.", "Here it is:\n\n```JSON\n{}```\n", "{}"]
)
def test_json_mode_gives_the_bare_json(standins, wrapping, streamed):
    answer = json.dumps({"code": "```py\nx\n```"})
    script(standins.anthropic, messages(Turn("m", wrapping.replace("{}", answer)), streamed))
    assert ask_chat(Rewriting(HAIKU), streamed, response_format={"type": "json_object"}).message.content == answer


@both_ways
def test_so_it_does_through_a_gateway_but_a_fence_in_plain_text_stays(standins, streamed):
    fenced = "```json\n{}\n```"
    for wanted, shown in (("json_object", "{}"), ("text", fenced)):
        script(standins.openai, chat(Turn("m", fenced), streamed))
        choice = ask_chat(Rewriting("claude-haiku-4-5"), streamed, response_format={"type": wanted})
        assert choice.message.content == shown


@pytest.mark.parametrize(
    ("wanted", "said", "shown"),
    [
        ("json_object", 'Here it is:\n```json\n{"a": "b c"}\n```', '{"a": "b c"}'),
        ("json_object", "I cannot say.", "I cannot say."),
        ("text", "```json\n{}\n```", "```json\n{}\n```"),
    ],
)
def test_and_through_a_gateways_responses_api(standins, wanted, said, shown):
    asked = {"model": "old", "input": "As JSON, please.", "text": {"format": {"type": wanted}}}
    with client(openai, Rewriting("claude-haiku-4-5")) as sdk:
        script(standins.openai, responses(Turn("m", said), False))
        assert sdk.responses.create(**asked).output_text == shown
        script(standins.openai, responses(Turn("m", said), True))
        with sdk.responses.stream(**asked) as stream:
            events = list(stream)
            assert stream.get_final_response().output_text == shown
    assert "".join(event.delta for event in events if event.type == "response.output_text.delta") == shown


@pytest.mark.parametrize("kind", ["output_text", "content_part", "output_item"])
def test_each_event_that_repeats_the_whole_text_loses_the_fence_too(kind):
    def event(said):
        part = {"type": "output_text", "text": said}
        held = {
            "output_text": {"text": said},
            "content_part": {"part": part},
            "output_item": {"item": {"content": [part]}},
        }
        return {"type": f"response.{kind}.done"} | held[kind]

    repairer = ResponsesRepairer(Repairs(bare_json=True), "m", "", None, 200, "text/event-stream")
    assert repairer.repair(event("```json\n{}\n```")) == [event("{}")]


@both_ways
@pytest.mark.parametrize(
    ("prefill", "said", "shown"),
    [
        ("{", '{"queue": 1}', '"queue": 1}'),
        ("{", '"queue": {}}', '"queue": {}}'),
        ("{", '```json\n{"queue": 1}\n```', '"queue": 1}'),
        ("The queue is", "The queue is billing.", " billing."),
        ("The queue is", "The q", "The q"),
        ('{"queue": "', '{\n  "queue":"a b"}', 'a b"}'),
        ("```json\n{", '{"queue": 1}\n```', '"queue": 1}\n```'),
    ],
)
@pytest.mark.parametrize(("provider", "model"), [("openai", "gpt-4o"), ("anthropic", "claude-sonnet-4-6")])
def test_a_prefill_is_not_said_twice(standins, provider, model, prefill, said, shown, streamed):
    script(getattr(standins, provider), (chat if provider == "openai" else messages)(Turn("m", said), streamed))
    history = [USER, {"role": "assistant", "content": prefill}]
    assert ask_claude(Rewriting(Choice(model, provider=provider)), streamed, messages=history).content[0].text == shown


@both_ways
def test_nor_is_it_for_an_agent_that_reaches_claude_through_a_gateway(standins, streamed):
    history = [USER, {"role": "assistant", "content": "{"}]
    for today, shown in (("anthropic/claude-haiku-4-5", '"queue": 1}'), ("gpt-5.5", '{"queue": 1}')):
        script(standins.openai, chat(Turn("m", '{"queue": 1}'), streamed))
        assert ask_chat(Rewriting("gpt-4o"), streamed, model=today, messages=history).message.content == shown


TREE = closed(root={"$ref": "#/$defs/node"}) | {
    "$defs": {"node": closed(children={"type": "array", "items": {"$ref": "#/$defs/node"}})}
}
UNIONS = closed(**{f"p{n}": {"type": ["string", "null"]} for n in range(17)})
EITHER = {"anyOf": [closed(city={"type": "string"}), closed(city={"type": "null"}, zip={"type": "string"})]}


@pytest.mark.parametrize("schema", [TREE, closed(next={"$ref": "#"}), UNIONS, EITHER])
def test_a_schema_that_claude_cannot_enforce_is_still_shown_to_it(standins, schema):
    transport = Rewriting(HAIKU)
    assert ask_chat(transport, tools=[function("odd", schema, strict=True), function(strict=True)]).message.tool_calls
    odd, plain = standins.anthropic.requests[-1].body["tools"]
    assert (odd.get("strict"), plain["strict"]) == (None, True)
    assert set(odd["input_schema"]["properties"]) == set(schema.get("properties", ["city", "zip"]))
    assert "dropped strict" in " ".join(transport.changes)


@pytest.mark.parametrize("schema", [TREE, UNIONS], ids=["recursive", "unions"])
def test_as_the_replys_format_it_is_asked_for_in_words(standins, schema):
    wanted = {"type": "json_schema", "json_schema": {"name": "x", "schema": schema, "strict": True}}
    ask_chat(Rewriting(HAIKU), response_format=wanted)
    body = standins.anthropic.requests[-1].body
    assert "output_config" not in body
    assert all(name in json.dumps(body["system"]) for name in schema["properties"])


def test_unions_count_across_all_tools_and_the_newest_claude_takes_more(standins):
    nine = closed(**{f"p{n}": {"type": ["string", "null"]} for n in range(9)})
    for model, strict in (("claude-haiku-4-5", [True, None]), ("claude-opus-5-6", [True, True])):
        tools = [function(name, nine, strict=True) for name in "ab"]
        ask_chat(Rewriting(Choice(model, provider="anthropic")), tools=tools)
        assert [tool.get("strict") for tool in standins.anthropic.requests[-1].body["tools"]] == strict


@both_ways
@pytest.mark.parametrize("model", ["gpt-4.1-nano", "gpt-5.5"])
@pytest.mark.parametrize("name", ["mcp__" + "weather_" * 10, "weather.today"], ids=["long", "dotted"])
def test_gpt_gets_tools_that_it_accepts_and_the_agent_its_own_names(standins, name, model, streamed):
    transport = Rewriting(Choice(model, provider="openai"))
    loose = {"type": "object", "properties": {"city": {"type": "string"}, "days": {"type": "array"}}}
    tools = [{"name": name, "input_schema": loose}, {"name": name + "2", "input_schema": EITHER}]
    content = ask_claude(transport, streamed, tools=tools, tool_choice={"type": "tool", "name": name}).content
    assert [use.name for use in content[1:]] == [name] * len(CITIES)
    results = [{"type": "tool_result", "tool_use_id": use.id, "content": "mild"} for use in content[1:]]
    history = [USER, {"role": "assistant", "content": content}, {"role": "user", "content": results}]
    assert ask_claude(transport, streamed, tools=tools, messages=history).content[0].text == "mild; mild"
    assert name.encode() not in standins.openai.requests[-1].raw
    # The same holds where no translation is needed.
    message = ask_chat(transport, tools=[function(name, loose)]).message
    assert [call.function.name for call in message.tool_calls] == [name] * len(CITIES)


def test_a_tool_policy_sees_the_agents_name_for_a_renamed_tool():
    name = "refund_" * 10
    outgoing = sent("chat", "gpt-4o", tools=[function(name)]).done.outgoing
    reader = outgoing.reader(JSON)
    reader.feed(chat(Turn("m", tool=outgoing.fields["tools"][0]["function"]["name"]))[1][0])
    reader.close()
    assert (outgoing.tools, [call.name for call in reader.calls]) == ((name,), [name])


def test_a_renamed_tool_is_still_among_those_allowed():
    name = "refund_" * 10
    allowed = {"mode": "required", "tools": [{"type": "function", "function": {"name": name}}]}
    chosen = {"type": "allowed_tools", "allowed_tools": allowed}
    body = sent("chat", "gpt-4o", tools=[function(name)], tool_choice=chosen).body
    (named,) = body["tool_choice"]["allowed_tools"]["tools"]
    assert named["function"]["name"] == body["tools"][0]["function"]["name"] != name
    chosen = {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": name}]}
    body = sent("responses", "gpt-4o", tools=[{"type": "function", "name": name}], tool_choice=chosen).body
    assert body["tool_choice"]["tools"][0]["name"] == body["tools"][0]["name"] != name


def test_mistral_gets_no_seed_and_the_limit_under_its_older_name():
    body = sent("chat", "mistral-medium-latest", seed=7, max_completion_tokens=300, store=False, user="u").body
    assert body.keys().isdisjoint(("store", "user"))
    assert (body.keys() & {"seed", "max_completion_tokens"}, body["max_tokens"]) == (set(), 300)


def test_the_effort_max_is_lowered_on_chat_alone(standins):
    transport = Rewriting(Choice("gpt-6-luna", effort="max"))
    ask_chat(transport)
    assert standins.openai.requests[-1].body["reasoning_effort"] == "xhigh"
    assert "max as xhigh" in transport.changes[0]
    assert sent("responses", transport.candidate).body["reasoning"] == {"effort": "max"}


@pytest.mark.parametrize(
    ("model", "setting", "value", "kept"),
    [
        ("gpt-4.1-nano", "prompt_cache_retention", "24h", False),
        ("gpt-5.5", "prompt_cache_retention", "24h", True),
        ("gpt-5.5", "prompt_cache_retention", "in_memory", False),
        ("gpt-4o", "service_tier", "flex", False),
        ("gpt-5.5", "service_tier", "flex", True),
        ("gpt-5.5", "service_tier", "ultrafast", False),
        ("claude-opus-5-5", "speed", "fast", True),
        ("claude-opus-5-6", "speed", "fast", False),
    ],
)
def test_a_service_setting_is_dropped_and_named_only_where_it_is_refused(standins, model, setting, value, kept):
    transport = Rewriting(model)
    ask, server = (ask_claude, standins.anthropic) if "claude" in model else (ask_chat, standins.openai)
    ask(transport, extra_body={setting: value})
    assert (setting in server.requests[-1].body, f"dropped {setting}" in " ".join(transport.changes)) == (
        kept,
        not kept,
    )


def test_a_task_budget_goes_only_to_a_claude_that_has_them():
    config = {"task_budget": {"type": "tokens", "total": 20_000}}
    assert "output_config" not in sent("messages", "claude-haiku-4-5", output_config=config).body
    assert sent("messages", "claude-opus-4-7", output_config=config).body["output_config"] == config


@pytest.mark.parametrize(("model", "kept"), [("gpt-5.5", False), ("gpt-6-luna", True)])
def test_a_cache_breakpoint_goes_only_to_a_model_that_has_them(standins, model, kept):
    part = {"type": "text", "text": "Hello"}
    ask_chat(Rewriting(model))  # whose edit is remembered, and must not serve the next
    marked = part | {"prompt_cache_breakpoint": {"mode": "explicit"}}
    ask_chat(Rewriting(model), messages=[{"role": "user", "content": [marked]}])
    assert standins.openai.requests[-1].body["messages"][0]["content"] == [marked if kept else part]


@both_ways
@pytest.mark.parametrize("reason", ["CONTINUATION", "MALFORMED_FUNCTION_CALL", "OTHER", "TOO_MANY_TOOL_CALLS"])
def test_a_reply_that_gemini_did_not_finish_is_not_passed_off_as_whole(standins, reason, streamed):
    kind, frames = gemini(Turn("m", json.dumps(STRUCTURED)), streamed)
    script(standins.gemini, (kind, [frame.replace(b"STOP", reason.encode()) for frame in frames]))
    choice = Choice("gemini-2.5-flash", provider="gemini")
    assert ask_claude(Rewriting(choice), streamed).stop_reason == "max_tokens"


def test_tool_calls_that_claude_says_to_discard_do_not_reach_the_agent(standins):
    reply = json.loads(messages(Turn("m", tool="weather"))[1][0]) | {"stop_reason": "schema_enforcement_failed"}
    script(standins.anthropic, (JSON, [dump(reply)]))
    choice = ask_chat(Rewriting(HAIKU), tools=[function()])
    assert (choice.finish_reason, choice.message.tool_calls) == ("length", None)


@pytest.mark.parametrize("signature", ["X-Amz-Signature", "x-amz-signature", "X-Goog-Signature"])
def test_a_presigned_stream_is_sent_untouched(signature):
    url = f"https://bedrock-runtime.us-east-1.amazonaws.com/openai/v1/chat/completions?{signature}=abc"
    asked = providers.read(request("chat", url=url, stream=True))
    assert asked.body == asked.request.body
    frames = chat(Turn("m"), stream=True, include_usage=True)[1]
    assert asked.reader(SSE).feed(b"".join(frames)) == b"".join(frames)
    with pytest.raises(providers.Unsendable, match="signed"):
        providers.rewrite(asked, "gpt-4o")
