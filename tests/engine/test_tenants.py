import asyncio
import copy
import json
import pickle
import sqlite3
import time
from collections import Counter
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import pytest

import rolecast
from rolecast.store.location import locate
from tests.loopback import CALL_USD, PRICES
from tests.postgres import PASSWORD
from tests.searching import problem, same, until

TABLES = "searches", "datapoints", "evaluations", "events", "payments", "responses"


@pytest.fixture
async def engine(each_store):
    async with rolecast.Engine(each_store, model_prices=PRICES) as opened:
        yield opened


async def run(engine, problem, **options):
    async with engine.search(problem, "brute_force", **options) as running:
        return await running.results()


def asking(chat, inputs=range(5), models="ab"):
    async def agent(models, given):
        return await chat.aask(models["solver"], given)

    rows = [rolecast.Datapoint(given, f"a:{given}", tags={"input": str(given)}) for given in inputs]
    return rolecast.Problem(agent, {"solver": list(models)}, rows, same, version="1")


def held(gate, count=50):
    async def agent(models, given):
        if given:
            await gate.wait()
        return given

    return problem(agent, count=count, version="held")


def rows_of(store):
    with locate(store).reading() as db:
        return {table: db.execute(f"SELECT * FROM {table}").fetchall() for table in TABLES}


def files_of(store):
    path = Path(store)
    return b"" if "://" in store else b"".join(file.read_bytes() for file in path.parent.glob(f"{path.name}*"))


async def test_tenants_with_one_problem_each_pay_for_their_own(engine, chat):
    chat.delay_s = 0.05  # so that their calls are in flight together
    found = await asyncio.gather(*(run(engine, asking(chat), tenant=tenant) for tenant in ("acme", "Acme", None)))
    found.append(await run(engine, asking(chat), tenant="late'; --"))
    assert Counter(chat.requests) == dict.fromkeys(chat.requests, 4)
    assert [(each.reused, each.spent_usd) for each in found] == [(0, pytest.approx(10 * CALL_USD))] * 4
    assert len({each.search_id for each in found}) == 4
    again = await run(engine, asking(chat), tenant="acme")
    assert (again.search_id, again.reused, len(chat.requests)) == (found[0].search_id, 10, 40)


async def test_a_tenant_reaches_no_search_of_another(engine, chat):
    acme, other, nobodys = [(await run(engine, asking(chat), tenant=t)).search_id for t in ("acme", "other", None)]
    assert [each.search_id for each in await engine.searches(tenant="acme")] == [acme]
    assert [(each.search_id, each.tenant) for each in await engine.searches()] == [
        (nobodys, None),
        (other, "other"),
        (acme, "acme"),
    ]
    assert await engine.searches(tenant="new") == await engine.forget(tenant="new") == []

    def follow(search_id, tenant):
        return anext(engine.follow(search_id, tenant=tenant))

    for call in (engine.load, engine.stop, engine.forget, follow):
        for foreign in (other, nobodys, "never"):
            with pytest.raises(rolecast.ConfigError) as refusal:
                await call(foreign, tenant="acme")
            said = str(refusal.value).replace(foreign, "", 1)
            assert other not in said and nobodys not in said
    assert [each.state for each in await engine.searches()] == ["finished"] * 3


@pytest.mark.parametrize("tenant", ["", 7, b"acme", "a\nb", "x" * 201])
async def test_a_tenant_that_is_no_name_is_refused(tenant):
    async with rolecast.Engine() as engine:
        with pytest.raises(rolecast.ConfigError, match="tenant must be"):
            engine.search(problem(), tenant=tenant)
        with pytest.raises(rolecast.ConfigError, match="tenant must be"):
            await engine.forget(tenant=tenant)


async def test_a_tenant_gets_its_share_of_the_slots_however_many_searches_another_runs():
    in_flight, seen = Counter(), []

    async def agent(models, given):
        in_flight[tenant := models["solver"]] += 1
        seen.append((tenant, in_flight.copy()))
        await asyncio.sleep(0.02)
        in_flight[tenant] -= 1

    async with rolecast.Engine(max_concurrent=12) as engine:
        many = [run(engine, problem(agent, "a", 150, version=str(n)), tenant="many") for n in range(5)]
        await asyncio.gather(*many, run(engine, problem(agent, "b", 150, version="0"), tenant="one"))
    during = [count["b"] for tenant, count in seen if tenant == "b"][20:]
    assert max(during) >= 6
    assert max(count.total() for _, count in seen) <= 12
    order = [tenant for tenant, _ in seen]
    meanwhile = order[order.index("b") : len(order) - order[::-1].index("b")]
    assert meanwhile.count("b") / len(meanwhile) > 0.4  # a share by search would be a sixth


