import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

import rolecast
from tests.loopback import PRICES

EXPORT = """
plan: b
solve: c
rolecast:
  roles:
    plan: {model: a, caller: plan}
    solve: {model: a, prompt: Solve}
    check: {model: a, prompt: Check}
"""


@pytest.fixture
def export(tmp_path):
    (path := tmp_path / "best.yaml").write_text(EXPORT)
    return path


def plan(chat):
    return chat.ask("a", "Think")


def models(chat):
    """Which model answered each role."""
    return "".join(reply[0] for reply in (plan(chat), chat.ask("a", "Solve it"), chat.ask("a", "Check it")))


def test_it_takes_effect_at_once_in_every_thread_and_is_undone_after_the_block(chat, export):
    bare = httpx.Client._send_single_request
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(models, chat).result() == "aaa"
        applied = rolecast.apply(export)
        with applied:
            assert models(chat) == pool.submit(models, chat).result() == "bca"
    applied.undo()
    assert models(chat) == "aaa"
    assert httpx.Client._send_single_request is bare


def test_it_stays_when_nothing_holds_it_and_loads_no_engine(chat, export):
    program = f"""
import gc, sys, rolecast
rolecast.apply({str(export)!r})
gc.collect()
import httpx
body = {{"model": "a", "messages": [{{"role": "user", "content": "Solve"}}]}}
httpx.post("{chat.url}/v1/chat/completions", json=body)
print([name for name in ("numpy", "sqlite3", "rolecast.engine", "genai_prices") if name in sys.modules])
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert (done.stdout, chat.requests) == ("[]\n", [("c", "Solve")])


def test_the_newest_decides_and_they_end_in_any_order(chat, export, tmp_path):
    (other := tmp_path / "other.yaml").write_text("solve: d\nrolecast: {roles: {solve: {prompt: Solve}}}")
    with rolecast.apply(export) as first, rolecast.apply(other):
        assert models(chat) == "bda"
        first.undo()
        assert models(chat) == "ada"


async def test_each_run_may_use_a_combination_of_its_own(chat, export):
    async def run(combination):
        with applied.using(combination):
            await asyncio.sleep(0)
            return await asyncio.to_thread(models, chat)

    with rolecast.apply(export) as applied:
        assert await asyncio.gather(run({"plan": "d", "check": "e"}), run({"solve": "f"})) == ["dae", "afa"]
        assert models(chat) == "bca"


def test_marks_and_callers_reach_threads_but_do_not_stay_with_a_pools(chat, export):
    def plan():
        thread = threading.Thread(target=chat.ask, args=("a", "in a thread"))
        thread.start()
        thread.join()
        pool.submit(chat.ask, "a", "in a pool").result()

    with rolecast.apply(export), ThreadPoolExecutor(1) as pool:
        plan()
        with rolecast.role("solve"):
            plan()
        pool.submit(chat.ask, "a", "later").result()
    assert [model for model, _ in chat.requests] == list("bbcca")


def test_a_call_that_fits_two_rules_or_an_unusable_candidate_is_logged_and_sent_as_it_is(chat, export, caplog):
    def plan():
        return chat.ask("a", "Solve it")

    with rolecast.apply(export) as applied:
        assert plan() == "a:Solve it"
        with applied.using({"solve": rolecast.Choice("b", api_key_env="NOT_SET_ANYWHERE")}):
            assert chat.ask("a", "Solve it") == "a:Solve it"
    assert "'plan' and 'solve'" in caplog.messages[0]
    assert "NOT_SET_ANYWHERE" in caplog.messages[1]


async def test_a_search_in_the_same_process_keeps_its_own_calls(chat, export):
    problem = rolecast.Problem(lambda models, q: chat.ask(models["solve"], q), {"solve": ["a"]}, [("Solve", "")], max)
    with rolecast.apply(export):
        async with rolecast.Engine(model_prices=PRICES) as engine, engine.search(problem, "brute_force") as search:
            await search.results()
        assert chat.ask("a", "Solve it") == "c:Solve it"
    assert chat.requests[0] == ("a", "Solve")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "solve: {model: b, api_key_env: NOT_SET_ANYWHERE}\nrolecast: {roles: {solve: {model: a}}}",
            "NOT_SET_ANYWHERE",
        ),
        ("solve: false", "model's name"),
        ("solve: b\nrolecast: {roles: {solve: {modle: a}}}", "model"),
    ],
)
def test_a_wrong_export_is_refused_at_once_and_nothing_is_patched(tmp_path, text, message):
    (path := tmp_path / "best.yaml").write_text(text)
    bare = httpx.Client._send_single_request
    with pytest.raises(rolecast.ConfigError, match=message):
        rolecast.apply(path)
    assert httpx.Client._send_single_request is bare
