"""LLMTracker, by hand and under a selector, against a loopback server."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from aiohttp import web

from rolecast import ModelSelector, StoreError
from rolecast.proxy import LLMTracker
from tests.loopback import PRICES, ChatServer


@pytest.fixture
def tracker():
    tracker = LLMTracker(cache_dir=None)
    yield tracker
    tracker.stop()


def ids(tracker):
    return [(record.data_id, record.combo_id, record.agent_id, record.cached) for record in tracker.get_records()]


def search(chat, tracker):
    def agent(models, text):
        with tracker.track_agent("planning"):
            plan = chat.ask("a", text)
        return chat.ask(models["solver"], plan)

    def judge(expected, actual):
        return bool(chat.ask("j", actual))

    options = {"tracker": tracker, "model_prices": PRICES, "version": "1"}
    return ModelSelector(agent, {"solver": ["b", "c"]}, judge, [("q", "")], "brute_force", **options).select_best()


def test_records_calls_under_their_ids_and_answers_repeats_from_the_cache(chat, tracker):
    chat.ask("a", "before")
    tracker.start()
    tracker.start()
    chat.ask("b", "outside")
    with tracker.track(data_id="d", combo_id="c"):
        chat.ask("a", "q")
        with tracker.track_agent("z"):
            assert chat.ask("a", "q") == "a:q"
        chat.ask("a", "q")
    tracker.stop()
    chat.ask("a", "after")
    assert ids(tracker) == [
        (None, None, None, False),
        ("d", "c", None, False),
        ("d", "c", "z", True),
        ("d", "c", None, True),
    ]
    assert len(chat.requests) == 4
    assert tracker.get_usage(combo_id="c") == {"a": (3000, 300)}
    (hit,) = tracker.get_records(agent_id="z")
    assert hit.request_url == f"{chat.url}/v1/chat/completions"
    assert hit.request_body["messages"][0]["content"] == "q"
    assert hit.response_body["choices"][0]["message"]["content"] == "a:q"
    assert tracker.get_cached_latency() == 2 * hit.latency_seconds > 0
    tracker.clear()
    assert tracker.get_records() == []


async def test_tasks_and_threads_keep_their_own_ids(chat, tracker):
    async def one(name):
        with tracker.track(name, "c"):
            await chat.aask("a", name)
            with ThreadPoolExecutor(1) as pool:
                pool.submit(chat.ask, "b", name).result()

    tracker.start()
    await asyncio.gather(one("x"), one("y"))
    assert sorted((r.data_id, r.request_body["messages"][0]["content"]) for r in tracker.get_records()) == [
        *[("x", "x")] * 2,
        *[("y", "y")] * 2,
    ]


def test_the_cache_outlives_the_tracker_until_it_is_cleared(chat, tmp_path):
    threads = set(threading.enumerate())
    for clear, requests in [(False, 1), (False, 1), (True, 2)]:
        tracker = LLMTracker(cache_dir=tmp_path / "new" / "folder")
        tracker.start()
        if clear:
            tracker.clear_cache()
        chat.ask("a", "q")
        tracker.flush_cache()
        tracker.stop()
        assert len(chat.requests) == requests
    for thread in set(threading.enumerate()) - threads:
        thread.join(10)
        assert not thread.is_alive()


def test_a_refused_call_does_not_bar_the_next(tracker):
    class Picky(ChatServer):
        async def handle(self, request):
            if (await request.json())["model"] == "a":
                return web.json_response({"error": {"message": "bad key"}}, status=401)
            return await super().handle(request)

    tracker.start()
    with Picky() as server, tracker.track("d", "c"):
        with pytest.raises(httpx.HTTPStatusError, match="401"):
            server.ask("a", "q")
        assert server.ask("b", "q") == "b:q"


def test_lists_a_searchs_calls_and_keeps_the_judges_apart(chat, tracker):
    results = search(chat, tracker)
    assert tracker.get_usage(combo_id="solver=b") == {"a": (1000, 100), "b": (1000, 100)}
    assert tracker.get_usage(data_id="solver=c::dp_1", agent_id="planning") == {"a": (1000, 100)}
    assert tracker.get_usage()["j"] == (2000, 200)
    assert sum(not record.cached for record in tracker.get_records()) == len(chat.requests) == 5
    assert "j" not in results.get_best().input_tokens


def test_a_tracker_in_memory_serves_later_searches_until_it_is_cleared(chat, tracker):
    search(chat, tracker)
    earlier = search(chat, tracker)
    assert (len(chat.requests), len(tracker.get_records())) == (5, 6)
    tracker.clear_cache()
    search(chat, tracker)
    assert len(chat.requests) == 10
    assert earlier.get_best().total_input_tokens == 2000


def test_with_the_cache_off_every_call_is_sent(chat, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        search(chat, LLMTracker(cache=False))
    assert len(chat.requests) == 12
    assert not list(tmp_path.iterdir())


def test_a_folder_that_cannot_be_made_is_named_before_any_call(chat, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StoreError, match="cache_dir"):
        search(chat, LLMTracker(cache_dir=tmp_path / "file" / "cache"))
    assert not chat.requests