async def test_a_stored_search_loads_as_it_ended(engine, chat):
    with pytest.raises(rolecast.ConfigError, match="Unknown search"):
        await engine.load("never")
    results = await run(engine, asking(chat), budget_usd=50, goal="within:0.1")
    await run(engine, asking(chat, range(8)))
    assert await engine.load(results.search_id) == results
    listed = (await engine.searches())[1]
    assert (listed.state, listed.goal, listed.datapoints, listed.budget_usd) == ("finished", "within:0.1", 5, 50)
    assert listed.spent_usd == results.spent_usd
    assert listed.created_at <= listed.started_at <= listed.ended_at <= datetime.now(UTC)
    assert json.loads(json.dumps(listed.to_dict()))["candidates"] == {"solver": ["a", "b"]}


async def test_results_are_copied_and_pickled_without_the_stores_password(engine, monkeypatch):
    results = await run(engine, problem())
    assert len(list(copy.deepcopy(results).traces({"solver": "a"}))) == 10
    pickled = pickle.dumps(results)
    assert PASSWORD.encode() not in pickled
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    assert pickle.loads(pickled) == results
    assert len(list(pickle.loads(pickled).traces({"solver": "a"}))) == 10


async def test_each_way_to_end_has_its_state(engine):
    async def state(search):
        return {each.search_id: each.state for each in await engine.searches()}[search.id]

    for ending in ("stopped", "interrupted", "finished"):
        async with engine.search(held(gate := asyncio.Event()), "brute_force") as search:
            assert await state(search) == "running"
            if ending == "stopped":
                search.stop()
            gate.set()
            if ending == "finished":
                await search.results()
        assert await state(search) == ending
    negative = problem(lambda models, given: 1 / given, eval_fn=lambda expected, actual: -1)
    with pytest.raises(rolecast.ConfigError, match="failure_score"):
        async with engine.search(negative, "brute_force") as search:
            await search.results()
    assert await state(search) == "failed"


async def test_another_engine_follows_loads_and_stops_a_search(engine, each_store):
    gate, followed = asyncio.Event(), []

    async def follow(other):
        async for event in other.follow(search.id, tenant="acme"):
            followed.append(event)

    async with (
        rolecast.Engine(each_store) as other,
        engine.search(held(gate, 500), "brute_force", tenant="acme") as search,
    ):
        following = asyncio.create_task(follow(other))
        await until(lambda: "progress" in [event.kind for event in followed])
        assert (await other.load(search.id)).stop_reason == "unfinished"
        stopping = asyncio.create_task(other.stop(search.id, tenant="acme"))
        await asyncio.sleep(1)
        gate.set()
        stopped = await stopping
        await following
        assert stopped == await search.results()
        assert (stopped.stop_reason, 0 < stopped.evaluations < 100) == ("stopped", True)
        assert followed == [event async for event in search]
        assert [event.kind async for event in other.follow(search.id)][-1] == "finished"


async def test_a_follower_hears_all_of_a_successor_that_ends_at_once(postgres):
    gate, followed = asyncio.Event(), []

    async def follow(search_id):
        async for event in other.follow(search_id):
            followed.append(event)

    async with rolecast.Engine(postgres) as engine, rolecast.Engine(postgres) as other:
        async with engine.search(held(gate, 5), "brute_force") as first:
            following = asyncio.create_task(follow(first.id))
            await until(lambda: followed)
            asyncio.get_running_loop().call_later(0.1, gate.set)
        await asyncio.sleep(0.5)
        async with engine.search(held(gate, 5), "brute_force") as second:
            events = [event async for event in second]
        await following
    assert followed[-len(events) :] == events and events[0].kind == "started"


async def test_forgetting_a_tenant_leaves_its_marker_nowhere(engine, chat, each_store):
    marker = "zq-marker-81"
    inputs = [f"{marker} {i} {'long ' * 2000 * (i % 2)}{marker}" for i in range(8)]
    await run(engine, asking(chat, [f"stays {i}" for i in range(5)]), tenant="other")
    before = rows_of(each_store)

    def raising(models, given):
        raise ValueError(given)

    first = await run(engine, asking(chat, inputs), tenant="acme")
    await run(engine, asking(chat, inputs), tenant="acme", fresh=True)
    await run(engine, rolecast.Problem(raising, {"solver": ["a"]}, [(marker, marker)], same), tenant="acme")
    assert marker in repr(rows_of(each_store))
    assert len(await engine.forget(tenant="acme")) == 3
    assert rows_of(each_store) == before
    assert marker.encode() not in files_of(each_store)
    with pytest.raises(rolecast.StoreError, match="forgotten"):
        list(first.traces(first.best.models))
    chat.requests.clear()
    assert (await run(engine, asking(chat, inputs), tenant="acme")).reused == 0
    assert len(chat.requests) == 16


