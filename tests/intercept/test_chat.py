import pytest
from aiohttp import web

from rolecast.core.errors import ConfigError, RolecastError
from rolecast.intercept.chat import check_ready, complete
from tests.loopback import Server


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
