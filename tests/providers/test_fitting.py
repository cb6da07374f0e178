"""A Choice's settings in each format, and what is adapted for a model that would refuse the request."""

import pytest

from rolecast import providers
from rolecast.core.choice import Choice
from rolecast.providers import HttpRequest
from tests.providers.samples import BEDROCK, FORMATS, USER, request, sent

SIGNED = {"authorization": "AWS4-HMAC-SHA256 Credential=x"}
TOOLS = [{"name": "weather", "input_schema": {"type": "object"}}]


@pytest.mark.parametrize("kind", FORMATS)
def test_every_format_is_read_and_takes_a_model_and_a_system_prompt(kind):
    asked = providers.read(request(kind))
    assert (asked.model, asked.system, asked.prompt) == ("old", "Be kind.", "Hello")
    done = providers.rewrite(asked, Choice("new:1", system='{system} Say {"a": 1}.'))
    again = providers.read(done.request)
    assert (again.model, again.system, again.prompt) == ("new:1", 'Be kind. Say {"a": 1}.', "Hello")
    assert (done.changes, done.moved, done.translates) == ((), False, False)
    assert done.request.headers == {"authorization": "Bearer agents-own"}
    assert b"old" not in done.request.body


@pytest.mark.parametrize("kind", FORMATS)
def test_todays_model_leaves_the_request_untouched_even_if_signed(kind):
    own = request(kind, headers=SIGNED)
    for candidate in ("old", Choice("old", name="today")):
        assert providers.rewrite(providers.read(own), candidate).request is own


@pytest.mark.parametrize(
    ("kind", "spelling"),
    [
        ("chat", {"temperature": 0.5, "max_tokens": 20_000, "reasoning_effort": "low"}),
        ("responses", {"temperature": 0.5, "max_output_tokens": 20_000, "reasoning": {"effort": "low"}}),
        (
            "messages",
            {"temperature": 0.5, "max_tokens": 20_000, "thinking": {"type": "enabled", "budget_tokens": 2048}},
        ),
        (
            "gemini",
            {
                "generationConfig": {
                    "temperature": 0.5,
                    "maxOutputTokens": 20_000,
                    "thinkingConfig": {"thinkingLevel": "low"},
                }
            },
        ),
        (
            "interactions",
            {"generation_config": {"temperature": 0.5, "max_output_tokens": 20_000, "thinking_level": "low"}},
        ),
        ("ollama", {"options": {"temperature": 0.5, "num_predict": 20_000}, "think": "low"}),
    ],
)
def test_settings_are_spelled_as_each_provider_does(kind, spelling):
    body = sent(kind, Choice("old", effort="low", temperature=0.5, max_tokens=20_000)).body
    assert body == FORMATS[kind][1] | spelling


def test_params_merge_into_the_body_and_none_removes():
    choice = Choice("old", params={"options": {"top_k": 5, "seed": None}, "keep_alive": None})
    body = sent("ollama", choice, options={"seed": 1, "num_ctx": 9}, keep_alive="5m").body
    assert body == FORMATS["ollama"][1] | {"options": {"num_ctx": 9, "top_k": 5}}


def budget(tokens):
    return {"type": "enabled", "budget_tokens": tokens}


def thinking(**config):
    return {"generationConfig": {"thinkingConfig": config}}


