"""What a trial's settings change about its calls, through a real meter, store and provider."""

import contextvars
import json

import httpx
import pytest

from rolecast.calls import drivers
from rolecast.calls.trial import Origin, Trial, current
from rolecast.compat.session import Session
from rolecast.providers import HttpRequest, recognise
from rolecast.store.location import locate
from tests.calls.scripted import Scripted, respond


@pytest.fixture
def meter(tmp_path):
    session = Session(locate(tmp_path / "runs.db"), caching=True)
    yield session
    session.close()


def within(trial, function, *arguments):
    context = contextvars.copy_context()
    context.run(current.set, trial)
    try:
        return context.run(function, *arguments)
    finally:
        trial.close()


def test_each_repeat_is_a_sample_of_its_own_and_is_paid_for_once(meter, chat):
    for repeat in (0, 1, -1, 1, 0, -1):
        within(Trial(meter, repeat=repeat), chat.ask, "a", "same")
    assert len(chat.requests) == 3


def test_an_offline_trial_gets_cached_replies_and_notes_what_it_missed(meter, chat):
    def agent(*prompts):
        for prompt in prompts:
            try:
                yield chat.ask("a", prompt)
            except httpx.HTTPStatusError:
                yield None

    within(first := Trial(meter), list, agent("old"))
    assert within(again := Trial(meter, offline=True), list, agent("new", "old", "newer")) == [None, "a:old", None]
    assert chat.requests == [("a", "old")]
    assert [call.digest for call in again.calls] == [first.calls[0].digest]
    assert len({call.digest for call in again.missed} - {first.calls[0].digest}) == 2
    assert again.skip[0] == "stopped"


@pytest.mark.parametrize("traces", [False, True])
def test_a_call_has_the_origin_of_its_own_evaluation_even_from_the_cache(meter, traces):
    meter.traces = traces
    body = json.dumps({"model": "a", "messages": [], "max_tokens": 7}).encode()
    request = HttpRequest("POST", "http://127.0.0.1/v1/chat/completions", {}, body)
    reply = b'{"choices": [{"message": {"content": "hi"}, "finish_reason": "stop"}]}'

    def send(_):
        return drivers.Stream(200, [], iter([reply]), lambda: None)

    for role, cached in (("plan", False), ("write", True)):
        trial = Trial(meter)
        drivers.call(trial, request, recognise(request), send, lambda error: None, Origin(role, f"{role}.py:3", ("x",)))
        (call,) = trial.calls
        assert (call.role, call.site, call.changes, call.cached) == (role, f"{role}.py:3", ("x",), cached)
        assert call.output_limit == 7
        assert (call.request, call.reply) == ((body, reply) if traces else (b"", b""))


def test_an_observer_hears_once_of_each_call_and_of_how_it_ended(meter):
    heard = []

    def observer(endpoint, host, origin):
        return lambda call, reply_model, error: heard.append((endpoint.model, call and call.cached, reply_model, error))

    def script(model, prompt, n):
        return respond(400) if model == "bad" else None if n else respond(429, retry_after_ms="1")

    with Scripted(script) as server:
        for _ in range(2):
            within(Trial(meter, observer=observer), server.ask, "a", "x")
        with pytest.raises(httpx.HTTPStatusError):
            within(Trial(meter, observer=observer), server.ask, "bad", "x")
    refusal = f"bad at {server.url.removeprefix('http://')}: HTTP 400: no"
    assert heard == [("a", False, "a", None), ("a", True, "a", None), ("bad", None, None, refusal)]