async def test_forgetting_a_search_keeps_what_another_needs(engine, chat, each_store):
    first = await run(engine, asking(chat, ["only-first", "in-both"]))
    second = await run(engine, asking(chat, ["in-both", "only-second"]))
    traces = list(second.traces(second.best.models))
    assert await engine.forget(first.search_id) == [first.search_id]
    assert "only-first" not in repr(rows_of(each_store))
    assert b"only-first" not in files_of(each_store)
    loaded = await engine.load(second.search_id)
    assert (loaded, list(loaded.traces(second.best.models))) == (second, traces)
    chat.requests.clear()
    await run(engine, asking(chat, ["in-both", "only-second"]), fresh=True)
    assert chat.requests == []
    await engine.forget(before=time.time())
    assert rows_of(each_store) == {table: [] for table in TABLES}


async def test_forgetting_by_age_goes_by_the_last_run(engine, chat):
    resumed, old = [(await run(engine, asking(chat, [given]))).search_id for given in "xy"]
    cutoff = datetime.now(UTC)
    await run(engine, asking(chat, ["x"]))
    assert await engine.forget(before=date.today() - timedelta(days=1)) == []
    assert await engine.forget(before=cutoff) == [old]
    assert [each.search_id for each in await engine.searches()] == [resumed]
    for options, message in (({}, "Say what to forget"), ({"before": "yesterday"}, "before must be")):
        with pytest.raises(rolecast.ConfigError, match=message):
            await engine.forget(**options)


async def test_what_discovery_cached_goes_with_its_tenant_its_search_or_its_age(engine, chat, each_store):
    def left():
        rows = repr(rows_of(each_store))
        return [word for word in ("of-acme", "of-other", "searched", "unsearched") if f"a:{word}" in rows]

    for tenant, inputs in (("acme", ["of-acme"]), ("other", ["of-other"]), (None, ["searched", "unsearched"])):
        await engine.discover(lambda given: chat.ask("a", given), inputs, tenant=tenant)
    results = await run(engine, asking(chat, ["searched"], "a"))
    assert (results.spent_usd, len(left())) == (0, 4)
    await engine.forget(tenant="acme")
    assert left() == ["of-other", "searched", "unsearched"]
    assert b"of-acme" not in files_of(each_store)
    await engine.forget(results.search_id)
    await engine.forget(before=time.time() - 3600)
    assert left() == ["of-other", "unsearched"]
    await engine.forget(before=time.time())
    assert rows_of(each_store) == {table: [] for table in TABLES}


async def test_a_running_search_is_not_forgotten_and_nor_is_any_other(engine, each_store):
    await run(engine, problem(), tenant="acme")
    gate = asyncio.Event()
    async with rolecast.Engine(each_store) as other, engine.search(held(gate), "brute_force", tenant="acme") as search:
        for asker in (engine, other):
            with pytest.raises(rolecast.StoreError, match=f"{search.id} is running"):
                await asker.forget(tenant="acme")
        gate.set()
        assert (await search.results()).evaluations == 100
        assert len(await other.forget(tenant="acme")) == 2


async def test_a_store_of_format_1_is_listed_and_forgotten(tmp_path):
    with closing(sqlite3.connect(store := str(tmp_path / "old.db"))) as db:
        db.executescript((Path(__file__).parents[1] / "store" / "format_1.sql").read_text("utf-8"))
    async with rolecast.Engine(store) as engine:
        [old] = await engine.searches()
        assert (old.state, old.tenant, old.spent_usd) == ("finished", None, pytest.approx(8 * CALL_USD))
        await engine.forget(old.search_id)
    assert rows_of(store) == {table: [] for table in TABLES}
    assert "één".encode() not in files_of(store)


async def test_a_search_goes_on_while_another_is_forgotten(engine, chat):
    chat.delay_s = 0.01
    await run(engine, asking(chat, range(20)), tenant="acme")
    async with engine.search(asking(chat, range(60)), "brute_force", tenant="other") as going_on:
        await until(lambda: len(chat.requests) > 60)
        await engine.forget(tenant="acme")
        assert (await going_on.results()).evaluations == 120
    assert len(chat.requests) == 160
