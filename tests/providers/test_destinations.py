"""Where a candidate's request goes, and which credentials go with it."""

import pytest

from rolecast import providers
from rolecast.core.choice import Choice
from tests.providers.samples import ENVIRON, FORMATS, GEMINI, sent

PROXY = "https://proxy.example/v1/chat/completions"
LOCAL = "http://127.0.0.1:8080/v1"
PRIVATE = dict.fromkeys(("x-api-key", "api-key", "cookie", "openai-organization", "x-tenant"), "agents-own")


@pytest.mark.parametrize(
    ("kind", "called", "name", "url"),
    [
        ("chat", None, "gpt-4.1", FORMATS["chat"][0]),
        ("chat", None, "unheard-of", FORMATS["chat"][0]),
        ("chat", None, "claude-haiku-4-5", FORMATS["messages"][0]),
        ("messages", None, "o4-mini", FORMATS["chat"][0]),
        ("responses", None, "gemini/gemini-2.5-flash", f"{GEMINI}/models/gemini-2.5-flash:generateContent"),
        ("chat", PROXY, "claude-haiku-4-5", PROXY),
        ("chat", "https://api.openai.com.example/chat/completions", "claude-haiku-4-5", None),
    ],
)
def test_a_name_stays_at_the_agents_host_unless_that_is_another_makers(kind, called, name, url):
    assert sent(kind, name, url=called).url == (url or called)


@pytest.mark.parametrize(
    ("choice", "credentials"),
    [
        (Choice("m", provider="anthropic"), {"x-api-key": "for-anthropic", "anthropic-version": "2023-06-01"}),
        (Choice("m", provider="gemini"), {"x-goog-api-key": "for-gemini"}),
        (Choice("m", provider="openai"), {"authorization": "Bearer for-openai"}),
        (Choice("m", provider="openai", base_url=LOCAL), {}),
        (Choice("m", base_url=LOCAL, api_key_env="GEMINI_API_KEY"), {"authorization": "Bearer for-gemini"}),
        # The agent's own host, but another provider's API on it.
        (
            Choice("gemini-2.5-pro", provider="gemini", base_url="https://proxy.example"),
            {"x-goog-api-key": "for-gemini"},
        ),
        # Others' servers, which only speak the provider's format.
        (Choice("kimi-k2", provider="anthropic", base_url=LOCAL), {"anthropic-version": "2023-06-01"}),
        (Choice("google/gemini-2.5-pro", provider="gemini", base_url=LOCAL), {}),
    ],
)
def test_a_moved_request_has_its_providers_key_and_nothing_of_the_agents(choice, credentials):
    result = sent("chat", choice, url=f"{PROXY}?api-key=agents-own", headers=PRIVATE)
    assert result.done.moved
    assert result.headers == {"content-type": "application/json"} | credentials
    assert "agents-own" not in repr(result.done.request)


def test_openai_bills_the_project_that_its_sdk_would_name_and_no_one_else_hears_of_it():
    environ = ENVIRON | {"OPENAI_PROJECT_ID": "proj_1"}
    assert sent("messages", "gpt-4o", environ=environ).headers["openai-project"] == "proj_1"
    for other in ("gemini-2.5-pro", Choice("m", base_url=LOCAL, api_key_env="GEMINI_API_KEY")):
        assert "openai-project" not in sent("messages", other, environ=environ).headers


def test_the_provider_that_the_agent_calls_needs_no_second_key():
    result = sent("chat", Choice("gpt-4.1", provider="openai"), environ={})
    assert (result.done.moved, result.headers["authorization"]) == (False, "Bearer agents-own")


@pytest.mark.parametrize("kind", ["chat", "gemini"])
def test_api_key_env_replaces_the_agents_key_at_its_own_host(kind):
    result = sent(kind, Choice("old", api_key_env="OTHER"), environ={"OTHER": " other\n"})
    assert result.headers == {"authorization": "Bearer other"}
    assert result.url == FORMATS[kind][0].replace("agents-own", "other")


@pytest.mark.parametrize("address", ["http://127.0.0.1:9", "http://127.0.0.1:9/v1/"])
def test_an_address_may_be_written_with_or_without_its_version(address):
    result = sent("chat", "claude-haiku-4-5", environ=ENVIRON | {"ANTHROPIC_BASE_URL": address})
    assert result.url == "http://127.0.0.1:9/v1/messages"


def test_another_server_gets_the_spellings_that_all_know():
    messages = [{"role": "developer", "content": "Be kind."}]
    body = sent("chat", Choice("qwen3", base_url=LOCAL), messages=messages, max_completion_tokens=9).body
    assert body == {"model": "qwen3", "messages": [{"role": "system", "content": "Be kind."}], "max_tokens": 9}


@pytest.mark.parametrize(
    ("choice", "environ", "message"),
    [
        (Choice("m", provider="anthropic"), {"OPENAI_API_KEY": "x"}, "Set ANTHROPIC_API_KEY"),
        (Choice("m", provider="gemini"), {"GEMINI_API_KEY": " "}, "Set GOOGLE_API_KEY or GEMINI_API_KEY"),
        (Choice("m", base_url=LOCAL, api_key_env="MINE"), ENVIRON, "Set MINE"),
        (Choice("m", provider="gemini"), {"GEMINI_API_KEY": "hunter2 #old"}, "GEMINI_API_KEY holds a space"),
        (Choice("m", provider="anthropic"), ENVIRON | {"ANTHROPIC_BASE_URL": "localhost"}, "must begin with http"),
        (Choice("claude-haiku-4-5", provider="anthropic", effort="low", max_tokens=9), ENVIRON, "no room to think"),
    ],
)
def test_a_candidate_that_cannot_be_reached_is_refused_by_the_check_and_by_the_call(choice, environ, message):
    for attempt in (lambda: providers.check(choice, environ, "gpt-4o"), lambda: sent("chat", choice, environ=environ)):
        with pytest.raises(providers.Unsendable, match=message) as caught:
            attempt()
        assert "hunter2" not in str(caught.value)


def test_the_check_asks_no_key_of_the_maker_that_the_agent_already_calls():
    choice = Choice("gpt-4.1", provider="openai")
    providers.check(choice, {}, today="gpt-4o")
    with pytest.raises(providers.Unsendable, match="OPENAI_API_KEY"):
        providers.check(choice, {}, today="claude-haiku-4-5")
