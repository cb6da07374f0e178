"""Holds every store to the guarantees of `rolecast.store.database`."""

import asyncio
import json
import random
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

import rolecast
from rolecast.core.calls import Call, Reply, Usage
from rolecast.core.errors import StoreError
from rolecast.core.objective import Objective
from rolecast.core.outcomes import Cell, Outcome, Score
from rolecast.core.tools import Action
from rolecast.store.evidence import StoredEvidence
from rolecast.store.location import locate
from rolecast.store.reader import SearchReader
from rolecast.store.records import Ending, Spec
from rolecast.store.sqlite_file import SqliteFile
from rolecast.store.store import Store
from rolecast.store.waiting import in_thread, result_of
from rolecast.store.writer import SearchWriter
from tests.searching import problem, search

INSERT = "INSERT INTO events (search, batch) VALUES (?, ?)"
CALL = Call("openai", "a", Usage(1000, 100), 0.25, 1.5, 0.5)

DYING = """
import asyncio, os, sys
from rolecast.store.location import locate
from rolecast.store.store import Store

async def main():
    store = await Store.open(locate(sys.argv[1]))
    for number in range(50):
        store._database.transact([(sys.argv[2], [number, "kept"])], brief=number % 2 == 0).result()
    os._exit(9)

asyncio.run(main())
"""


@pytest.fixture(params=["memory", "sqlite", "sqlite with 999 variables", "postgres"])
def location(request, tmp_path, monkeypatch):
    if "999" in request.param:
        connect = SqliteFile.connect

        def limited(*args):
            db = connect(*args)
            db.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)
            return db

        monkeypatch.setattr(SqliteFile, "connect", limited)
    if request.param == "postgres":
        return locate(request.getfixturevalue("postgres"))
    return locate(None if request.param == "memory" else tmp_path / "s.db")


@pytest.fixture
async def store(location):
    opened = await Store.open(location)
    yield opened
    await opened.close()


def read(location, query="SELECT search, batch FROM events ORDER BY id"):
    with location.reading() as db:
        return db.execute(query).fetchall()


def spec_of(rows=2, **changes):
    labels = {"solver": ["a", "b"]}
    fields = {"version": "v1", "scorer": "s1", "objective": Objective(), "method": "auto"} | changes
    return Spec(labels=labels, keys=labels, datapoints=[f"row{i}" for i in range(rows)], **fields)


async def opened(store, spec, fresh=False):
    writer = SearchWriter(store, await store.find_search(spec, fresh=fresh))
    await writer.begin_run(spec, [(key, key) for key in spec.datapoints], keep_record=False)
    return writer, SearchReader(store.location, writer.search, spec)


async def add(writer, spec, outcomes):
    await writer.add_evaluations(
        (spec.combination(cell.arm), spec.datapoints[cell.point], cell.repeat, outcome)
        for cell, outcome in outcomes.items()
    )


def scored(value, calls=(CALL,), **metrics):
    return Outcome("scored", Score(value, metrics), 0.25, True, 0.5, 0.25, list(calls), "out", "text")


def failed(error):
    return Outcome("failed", error=error, traceback="")


def scores(reader):
    return {cell: run.score for cell, run in reader.history().runs.items()}


@pytest.mark.parametrize("brief", [True, False])
async def test_a_transaction_is_kept_whole_or_not_at_all(store, brief):
    statements = [(INSERT, [1, "first"]), ("SELECT count(*) FROM events", ())]
    assert await result_of(store._database.transact(statements, brief=brief)) == [(1,)]
    with pytest.raises(StoreError):
        await result_of(store._database.transact([(INSERT, [2, "undone"]), (INSERT, [3, None])], brief=brief))
    await result_of(store._database.transact([(INSERT, [4, "after"])], brief=brief))
    assert read(store.location) == [(1, "first"), (4, "after")]


async def test_a_transaction_that_fails_takes_no_other_with_it(store):
    rows = [(number, None if number == 7 else "fine") for number in range(20)]
    futures = [store._database.transact([(INSERT, row)], brief=True) for row in rows]
    await store.flushed()
    assert [number for number, future in enumerate(futures) if future.exception(0)] == [7]
    assert sorted(read(store.location)) == [row for row in rows if row[1]]


async def test_values_come_back_as_they_were_written(store):
    texts = [
        "",
        "'; DROP TABLE events; --",
        "50% of ? and %s",
        "nul \0 inside",
        "čaj 🙂 \\x00",
        "\ufdd0 \ufdd00",
        "x" * 2**20,
    ]
    await result_of(store._database.transact([(INSERT, [2**62 + i, text]) for i, text in enumerate(texts)]))
    assert read(store.location) == [(2**62 + i, text) for i, text in enumerate(texts)]


async def test_half_a_surrogate_pair_is_kept_as_its_escape(store):
    await result_of(store._database.transact([(INSERT, [1, "cut \ud83d"])]))
    assert read(store.location) == [(1, "cut \\ud83d")]


