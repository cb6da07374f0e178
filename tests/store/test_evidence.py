"""What reports and exports read from a store, on SQLite and PostgreSQL, and how often they ask it."""

import io
from contextlib import contextmanager
from dataclasses import replace

import pytest

import rolecast
from rolecast.core.calls import Call, Usage
from rolecast.core.objective import Objective
from rolecast.core.outcomes import Outcome, Score
from rolecast.core.results import ModelUse
from rolecast.engine.results import load_results
from rolecast.store.location import locate
from rolecast.store.records import Ending, Spec, load_calls
from rolecast.store.store import Store
from rolecast.store.writer import SearchWriter, dump_calls
from tests.searching import problem, search

ROLES = {"plan": ["a", "b"], "solve": ["a", "b"]}
A, B = (Call("openai", model, Usage(1000, 100), 0.25, 1.5, 0.5) for model in "ab")


async def store_runs(where, runs, *, ended=True, **settings):
    """`runs` maps an arm and a datapoint to the calls of a run that passed."""
    spec = Spec("1", ROLES, ROLES, ["x", "y", "z"], Objective(), "auto", scorer="1", **settings)
    store = await Store.open(locate(where))
    writer = SearchWriter(store, await store.find_search(spec, fresh=False))
    await writer.begin_run(spec, [(key, key) for key in spec.datapoints], keep_record=False)
    await writer.add_evaluations(
        (spec.combination(arm), spec.datapoints[point], 0, Outcome("scored", Score(1.0), 0.25, True, 0.5, 0.0, calls))
        for (arm, point), calls in runs.items()
    )
    if ended:
        await writer.end_run(Ending("complete", ceiling=await writer.last_evaluation()))
    await store.close()


def usage(results):
    return [ModelUse(**use) for use in results.to_dict()["usage"]]


@pytest.fixture
def asked(each_store, monkeypatch):
    """Each connection that is opened to the store, as the list of its queries."""
    kind, connections = type(locate(each_store)), []
    reading = kind.reading

    class Recorded(list):
        def execute(self, sql, values=()):
            self.append(sql)
            return self.db.execute(sql, values)

    @contextmanager
    def recording(self):
        connections.append(recorded := Recorded())
        with reading(self) as recorded.db:
            yield recorded

    monkeypatch.setattr(kind, "reading", recording)
    return connections


def test_every_field_of_a_call_comes_back_and_so_does_half_of_a_surrogate_pair():
    tokens = Usage(9, 8, 7, 6, 5, 0.5, 4, "flex", 3, "us", "c", (("advisor", Usage(2, 1)),), "audio", 11)
    about = "judge", True, "plan", "stop", 64, "digest", "agent.py:1", ("dropped seed",)
    full = Call("openai", "a", tokens, float("inf"), 1.5, 0.5, *about, held_usd=0.1, paid_usd=0.2)
    for calls in ([full, replace(A, usage=None)], [replace(full, site="\ud83d")]):
        back = load_calls(dump_calls(calls))
        assert back == calls and back[0].usage.reasoning_tokens == 11


async def test_usage_follows_the_roles_of_each_run_where_runs_call_the_same_models(each_store):
    runs = {
        (0, 0): [A],
        (1, 0): [A],
        (2, 0): [A],
        (1, 1): [replace(A, purpose="judge")],
        (1, 2): [replace(A, role="solve", usage=Usage(output_tokens=7))],
        (3, 0): [replace(B, role="plan", usage=None, cost_usd=None), B],
        (3, 1): [replace(B, role="plan", provider="charge"), B],
    }
    await store_runs(each_store, runs)
    assert usage(load_results(each_store)) == [
        ModelUse("judge", "a", 1, 1000, 100, 0.25),
        ModelUse("plan", "a", 1, 1000, 100, 0.25),
        ModelUse("plan", "b", 2, 1000, 100, None),
        ModelUse("plan + solve", "a", 1, 1000, 100, 0.25),
        ModelUse("plan + solve", "b", 1, 1000, 100, 0.25),
        ModelUse("solve", "a", 2, 1000, 107, 0.5),
        ModelUse("solve", "b", 1, 1000, 100, 0.25),
    ]


async def test_usage_is_at_the_users_prices(each_store):
    prices = {"a": {"input_price": 1000, "output_price": 10_000}}
    await store_runs(each_store, {(1, 0): [A, B], (1, 1): [replace(A, usage=Usage(500, 0)), B]}, prices=prices)
    assert [use.cost_usd for use in usage(load_results(each_store))] == [2.5, 0.5]


async def test_a_report_takes_one_connection_and_far_fewer_queries_than_it_has_runs(each_store, asked, tmp_path):
    results = await search(problem(count=200), engine={"store": each_store})
    asked.clear()
    results.to_html(tmp_path / "report.html")
    [queries] = asked
    assert 0 < len(queries) < results.evaluations / 2


async def test_an_ended_search_is_read_once_and_shows_nothing_of_the_store_once_it_is_forgotten(each_store, asked):
    async def agent(models, given):
        rolecast.charge(0.01)
        return "a private output"

    results = await search(problem(agent), engine={"store": each_store})
    first = results.to_dict()
    assert first["usage"] and "a private output" in str(first["samples"])
    results.to_dict()["usage"][0].clear()
    asked.clear()
    results.print_summary(io.StringIO())
    assert results.to_dict() == first
    assert not any("FROM evaluations" in query or "JOIN evaluations" in query for each in asked for query in each)
    async with rolecast.Engine(each_store) as engine:
        await engine.forget(results.search_id)
    assert (results.to_dict()["usage"], results.to_dict()["samples"]) == ([], [])


async def test_a_search_that_has_not_ended_is_read_afresh(each_store):
    await store_runs(each_store, {(1, 0): [A]}, ended=False)
    results = load_results(each_store)
    assert usage(results)[0].calls == 1
    await store_runs(each_store, {(1, 1): [A]}, ended=False)
    assert usage(results)[0].calls == 2


async def test_the_slices_of_a_forgotten_search_are_refused_and_not_empty(tmp_path):
    await store_runs(tmp_path / "s.db", {(1, 0): [A]}, tags=[{"lang": "en"}] * 3)
    results = load_results(tmp_path / "s.db")
    assert results.slices("lang")["en"][0].n == 1
    async with rolecast.Engine(tmp_path / "s.db") as engine:
        await engine.forget(results.search_id)
    with pytest.raises(rolecast.StoreError, match="forgotten"):
        results.slices("lang")
