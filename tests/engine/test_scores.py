import asyncio
import contextvars

import pytest

import rolecast
from rolecast.store.outputs import MOST_CHARS
from tests.loopback import PRICES
from tests.searching import echo, problem, search

MODEL = next(iter(PRICES))


async def test_a_scorer_gets_the_input_the_tags_and_the_calls_by_name(chat):
    seen = []

    def grade(expected, actual, calls, *, tags, input):
        seen.append((input, tags, [(call.role, call.model, call.finish_reason) for call in calls]))
        return 1

    rows = [rolecast.Datapoint("Hallo", "Hello", tags={"lang": "de"})]
    await search(rolecast.Problem(lambda models, text: chat.ask(MODEL, text), {"write": [MODEL]}, rows, grade))
    assert seen == [("Hallo", {"lang": "de"}, [("write", MODEL, "stop")])]


async def test_a_dict_of_scores_is_ranked_by_its_metric_or_else_its_first():
    two = problem(eval_fn=lambda expected, actual: {"correct": True, "tone": 0.25})
    first = await search(two)
    assert (first.best.score, first.best.metrics) == (1, {"correct": 1, "tone": 0.25})
    assert any("ranks by the first, 'correct'" in warning for warning in first.warnings)
    named = await search(two, metric="tone")
    assert named.best.score == 0.25
    assert not any("ranks by the first" in warning for warning in named.warnings)


@pytest.mark.parametrize(
    ("result", "options", "named"),
    [
        ("yes", {}, "'yes'"),
        ([1, 0], {}, "[1, 0]"),
        ({"correct": 1, "why": "fine"}, {}, "'why'"),
        ({"correct": 1}, {"metric": "corect"}, "'corect'"),
        ({"correct": 1}, {"require": {"tone": ">=0.5"}}, "'tone'"),
        (1, {"require": {"tone": ">=0.5"}}, "'tone'"),
    ],
)
async def test_a_wrong_shape_ends_the_search_on_its_first_result(chat, result, options, named):
    def agent(models, given):
        return chat.ask(MODEL, given)

    misshapen = problem(agent, count=50, eval_fn=lambda expected, actual: result)
    results = await search(misshapen, engine={"max_concurrent": 1}, **options)
    assert results.stop_reason == "failing"
    assert named in results.stop_detail
    assert len(chat.requests) <= 2


async def test_a_scorer_that_returns_nothing_at_times_is_reported_at_once_and_the_search_goes_on():
    results = iter([None])
    sometimes = problem(eval_fn=lambda expected, actual: next(results, 1), version="1")
    async with rolecast.Engine(max_concurrent=1) as engine, engine.search(sometimes, "brute_force") as running:
        events = [event async for event in running]
    warned = next(i for i, event in enumerate(events) if event.kind == "warning" and "None" in event.message)
    assert sum(event.kind == "evaluated" for event in events[:warned]) <= 1
    assert sum(event.kind == "evaluated" for event in events) == 19


async def test_a_large_output_is_scored_whole_stored_short_and_never_regraded(tmp_path):
    size = 20 * MOST_CHARS
    runs = []

    async def verbose(models, given):
        runs.append(given)
        return "x" * size

    store = tmp_path / "runs.db"
    for eval_fn in (lambda expected, actual: len(actual) == size, lambda expected, actual: len(actual) >= size):
        results = await search(problem(verbose, "a", 2, eval_fn, version="1"), engine={"store": store})
        assert results.best.score == 1
        assert any("stored cut short" in warning for warning in results.warnings)
    assert len(runs) == 4
    assert store.stat().st_size < 6 * MOST_CHARS


async def test_no_context_variable_leaks_from_one_repeat_to_the_next():
    mark = contextvars.ContextVar("mark", default=0)

    async def agent(models, given):
        mark.set(mark.get() + 1)
        await asyncio.sleep(0)
        return await echo(models, given * mark.get())

    assert (await search(problem(agent, version="1"), repeats=3)).best.score == 1


async def test_a_scorer_keeps_its_own_defaults_and_gets_the_rest():
    counted = []

    def grade(expected, actual, input=None, tags=("b", "i"), calls=counted):
        calls.append((input, tags))
        return 1

    await search(problem(models="a", count=1, eval_fn=grade))
    assert counted == [(0, ("b", "i"))]