async def test_threads_are_answered_while_the_loop_is_held(store):
    def write(number):
        size = random.Random(number).choice([1, 300_000])
        if pending := store._database.insert([(INSERT, [number, "x" * size])], size, None):
            pending.result(60)
        found = store.look_up(b"key %d" % number)
        return found and found.result(60)

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(write, range(40))) == [None] * 40
    assert read(store.location, "SELECT search FROM events ORDER BY search") == [(number,) for number in range(40)]


async def test_soon_runs_on_another_thread(store):
    threads = []
    store.soon(lambda: threads.append(threading.current_thread().name))
    await store.flushed()
    assert threads == ["rolecast-store"]


async def test_closing_commits_what_was_begun_and_refuses_what_comes_later(location):
    before = set(threading.enumerate())
    store = await Store.open(location)
    begun = [store._database.transact([(INSERT, [number, "x"])]) for number in range(20)]
    await store.close()
    assert [future.result(0) for future in begun] == [[]] * 20
    assert len(read(location)) == 20
    for late in (store._database.transact([(INSERT, [0, "late"])]), store.look_up(b"key")):
        assert isinstance(late.exception(0), StoreError)
    assert [thread for thread in set(threading.enumerate()) - before if thread.name == "rolecast-store"] == []


def test_what_is_committed_survives_the_process(each_store):
    assert subprocess.run([sys.executable, "-c", DYING, each_store, INSERT]).returncode == 9
    assert read(locate(each_store)) == [(number, "kept") for number in range(50)]


async def test_engines_that_create_a_store_together_find_one_search(each_store):
    stores = await asyncio.gather(*(Store.open(locate(each_store)) for _ in range(4)))
    rows = await asyncio.gather(*(store.find_search(spec_of(), fresh=False) for store in stores))
    for store in stores:
        await store.close()
    assert len(set(rows)) == 1


async def test_the_first_reply_under_a_key_stays_and_both_are_billed(store):
    writer, reader = await opened(store, spec_of())
    replies = [Reply((("content-type", "a/b"),), bytes(range(256)) * n, CALL, {"model": "a"}) for n in (1, 2)]
    assert await result_of(store.look_up(b"\0key")) is None
    for reply in replies:
        await result_of(writer.add_payment(CALL, b"\0key", reply))
    store.landed(b"\0key")
    assert await result_of(store.look_up(b"\0key")) == replies[0]
    assert reader.total_spend().spent_usd == 0.5


async def test_a_search_has_one_lease_at_a_time(store):
    other = await Store.open(locate(store.location.path) if getattr(store.location, "path", None) else store.location)
    first, second = [await store.find_search(spec_of(rows), fresh=False) for rows in (1, 2)]
    lease = await store.acquire(first)
    assert lease.sure
    assert (await store.acquire(first), await other.acquire(first)) == (None, None)
    assert await in_thread(other.location.running, [first, second]) == {first.id}
    await store.release(lease)
    assert await in_thread(other.location.running, [first, second]) == set()
    await other.release(await other.acquire(first))
    await other.close()


async def test_batches_of_thousands_are_written_and_forgotten(location):
    results = await search(problem(models="a", count=1100), engine={"store": location, "max_concurrent": 1000})
    async with rolecast.Engine(location) as engine:
        assert (await engine.load(results.search_id)).evaluations == 1100
        await engine.forget(results.search_id)
    assert read(location, "SELECT id FROM evaluations") == read(location, "SELECT key FROM datapoints") == []


async def test_forgetting_waits_to_learn_what_a_starting_search_needs(store):
    old, _ = await opened(store, spec := spec_of())
    await add(old, spec, {Cell(0, 0): scored(1.0)})
    lease = await store.acquire(await store.find_search(spec_of(3), fresh=False))
    forgetting = asyncio.create_task(store.forget(None, old.search.name, None))
    await asyncio.sleep(0.2)
    _, reader = await opened(store, spec_of(3))
    assert (await forgetting, scores(reader)) == ([old.search.name], {Cell(0, 0): 1})
    await store.release(lease)


async def test_the_latest_row_of_a_cell_counts_up_to_a_runs_end(store):
    writer, reader = await opened(store, spec := spec_of())
    await add(writer, spec, {Cell(0, 0): scored(0.1), Cell(1, 1): failed("KeyError: 1")})
    await writer.end_run(Ending("complete", ceiling=await writer.last_evaluation()))
    await add(writer, spec, {Cell(0, 0): scored(1 / 3), Cell(1, 1): Outcome("stopped")})
    assert scores(reader) == {Cell(0, 0): 1 / 3, Cell(1, 1): 0}
    ended = SearchReader(store.location, writer.search, spec, reader.last_run()[1].ceiling)
    assert scores(ended) == {Cell(0, 0): 0.1, Cell(1, 1): 0}


async def test_scores_are_shared_by_one_tenants_searches_of_one_agent(store):
    writer, _ = await opened(store, spec := spec_of())
    await add(writer, spec, {Cell(0, 0): scored(1.0)})
    assert scores((await opened(store, spec_of(3, objective=Objective("pareto"))))[1]) == {Cell(0, 0): 1}
    for other, fresh in ((spec_of(tenant="acme"), False), (spec_of(version="v2"), False), (spec, True)):
        assert scores((await opened(store, other, fresh))[1]) == {}


