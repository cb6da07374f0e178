"""The real SDKs, with their requests rewritten, against stand-ins that refuse what the real providers do."""

import anthropic
import openai
import pydantic
import pytest

from rolecast.core.choice import Choice
from tests.providers.sdk_agents import AGENTS, CITY, REPORT, SYSTEM, Rewriting, client
from tests.standins import KEYS, MODELS, STRUCTURED
from tests.wire_server import ANSWER, SSE, dump, sse

ONE_EACH = ("gpt-5-mini", "claude-haiku-4-5", "gemini-3-flash-preview")
HELLO = [{"role": "user", "content": "Hello"}]
both_ways = pytest.mark.parametrize("streamed", [False, True], ids=["plain", "streamed"])


def at_home(model, **settings):
    return Choice(model, provider=MODELS[model], **settings)


class Weather(pydantic.BaseModel):
    city: str = pydantic.Field(min_length=1)
    degrees: int = pydantic.Field(ge=-90)


@both_ways
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("agent", AGENTS)
def test_a_tool_loop_completes_with_each_key_at_its_own_provider(standins, agent, model, streamed):
    choice = at_home(model, effort="low" if streamed else None)
    assert AGENTS[agent]("How is it?", streamed, Rewriting(choice)) == REPORT
    for server in standins.all:
        assert len(server.requests) == 2 * (server.name == choice.provider)
        for seen in server.requests:
            assert [name for name, key in KEYS.items() if key in str(seen)] == [server.name]
            assert SYSTEM.encode() in seen.raw


@both_ways
@pytest.mark.parametrize(
    ("model", "state"),
    [
        ("gemini-3-flash-preview", "thoughtSignature"),
        ("claude-haiku-4-5", "signature"),
        ("gpt-5.5", "encrypted_content"),
    ],
)
def test_what_a_model_signed_comes_back_to_it_and_a_rerun_sends_the_same_bytes(standins, model, state, streamed):
    for _ in range(2):
        transport = Rewriting(at_home(model, effort="low"))
        AGENTS["chat"]("How is it?", streamed, transport)
    server = getattr(standins, MODELS[model])
    first, second, first_again, second_again = (seen.raw for seen in server.requests)
    assert (first, second) == (first_again, second_again)
    assert f'"{state}":"'.encode() in second
    assert second.count(b"Let me look.") == 1
    assert not [change for change in transport.changes if "another model's" in change or "began without" in change]


@pytest.mark.parametrize("second", ["gpt-4.1-nano", *ONE_EACH])
@pytest.mark.parametrize("first", ONE_EACH)
def test_one_roles_tool_calls_can_be_shown_to_another_that_has_no_tools(standins, first, second):
    tools = [{"type": "function", "name": "weather", "parameters": CITY}]
    with client(openai, Rewriting(at_home(first, effort="low"))) as sdk:
        output = sdk.responses.create(model="gpt-4o", input=HELLO, tools=tools).output
    calls = [item for item in output if item.type == "function_call"]
    results = [{"type": "function_call_output", "call_id": call.call_id, "output": "mild"} for call in calls]
    with client(openai, Rewriting(at_home(second))) as sdk:
        assert sdk.responses.create(model="gpt-4o", input=[*HELLO, *output, *results]).output_text == "mild; mild"


@pytest.mark.parametrize("model", ONE_EACH)
def test_structured_output_is_parsed_by_each_sdk(standins, model):
    with client(openai, Rewriting(at_home(model))) as sdk:
        by_chat = sdk.chat.completions.parse(model="gpt-4o", messages=HELLO, response_format=Weather)
        by_responses = sdk.responses.parse(model="gpt-4o", input="Hello", text_format=Weather)
    with client(anthropic, Rewriting(at_home(model))) as sdk:
        by_messages = sdk.messages.parse(model="claude-opus-4-7", messages=HELLO, max_tokens=99, output_format=Weather)
    parsed = [by_chat.choices[0].message.parsed, by_responses.output_parsed, by_messages.parsed_output]
    assert parsed == [Weather(**STRUCTURED)] * 3
    assert by_responses.text.format.name == "Weather"  # by which LangChain knows to parse the reply
    assert all(b"degrees" in seen.raw for seen in getattr(standins, MODELS[model]).requests)


