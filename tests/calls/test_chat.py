import json
import os
import re

import pytest
from aiohttp import web

from rolecast.calls.chat import check_ready, complete
from rolecast.core.choice import Choice
from rolecast.core.errors import ConfigError, RolecastError
from tests.loopback import Server
from tests.standins import MODELS, STRUCTURED, Standins
from tests.wire_server import ANSWER

SCHEMA = {
    "type": "object",
    "properties": {"degrees": {"type": "integer"}},
    "required": ["degrees"],
    "additionalProperties": False,
}


class Refusing(Server):
    async def handle(self, request):
        return web.json_response({"error": f"bad key {request.headers['Authorization']}"}, status=401)


async def test_the_reply_comes_from_the_configured_endpoint(chat, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{chat.url}/v1/")
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    assert await complete("a", "hello") == "a:hello"


async def test_a_refusal_is_quoted_without_the_key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-for-this-test")
    with Refusing() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        with pytest.raises(RolecastError, match=r"HTTP 401.*bad key Bearer \[redacted\]"):
            await complete("a", "hello")


async def test_a_reply_with_no_text_raises(chat, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", chat.url)
    chat.reply = lambda model, prompt: None
    with pytest.raises(RolecastError, match="gave no reply"):
        await complete("a", "hello")


@pytest.mark.parametrize(("url", "message"), [("", "Set OPENAI_API_KEY"), ("127.0.0.1:8080", "must begin with http")])
def test_a_missing_endpoint_is_refused_before_any_call(monkeypatch, url, message):
    monkeypatch.setenv("OPENAI_BASE_URL", url)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with pytest.raises(ConfigError, match=message):
        check_ready()


@pytest.fixture
def standins(monkeypatch):
    with Standins() as running:
        for name, value in running.environ.items():
            monkeypatch.setenv(name, value)
        yield running


@pytest.mark.parametrize("model", ["gpt-5-mini", "claude-haiku-4-5", "gemini-3-flash-preview"])
async def test_a_structured_reply_comes_from_any_provider(standins, model):
    judge = Choice(model, provider=MODELS[model], effort="low", temperature=0)
    assert json.loads(await complete(judge, "hello", system="Be fair.", schema=SCHEMA)) == STRUCTURED
    (seen,) = getattr(standins, MODELS[model]).requests
    assert all(words in seen.raw for words in (b"Be fair.", b"hello", b"degrees"))


async def test_a_name_goes_to_its_maker_unless_an_endpoint_is_set(standins, monkeypatch):
    with pytest.raises(RolecastError, match=r"HTTP 404.*does not exist"):
        await complete("claude-haiku-4-5", "hello")
    monkeypatch.delenv("OPENAI_BASE_URL")
    monkeypatch.delenv("OPENAI_API_KEY")
    assert await complete("claude-haiku-4-5", "hello") == ANSWER


async def test_a_server_that_refuses_a_schema_is_asked_in_words(standins):
    standins.openai.script.append((400, "application/json", b'{"error": "response_format is not supported"}'))
    assert await complete("gpt-4o", "hello", system="Be fair.", schema=SCHEMA) == ANSWER
    retried = standins.openai.requests[1].body
    assert "response_format" not in retried
    assert re.fullmatch(r"Be fair\..*degrees.*", retried["messages"][0]["content"], re.DOTALL)


def test_a_judge_with_no_key_is_refused_before_any_call(standins, monkeypatch):
    monkeypatch.delenv("GOOGLE_API_KEY")
    monkeypatch.delenv("GEMINI_API_KEY", raising=False)
    with pytest.raises(ConfigError, match="GEMINI_API_KEY"):
        check_ready(Choice("gemini-2.5-flash", provider="gemini"))


async def test_openais_organization_and_project_go_with_its_key_alone(standins, monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "org-1")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "proj-1")
    monkeypatch.setenv("OTHER_KEY", os.environ["OPENAI_API_KEY"])
    for model in (
        "gpt-4o",
        Choice("gpt-4o", api_key_env="OTHER_KEY"),
        Choice("claude-haiku-4-5", provider="anthropic"),
    ):
        await complete(model, "hello")
    seen = [{name.lower(): value for name, value in each.headers.items()} for each in standins.openai.requests]
    assert (seen[0]["openai-organization"], seen[0]["openai-project"]) == ("org-1", "proj-1")
    assert not any("openai" in name.lower() for name in (*seen[1], *standins.anthropic.requests[0].headers))


@pytest.mark.parametrize(
    "first",
    [
        (200, "application/json", b'{"choices": [{"message": {"content": "Hm"}, "finish_reason": "length"}]}'),
        (400, "application/json", b'{"error": "max_tokens is larger than this model allows"}'),
    ],
)
async def test_a_limit_that_is_too_small_or_refused_is_lifted(standins, first):
    standins.openai.script.append(first)
    assert await complete("gpt-4o", "hello", max_tokens=64) == ANSWER
    assert [each.body.get("max_tokens") for each in standins.openai.requests] == [64, None]


@pytest.mark.parametrize("model", ["gpt-5-mini", "claude-haiku-4-5", "gemini-3-flash-preview"])
async def test_a_picture_and_a_limit_reach_any_provider(standins, model):
    picture = "data:image/png;base64,iVBORw0KGgoAAAAN"
    assert await complete(Choice(model, provider=MODELS[model]), "hello", pictures=[picture], max_tokens=2048) == ANSWER
    (seen,) = getattr(standins, MODELS[model]).requests
    assert b"iVBORw0KGgoAAAAN" in seen.raw and b"2048" in seen.raw