async def test_a_score_is_read_by_the_searchs_own_metric_or_graded_again(store):
    writer, _ = await opened(store, spec := spec_of())
    await add(writer, spec, {Cell(0, 0): scored(1.0, correct=1.0, tone=0.25)})
    [run] = (await opened(store, spec_of(objective=Objective(metric="tone"))))[1].history().rewards
    assert (run.score, run.metrics) == (0.25, {"correct": 1, "tone": 0.25})
    for other in (spec_of(scorer="s2"), spec_of(objective=Objective(metric="brevity"))):
        _, reader = await opened(store, other)
        history = reader.history()
        outcome = reader.ungraded(history.ungraded[Cell(0, 0)])
        assert (history.runs, outcome.output, outcome.calls) == ({}, "out", [CALL])


async def test_a_reference_is_read_back_and_is_no_score(store):
    writer, reader = await opened(store, spec := spec_of(labelled=False, baseline=1))
    reference = Outcome("ungraded", None, 0.25, True, 0.5, 0.25, [CALL], json.dumps({"k": [1]}), "json")
    await add(writer, spec, {Cell(1, 0, -1): reference, Cell(0, 0): scored(1.0)})
    history = reader.history()
    assert (list(history.runs), history.refused, history.errors) == ([Cell(0, 0)], set(), [])
    outcome = reader.ungraded(history.ungraded[Cell(1, 0, -1)])
    assert (json.loads(outcome.output), outcome.form) == ({"k": [1]}, "json")


async def test_a_stored_refusal_of_the_account_or_the_candidate_is_no_score(store):
    writer, reader = await opened(store, spec := spec_of(4))

    def refusal(status, message):
        return failed(f"BadRequestError: Error code: {status} - {{'error': {{'message': '{message}'}}}}")

    parameter = refusal(400, "Unsupported parameter: temperature")
    outcomes = {
        Cell(0, 0): scored(1.0),
        Cell(0, 1): refusal(400, "You have reached your specified API usage limits"),
        Cell(0, 2): refusal(400, "prompt is too long: 210000 tokens"),
        Cell(0, 3): parameter,  # on one input only
        Cell(1, 0): parameter,
        Cell(1, 1): parameter,
    }
    await add(writer, spec, outcomes)
    assert scores(reader) == {Cell(0, 0): 1, Cell(0, 2): 0, Cell(0, 3): 0}


async def test_spread_takes_runs_that_cost_nothing_to_repeat_from_oldest_to_newest(store):
    writer, reader = await opened(store, spec := spec_of(11))
    assert reader.spread(3) == []
    outcomes = {
        Cell(0, 9): scored(1.0, [CALL, Call("charge", "charge", None, 1.0, 0.0, 0.0)]),
        Cell(0, 10): failed("x"),
    }
    await add(writer, spec, {Cell(0, point): scored(1.0) for point in range(9)} | outcomes)
    assert [(cell.point, outcome.calls) for cell, outcome in reader.spread(3)] == [(i, [CALL]) for i in (0, 4, 8)]
    assert len(reader.spread(50)) == 9


async def test_retired_scores_count_only_for_searches_that_had_ended(store):
    writer, _ = await opened(store, spec := spec_of())
    await add(writer, spec, {Cell(0, 0): scored(1.0), Cell(0, 1): scored(1.0)})
    ended = SearchReader(store.location, writer.search, spec, await writer.last_evaluation())
    later, reader = await opened(store, spec_of(3))
    await later.retire()
    await add(later, spec, {Cell(0, 1): scored(0.0)})
    assert scores(reader) == scores((await opened(store, spec))[1]) == {Cell(0, 1): 0}
    assert scores(ended) == {Cell(0, 0): 1, Cell(0, 1): 1}


async def test_actions_are_read_back_with_their_secrets_masked(store):
    writer, reader = await opened(store, spec := spec_of(labelled=False, baseline=1))
    key = "sk-zq8abcdefghij0123456789"
    reference, run = scored(1.0), scored(1.0)
    reference.actions = [Action("refund", {"usd": 5, "note": f"with {key}"}, 1, "solver", held=True)]
    run.actions = [Action("mail", ["a"])]
    await add(writer, spec, {Cell(1, 0, -1): reference, Cell(0, 0): run})
    history = reader.history()
    masked = (Action("refund", {"usd": 5, "note": "with [redacted]"}, 1, "solver", held=True),)
    assert (history.held, reader.ungraded(history.ungraded[Cell(1, 0, -1)]).actions) == (True, masked)
    [trace] = StoredEvidence(reader).traces({"solver": "a"})
    assert (trace.actions, trace.expected_actions) == (tuple(run.actions), masked)


async def test_spend_by_purpose_adds_up_to_the_total(store):
    writer, reader = await opened(store, spec_of())
    for purpose in ("agent", "agent", "judge"):
        await result_of(writer.add_payment(replace(CALL, purpose=purpose)))
    assert (reader.spend_by_purpose(), reader.total_spend().spent_usd) == ({"agent": 0.5, "judge": 0.25}, 0.75)