@pytest.mark.parametrize(
    ("kind", "candidate", "asked", "fitted", "reported"),
    [
        ("chat", "gpt-5-mini", {"temperature": 0, "top_p": 0.5, "stop": "x"}, {}, "dropped top_p"),
        ("chat", "gpt-5-mini", {"max_tokens": 50}, {"max_completion_tokens": 50}, "max_completion_tokens"),
        ("chat", Choice("gpt-5-mini", temperature=0), {}, {}, "dropped temperature"),
        ("chat", Choice("gpt-5-mini", effort="none"), {}, {"reasoning_effort": "minimal"}, "none as minimal"),
        ("chat", Choice("gpt-5.1", effort="low"), {"temperature": 0}, {"reasoning_effort": "low"}, "temperature"),
        ("chat", "gpt-5.1", {"temperature": 0}, {"temperature": 0, "reasoning_effort": "none"}, ""),
        ("chat", "gpt-5.2", {"reasoning_effort": "minimal"}, {"reasoning_effort": "low"}, "minimal as low"),
        ("chat", "gpt-4.1-nano", {"reasoning_effort": "high", "verbosity": "low"}, {}, "dropped the effort"),
        ("chat", "gpt-4o", {"max_tokens": 99_000}, {"max_tokens": 16_384}, "lowered max_tokens"),
        ("azure", "o4-mini", {"temperature": 0, "parallel_tool_calls": False}, {}, "parallel_tool_calls"),
        ("chat", "gpt-oss-20b", {"temperature": 0, "max_tokens": 5}, {"temperature": 0, "max_tokens": 5}, ""),
        (
            "responses",
            "gpt-4.1",
            {"reasoning": {"effort": "low", "summary": "auto"}, "include": ["reasoning.encrypted_content"]},
            {"include": []},
            "dropped reasoning",
        ),
        ("responses", "gpt-5-mini", {"reasoning": {"context": "all_turns", "mode": "pro"}}, {}, "reasoning.context"),
        ("responses", "gpt-5.6", {"reasoning": {"mode": "pro"}}, {"reasoning": {"mode": "pro"}}, ""),
        ("chat", "gpt-4.1", {"prompt_cache_options": {"ttl": "30m"}}, {}, "prompt_cache_options"),
        ("responses", Choice("gpt-4.1", max_tokens=5), {}, {"max_output_tokens": 16}, "raised"),
        ("messages", "claude-haiku-4-5", {"temperature": 0, "top_p": 0.5}, {"temperature": 0}, "dropped top_p"),
        ("messages", Choice("claude-haiku-4-5", temperature=2), {}, {"temperature": 1}, "lowered temperature"),
        ("messages", "claude-opus-4-7", {"temperature": 0, "top_k": 3}, {}, "dropped top_k"),
        (
            "messages",
            Choice("claude-haiku-4-5-20251001", effort="low"),
            {"temperature": 0},
            {"thinking": budget(2048), "max_tokens": 2348},
            "raised max_tokens",
        ),
        (
            "messages",
            Choice("claude-haiku-4-5", effort="high", max_tokens=4000),
            {},
            {"thinking": budget(2000), "max_tokens": 4000},
            "lowered the thinking budget",
        ),
        (
            "messages",
            "claude-sonnet-5",
            {"thinking": budget(2000)},
            {"thinking": {"type": "adaptive"}, "output_config": {"effort": "low"}},
            "thinking of the type enabled",
        ),
        (
            "messages",
            "claude-haiku-4-5",
            {"thinking": {"type": "adaptive"}, "output_config": {"effort": "medium"}},
            {"thinking": budget(8192), "max_tokens": 8492},
            "thinking of the type adaptive",
        ),
        (
            "messages",
            "claude-haiku-4-5",
            {"thinking": budget(100_000), "max_tokens": 128_000},
            {"thinking": budget(32_000), "max_tokens": 64_000},
            "lowered the thinking budget",
        ),
        (
            "messages",
            Choice("claude-haiku-4-5", effort="low"),
            {"tools": TOOLS, "tool_choice": {"type": "any"}},
            {"tools": TOOLS, "tool_choice": {"type": "any"}},
            "dropped thinking",
        ),
        (
            "messages",
            "claude-sonnet-5-5",
            {"tool_choice": {"type": "tool", "name": "weather"}},
            {"tool_choice": {"type": "auto"}, "system": "Be kind.\n\nReply by calling the tool weather."},
            "tool_choice as auto",
        ),
        ("gemini", Choice("gemini-2.5-flash", effort="none"), {}, thinking(thinkingBudget=0), ""),
        ("gemini", "gemini-2.5-pro", thinking(thinking_budget=0), thinking(thinkingBudget=1024), "none as minimal"),
        (
            "gemini",
            "gemini-3.1-pro-preview",
            thinking(thinking_budget=9000),
            thinking(thinkingLevel="medium"),
            "effort",
        ),
        ("gemini", "gemini-2.5-flash", thinking(thinking_level="LOW"), thinking(thinkingBudget=2048), "thinkingBudget"),
        ("vertex", "gemini-2.5-flash", {"generation_config": {"seed": 1, "presence_penalty": 1}}, {}, "seed"),
    ],
)
def test_what_the_new_model_refuses_is_adapted_and_reported(kind, candidate, asked, fitted, reported):
    result = sent(kind, candidate, **asked)
    assert result.body | {"model": None} == FORMATS[kind][1] | fitted | {"model": None}
    assert reported in result.changes if reported else result.changes == ""


def test_a_prefill_becomes_a_request_to_continue_where_it_is_refused():
    prefilled = [USER, {"role": "assistant", "content": "{"}]
    assert sent("messages", "claude-haiku-4-5", messages=prefilled).body["messages"] == prefilled
    result = sent("messages", "claude-sonnet-4-6", messages=prefilled)
    assert [message["role"] for message in result.body["messages"]] == ["user", "assistant", "user"]
    assert "prefill" in result.changes


def test_an_openai_agents_conversation_may_end_with_the_assistant():
    history = [USER, {"role": "assistant", "content": "Hi."}]
    written = sent("chat", "claude-haiku-5-5", messages=history).body["messages"]
    assert [message["role"] for message in written] == ["user", "assistant", "user"]


@pytest.mark.parametrize(
    ("chosen", "asked"),
    [({"type": "tool", "name": "weather"}, "the tool weather"), ({"type": "any"}, "one of the tools")],
)
def test_a_call_that_cannot_be_forced_is_asked_for_in_words(chosen, asked):
    body = sent("messages", "claude-sonnet-5-5", tools=TOOLS, tool_choice=chosen).body
    assert (body["tool_choice"], body["system"]) == ({"type": "auto"}, f"Be kind.\n\nReply by calling {asked}.")


