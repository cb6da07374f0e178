import itertools
from collections import Counter

import pytest

import rolecast
from rolecast.engine.results import load_results
from tests.commands import clear_providers, curl, needs_curl
from tests.loopback import CALL_USD
from tests.searching import problem, search


@pytest.fixture
def store(tmp_path):
    return {"store": tmp_path / "s.db"}


def counting(chat, eval_fn=lambda expected, actual: int(actual) / 10):
    """The provider answers a request with how often it has had it before."""
    seen = {}
    chat.reply = lambda model, prompt: str(next(seen.setdefault((model, prompt), itertools.count())))
    return problem(lambda models, given: chat.ask(models["solver"], given), count=4, eval_fn=eval_fn, version="1")


async def test_each_repeat_is_a_call_of_its_own_and_a_resume_makes_none(chat, each_store):
    store = {"store": each_store}
    first = await search(counting(chat), engine=store, repeats=5)
    assert list(Counter(chat.requests).values()) == [5] * 8
    resumed = await search(counting(chat), engine=store, repeats=5)
    fresh = await search(counting(chat), engine=store, repeats=5, fresh=True)
    assert (len(chat.requests), resumed.reused, fresh.spent_usd) == (40, 8, 0)
    assert first.spent_usd == resumed.spent_usd == pytest.approx(40 * CALL_USD)
    for results in (first, resumed, fresh, load_results(each_store)):
        assert (results.best.score, results.best.n, results.best.cost_usd) == pytest.approx((0.2, 4, CALL_USD))
    runs = [(trace.datapoint, trace.repeat, trace.output) for trace in first.traces(first.best.models)]
    assert runs == [(point, repeat, str(repeat)) for point in range(4) for repeat in range(5)]


async def test_more_repeats_pay_only_for_the_new_ones_and_fewer_for_none(chat, store):
    counted = counting(chat)
    for repeats, calls, score in ((1, 8, 0), (3, 24, 0.1), (2, 24, 0.05)):
        results = await search(counted, engine=store, repeats=repeats)
        assert (len(chat.requests), results.best.score) == (calls, pytest.approx(score))


async def test_a_budget_that_ends_inside_a_cell_loses_none_of_its_runs(chat, store):
    counted = counting(chat)
    cut = await search(counted, engine=store | {"cache": False}, repeats=5, budget_usd=17.5 * CALL_USD)
    assert cut.stop_reason == "budget"
    assert 5 * cut.evaluations <= len(chat.requests) <= 18
    results = await search(counted, engine=store | {"cache": False}, repeats=5)
    assert (len(chat.requests), [combo.score for combo in results.combos]) == (40, pytest.approx([0.2, 0.2]))


async def test_a_repeat_that_raises_counts_as_its_share_of_a_failure(store):
    turns = {}

    async def agent(models, given):
        return 1 / 0 if next(turns.setdefault(given, itertools.count())) == 1 else given

    def grade(expected, actual):
        return {"correct": expected == actual, "tone": 0.5}

    live = await search(problem(agent, "a", 3, grade), engine=store, repeats=4)
    for results in (live, load_results(store["store"])):
        assert (results.best.score, results.best.metrics) == (0.75, {"correct": 0.75, "tone": 0.375})
        assert [error.count for error in results.errors] == [3]


async def test_a_new_scorer_or_metric_grades_every_stored_run_and_calls_no_agent(chat, store):
    def two_metrics(expected, actual):
        return {"first": actual == "0", "size": int(actual) / 2}

    uncached = store | {"cache": False}
    await search(counting(chat), engine=uncached, repeats=3)
    for metric, score in (("first", 1 / 3), ("size", 0.5)):
        results = await search(counting(chat, two_metrics), engine=uncached, repeats=3, metric=metric)
        assert (results.best.score, results.best.cost_usd) == pytest.approx((score, CALL_USD))
        assert load_results(store["store"]).best.metrics == pytest.approx({"first": 1 / 3, "size": 0.5})
        assert (len(chat.requests), results.spent_usd) == (24, 0)


@needs_curl
async def test_a_command_is_repeated_and_traced_too(chat, monkeypatch):
    clear_providers(monkeypatch)
    results = await search(problem(curl(chat), "a", 2), repeats=3)
    assert list(Counter(chat.requests).values()) == [3, 3]
    prompts = [trace.calls[0].request["messages"][0]["content"] for trace in results.traces({"solver": "a"})]
    assert prompts == list("000111")


@pytest.mark.parametrize("repeats", [0, -1, 2.5, "3", None, True])
async def test_repeats_that_are_no_count_are_refused(repeats):
    with pytest.raises(rolecast.ConfigError, match="repeats"):
        await search(problem(), repeats=repeats)
