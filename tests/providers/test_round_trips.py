"""Generated conversations keep their meaning from each format to each provider, and replies do on the way back."""

import json
import random
from urllib.parse import urlsplit

import pytest

from rolecast import Choice, providers
from tests import standins
from tests.providers import generated
from tests.providers.samples import FORMATS
from tests.wire_server import JSON, SSE, dump

SEEDS = 12
TRANSLATED = ("chat", "responses", "messages")
MODELS = ("gpt-4.1-nano", "gpt-5-codex", "claude-haiku-4-5", "claude-sonnet-5-5", "gemini-3-flash-preview")
# The models that take each format as it is.
UNTRANSLATED = {
    "chat": "gpt-4",
    "responses": "gpt",
    "messages": "claude",
    "contents": "gemini",
    "interactions": "gemini",
}
SERVERS = {"openai": standins.OpenAI, "anthropic": standins.Anthropic, "gemini": standins.Gemini}
ENVIRON = {f"{provider.upper()}_API_KEY": key for provider, key in standins.KEYS.items()}


def cases(name):
    for seed in range(SEEDS):
        rng = random.Random(f"{name} {seed}")
        made = generated.conversation(rng)
        yield rng, made, generated.WRITERS[name](made)


def live(name, body):
    url = FORMATS["gemini" if name == "contents" else name][0]
    return providers.read(providers.HttpRequest("POST", url, {"anthropic-version": "2023-06-01"}, dump(body)))


def served(model, request, answer, monkeypatch):
    """The stand-in's content type and body. It raises if the real provider would refuse the request."""
    monkeypatch.setattr(standins.Said, "of", lambda *_: answer)
    url = urlsplit(request.url)
    seen = standins.Seen(f"{url.path}?{url.query}".rstrip("?"), request.headers, request.body)
    reply = SERVERS[standins.MODELS[model]]().answer(seen)
    return (JSON, dump(reply)) if isinstance(reply, dict) else (SSE, b"".join(reply))


def assert_same_answer(reply, answer):
    assert (reply.text, reply.complete) == (answer.text, True)
    assert [(call.name, call.parsed()) for call in reply.calls] == [(answer.tool, one) for one in answer.arguments]
    assert reply.finish_reason == ("tool_calls" if answer.tool else "stop")
    assert (reply.usage.input_tokens, reply.usage.cache_read_tokens, reply.usage.output_tokens) == (1000, 400, 100)


@pytest.mark.parametrize("name", generated.WRITERS)
def test_each_format_is_recognised_and_read_from_its_body_alone(name):
    for _, made, body in cases(name):
        read, asked = providers.read_request(dump(body)), live(name, body)
        assert (generated.meaning(read), read.foreign) == (generated.meaning(made), [])
        assert (asked.system, asked.prompt) == (read.system, read.prompt) == (made.system, made.prompt)
        assert asked.offered == read.tools


@pytest.mark.parametrize(
    ("name", "model"),
    [
        (name, model)
        for name in generated.WRITERS
        for model in MODELS
        if not model.startswith(UNTRANSLATED.get(name, ()))
    ],
)
def test_an_agents_call_is_carried_over_and_back_or_refused_by_name(name, model, monkeypatch):
    choice = Choice(model, provider=standins.MODELS[model])
    for rng, made, body in cases(name):
        asked = live(name, body)
        if name not in TRANSLATED:
            with pytest.raises(providers.Unsendable, match=f"{asked.format.title} cannot be translated"):
                providers.rewrite(asked, choice, ENVIRON)
            continue
        done = providers.rewrite(asked, choice, ENVIRON)
        assert generated.meaning(done.outgoing.conversation) == generated.meaning(made)
        answer = generated.answer(rng, made)
        content_type, raw = served(model, done.request, answer, monkeypatch)
        translator, step = done.translator(200, content_type), rng.choice([5, 100, 10_000])
        shown = b"".join(translator.feed(raw[at : at + step]) for at in range(0, len(raw), step)) + translator.close()
        assert translator.content_type == (SSE if made.streamed else JSON)
        assert_same_answer(providers.read_reply(shown, name), answer)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("name", generated.WRITERS)
def test_a_logged_call_in_any_format_can_be_put_to_any_provider(name, model, monkeypatch):
    for rng, made, body in cases(name):
        done = providers.request_for(providers.read_request(json.dumps(body)), model, environ=ENVIRON)
        assert generated.meaning(done.outgoing.conversation) == generated.meaning(made)
        answer = generated.answer(rng, made)
        assert_same_answer(providers.read_reply(served(model, done.request, answer, monkeypatch)[1]), answer)