LOW = {"generationConfig": {"thinkingConfig": {"thinkingLevel": "low"}}}


@pytest.mark.parametrize(
    ("model", "params", "spelt"),
    [
        ("claude-haiku-5-5", {"thinking": {"type": "disabled"}}, None),
        ("claude-haiku-5-5", {"output_config": {"effort": "low"}}, None),
        ("gemini-3.5-flash", LOW, None),
        ("gemini-3.5-flash", {"generation_config": {"thinking_config": {"thinking_level": "low"}}}, LOW),
        ("gpt-6-luna", {"reasoning": {"effort": "low"}}, None),
        ("gpt-6-luna", {"reasoning_effort": "none"}, None),
        (
            "gpt-6-luna",
            {"reasoning_effort": "low", "verbosity": "low"},
            {"reasoning": {"effort": "low"}, "text": {"verbosity": "low"}, "reasoning_effort": None, "verbosity": None},
        ),
    ],
)
def test_a_candidates_params_win_over_the_agents_effort_in_another_format(model, params, spelt):
    tools = [{"type": "function", "function": {"name": "weather"}}]
    body = sent("chat", Choice(model, params=params), reasoning_effort="high", tools=tools).body
    assert {name: body.get(name) for name in spelt or params} == (spelt or params)


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "object", "properties": {"value": {"title": "Anything"}}},
        {"allOf": [{"type": "object", "properties": {name: {"type": "string"}}} for name in "ab"]},
    ],
    ids=["a value of any type", "an object in two parts"],
)
def test_a_schema_that_claude_cannot_be_bound_to_is_given_in_words(schema):
    wanted = {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}
    body = sent("chat", "claude-haiku-5-5", response_format=wanted).body
    assert "output_config" not in body
    assert "JSON that fits this schema" in str(body["system"])


def test_an_image_goes_to_claude_under_the_type_that_its_bytes_show():
    picture = {"type": "image_url", "image_url": {"url": "data:image/jpeg;base64,iVBORw0KGgo="}}
    [message] = sent("chat", "claude-haiku-5-5", messages=[{"role": "user", "content": [picture]}]).body["messages"]
    assert message["content"][0]["source"]["media_type"] == "image/png"


def test_a_new_system_prompt_keeps_the_ends_of_what_is_cached():
    cached = {"cache_control": {"type": "ephemeral"}}
    system = [{"type": "text", "text": "Rules."} | cached, {"type": "text", "text": "Today."}]
    quoting = sent("messages", Choice("old", system="A {system} Z"), system=system).body["system"]
    assert quoting == [{"type": "text", "text": "A Rules."} | cached, {"type": "text", "text": "Today. Z"}]
    replacing = sent("messages", Choice("old", system="New."), system=system).body["system"]
    assert replacing == [{"type": "text", "text": "New."} | cached]


def test_a_system_prompt_is_added_where_there_was_none_and_later_reminders_stay():
    choice = Choice("old", system="New.{system}")
    assert sent("chat", choice, messages=[USER]).body["messages"] == [{"role": "system", "content": "New."}, USER]
    reminder = {"role": "system", "content": "Hurry."}
    messages = sent("chat", choice, messages=[{"role": "developer", "content": "Old."}, USER, reminder]).body[
        "messages"
    ]
    assert messages == [{"role": "developer", "content": "New.Old."}, USER, reminder]


def test_a_model_that_only_the_responses_api_serves_is_asked_there():
    result = sent("chat", "gpt-5-codex")
    assert (result.url, result.done.translates, result.done.moved) == (
        "https://api.openai.com/v1/responses",
        True,
        False,
    )


@pytest.mark.parametrize(
    ("kind", "candidate", "more", "message"),
    [
        ("converse", "new", {"headers": SIGNED}, "signed with AWS credentials"),
        ("chat", Choice("old", temperature=0), {"headers": SIGNED}, "signed with AWS credentials"),
        ("converse", Choice("new", effort="low"), {}, "no place for an effort"),
        ("converse", Choice("new", temperature=0), {"url": f"{BEDROCK}/old/invoke"}, "only params"),
        ("messages", Choice("claude-haiku-4-5", effort="low", max_tokens=500), {}, "no room to think"),
        ("responses", Choice("new", system="x"), {"prompt": {"id": "pmpt_1"}}, "stored prompt"),
    ],
)
def test_what_cannot_be_edited_is_refused_with_its_cause(kind, candidate, more, message):
    with pytest.raises(providers.Unsendable, match=message):
        sent(kind, candidate, **more)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/embeddings", b'{"model": "m", "input": "x"}'),
        ("/v1/messages/count_tokens", b'{"model": "m", "messages": []}'),
        ("/v1beta/models/m:embedContent", b'{"content": {}}'),
        ("/v1/messages", b'{"to": "ann", "text": "hello"}'),
        ("/survey/responses", b'{"input": "yes"}'),
        ("/v1/chat/completions", b"not JSON"),
    ],
)
def test_other_requests_are_not_read(path, body):
    assert providers.read(HttpRequest("POST", f"http://127.0.0.1{path}", {}, body)) is None