@pytest.mark.parametrize("model", ONE_EACH)
def test_usage_reaches_the_agent_as_its_own_format_counts_it(standins, model):
    with client(openai, Rewriting(at_home(model))) as sdk:
        asked = {"model": "gpt-4o", "messages": HELLO, "stream": True}
        *_, last = sdk.chat.completions.create(**asked, stream_options={"include_usage": True})
        unasked = [chunk.choices[0].delta.content for chunk in sdk.chat.completions.create(**asked)]
        used = sdk.responses.create(model="gpt-4o", input="Hello").usage
    with (
        client(anthropic, Rewriting(at_home(model))) as sdk,
        sdk.messages.stream(model="claude-opus-4-7", messages=HELLO, max_tokens=99) as stream,
    ):
        counted = stream.get_final_message().usage
    usage = last.usage
    assert (usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens, usage.completion_tokens) == (1000, 400, 100)
    assert (used.input_tokens, used.input_tokens_details.cached_tokens, used.output_tokens) == (1000, 400, 100)
    assert (counted.input_tokens, counted.cache_read_input_tokens, counted.output_tokens) == (600, 400, 100)
    assert "".join(filter(None, unasked)) == ANSWER


@both_ways
@pytest.mark.parametrize("agent", AGENTS)
def test_a_refusal_raises_the_sdks_own_error_with_the_providers_words(standins, agent, streamed):
    error = {"error": {"code": 429, "message": "Slow down.", "status": "RESOURCE_EXHAUSTED"}}
    standins.gemini.script.append((429, "application/json", dump([error] if streamed else error)))
    with pytest.raises((openai.RateLimitError, anthropic.RateLimitError), match="Slow down"):
        AGENTS[agent]("How is it?", streamed, Rewriting(at_home("gemini-2.5-flash")))


@pytest.mark.parametrize(
    ("ending", "message"), [(dump({"error": {"message": "Overloaded"}}), "Overloaded"), (b"", "early")]
)
@pytest.mark.parametrize("agent", AGENTS)
def test_a_stream_that_fails_or_stops_midway_raises(standins, agent, ending, message):
    begun = sse({"candidates": [{"content": {"parts": [{"text": "It is"}]}}]})
    standins.gemini.script.append((200, SSE, begun + ending))
    with pytest.raises((openai.APIError, anthropic.APIError), match=message):
        AGENTS[agent]("How is it?", True, Rewriting(at_home("gemini-2.5-flash")))


@pytest.mark.parametrize("agent", ["responses", "messages"])
def test_a_base_url_means_chat_completions_there(standins, agent, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{standins.gemini.url}/v1")
    monkeypatch.setenv("THEIR_KEY", KEYS["openai"])
    choice = Choice("gpt-4.1-nano", base_url=f"{standins.openai.url}/v1", api_key_env="THEIR_KEY")
    assert AGENTS[agent]("How is it?", False, Rewriting(choice)) == REPORT
    assert {seen.path for seen in standins.openai.requests} == {"/v1/chat/completions"}


@pytest.mark.parametrize(
    ("model", "more", "message"),
    [
        ("gpt-5-mini", {"temperature": 0}, "temperature"),
        ("gpt-5-mini", {"max_tokens": 9}, "max_tokens"),
        ("gpt-4o", {"reasoning_effort": "low"}, "effort"),
        ("claude-haiku-4-5", {}, "does not exist"),
    ],
)
def test_the_stand_in_refuses_a_bare_swap(standins, model, more, message):
    with client(openai) as sdk, pytest.raises(openai.APIStatusError, match=message):
        sdk.chat.completions.create(model=model, messages=HELLO, **more)
