"""What only PostgreSQL does. Replicas that die or are paused are real processes, and leases take their real time."""

import asyncio
import signal
import time
import traceback
from pathlib import Path

import pytest

import rolecast
from rolecast.engine.results import load_results
from rolecast.store.leases import LeaseLost
from rolecast.store.location import locate
from rolecast.store.migrations import FORMAT
from rolecast.store.store import Store
from rolecast.store.waiting import result_of
from tests import replica
from tests.loopback import CALL_USD, PRICES
from tests.postgres import PASSWORD, free_port, sql
from tests.replica import SLOTS, Replica
from tests.searching import problem, search, until
from tests.store.test_conformance import INSERT, read, spec_of


def engine(store):
    return rolecast.Engine(store, max_concurrent=SLOTS, model_prices=PRICES)


def searching(engine, chat, rows, **options):
    return engine.search(replica.problem(chat.url, rows), "brute_force", **options)


def paid_twice(chat):
    return len(chat.requests) - len(set(chat.requests))


async def test_replicas_join_each_others_calls_and_share_their_scores(postgres, chat):
    chat.delay_s = 0.05
    async with (
        engine(postgres) as one,
        engine(postgres) as two,
        searching(one, chat, 40) as first,
        searching(two, chat, 40, goal="pareto") as second,
    ):
        found = [await first.results(), await second.results()]
        async with searching(two, chat, 40, goal="within:0.1") as third:
            assert (await third.results()).reused == 80
    assert (len(chat.requests), [each.evaluations for each in found]) == (80, [80, 80])
    assert sum(each.spent_usd for each in found) == pytest.approx(80 * CALL_USD)
    assert sql(postgres, "SELECT * FROM flights") == sql(postgres, "SELECT * FROM leases") == []


async def test_a_call_that_one_replica_gives_up_passes_to_the_next(postgres):
    one, two = [await Store.open(locate(postgres)) for _ in range(2)]
    assert await result_of(one.look_up(b"key")) is None
    waiting = two.look_up(b"key")
    await asyncio.sleep(0.2)
    assert not waiting.done()
    one.landed(b"key")
    assert await asyncio.wait_for(result_of(waiting), 5) is None
    await one.close()
    await two.close()


async def test_the_same_search_on_two_replicas_runs_once_and_both_tell_of_it(postgres, chat):
    chat.delay_s = 0.1
    async with (
        engine(postgres) as one,
        engine(postgres) as two,
        searching(one, chat, 40) as owner,
        searching(two, chat, 40) as waiter,
    ):
        assert await waiter.results() == await owner.results()
        assert [event async for event in waiter] == [event async for event in owner]
    assert len(chat.requests) == 80


async def test_a_search_that_replicas_start_together_is_found_at_once_on_each(postgres, chat):
    async def start(replica):
        async with searching(replica, chat, 10) as started:
            await replica.load(started.id)
            return (await started.results()).evaluations

    async with engine(postgres) as one, engine(postgres) as two, engine(postgres) as three:
        assert await asyncio.gather(*map(start, (one, two, three))) == [20] * 3
    assert len(chat.requests) == 20


async def test_leaving_hands_a_search_over_and_stopping_ends_it_everywhere(postgres, chat):
    chat.delay_s = 0.1
    async with engine(postgres) as one, engine(postgres) as two, engine(postgres) as three:
        first = await searching(one, chat, 500).__aenter__()
        async with searching(two, chat, 500) as second:
            await first.__aexit__(None, None, None)
            left = (await first.results()).evaluations
            await until(lambda: len(chat.requests) > left + SLOTS)
            async with searching(three, chat, 500) as third:
                stopped = await third.stop()
            assert stopped == await second.results()
    assert (stopped.stop_reason, stopped.reused, paid_twice(chat)) == ("stopped", left, 0)
    assert stopped.evaluations == len(chat.requests) < 1000


async def test_when_one_of_two_goals_is_killed_only_its_calls_in_flight_are_paid_twice(postgres, chat):
    chat.delay_s = 0.3
    with Replica(postgres, chat.url, rows=100) as doomed:
        await until(lambda: chat.requests)
        async with engine(postgres) as here, searching(here, chat, 100, goal="pareto") as survivor:
            await until(lambda: doomed.count("evaluated") >= 3 * SLOTS)
            doomed.process.kill()
            doomed.wait()
            chat.delay_s = 0
            results = await survivor.results()
            async with searching(here, chat, 100) as resumed:
                again = await resumed.results()
    assert (results.evaluations, again.evaluations, len(set(chat.requests))) == (200, 200, 200)
    assert again.search_id == doomed.events[0]["search_id"]
    assert paid_twice(chat) <= SLOTS
    assert results.spent_usd + again.spent_usd == pytest.approx(200 * CALL_USD)


async def test_a_paused_owner_is_taken_over_under_the_same_cap_and_then_neither_writes_nor_spends(postgres, chat):
    chat.delay_s, cap_usd = 0.2, 150.5 * CALL_USD
    with Replica(postgres, chat.url, rows=500, budget_usd=cap_usd) as owner:
        await until(lambda: owner.count("evaluated") >= 2 * SLOTS)
        async with engine(postgres) as here, searching(here, chat, 500, budget_usd=cap_usd) as heir:
            starts = (time.monotonic() async for event in heir if event.kind == "started")
            await anext(starts)  # the owner's, which it relays once it sees that it is followed
            sent = len(chat.requests)
            await until(lambda: len(chat.requests) > sent)
            await asyncio.sleep(0.1)  # its calls are now with the provider
            owner.process.send_signal(signal.SIGSTOP)
            paused_at, chat.delay_s = time.monotonic(), 0
            (taken_over_at,) = [moment async for moment in starts]
            results = await heir.results()
        assert taken_over_at - paused_at < 15
        assert (results.stop_reason, results.reused >= 2 * SLOTS) == ("budget", True)
        assert 0.85 * cap_usd < results.spent_usd <= cap_usd
        assert len(chat.requests) <= 150 + SLOTS

        def record():
            tables = "searches", "evaluations", "payments", "responses", "events"
            return len(chat.requests), [sql(postgres, f"SELECT * FROM {table} ORDER BY 1") for table in tables]

        before = record()
        owner.process.send_signal(signal.SIGCONT)
        last = owner.wait()
        assert record() == before
        assert (owner.process.returncode, last["stop_reason"], last["spent_usd"]) == (0, "budget", results.spent_usd)


async def test_a_write_under_a_lease_that_was_taken_is_refused_alone(postgres):
    one, two = [await Store.open(locate(postgres)) for _ in range(2)]
    row = await one.find_search(spec_of(), fresh=False)
    old = await one.acquire(row)
    sql(postgres, "DELETE FROM leases")
    new = await two.acquire(row)
    late, free = (
        one._database.transact([(INSERT, [1, "late"])], lease=old, brief=True),
        one._database.transact([(INSERT, [2, "free"])]),
    )
    with pytest.raises(LeaseLost):
        await result_of(late)
    await result_of(free)
    await one.release(old)
    assert (old.sure, new.sure, two.location.running([row])) == (False, True, {row.id})
    assert read(one.location) == [(2, "free")]
    await one.close()
    await two.close()


@pytest.mark.parametrize(("crash", "away_s"), [(False, 0), (True, 11)])
async def test_a_search_carries_on_through_a_restart(postgres_server, postgres, chat, crash, away_s):
    chat.delay_s = 0.02
    async with (
        engine(postgres) as one,
        engine(postgres) as two,
        searching(one, chat, 150, timeout_s=8) as owner,
        searching(two, chat, 150, timeout_s=8) as waiter,
    ):
        await until(lambda: len(chat.requests) > 50)
        await asyncio.to_thread(postgres_server.restart, crash, away_s)
        assert len(chat.requests) < 300
        results = await owner.results()
        assert await waiter.results() == results
    assert (results.stop_reason, results.evaluations, len(chat.requests)) == ("complete", 300, 300)
    assert results.spent_usd == pytest.approx(300 * CALL_USD)
    assert sql(postgres, "SELECT count(*) FROM evaluations") == [(300,)]
    # The wait for the store is none of the agent's time.
    assert sql(postgres, "SELECT id FROM evaluations WHERE status != 'scored' OR latency_s > 5") == []


async def test_writes_are_made_once_however_often_the_connection_breaks(postgres, monkeypatch):
    monkeypatch.setattr("rolecast.store.postgres_link.RETRY_S", 0)
    store = await Store.open(locate(postgres))
    cut = """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
        WHERE datname = current_database() AND application_name = 'rolecast'"""

    def keep_cutting():
        for _ in range(300):  # enough for a cut at each step of a write
            sql(postgres, cut)
            time.sleep(0.01)

    cutting, written = asyncio.create_task(asyncio.to_thread(keep_cutting)), 0
    while not cutting.done():
        await result_of(store._database.transact([(INSERT, [written, ""])], brief=True))
        written += 1
    await cutting
    assert read(store.location) == [(number, "") for number in range(written)]
    await store.close()


async def test_a_server_that_stays_away_ends_the_search_with_its_spend(postgres_server, postgres, chat, monkeypatch):
    monkeypatch.setattr("rolecast.store.postgres_server.OUTAGE_S", 1.0)
    chat.delay_s = 0.05
    try:
        with pytest.raises(rolecast.StoreError, match="cannot be reached") as failure:
            async with engine(postgres) as here, searching(here, chat, 500) as doomed:
                await until(lambda: len(chat.requests) > 30)
                await asyncio.to_thread(postgres_server.stop)
                await doomed.results()
    finally:
        postgres_server.restart()
    assert f"has spent ${len(chat.requests) * CALL_USD:.6g}" in str(failure.value)
    assert len(chat.requests) - load_results(postgres).spent_usd / CALL_USD <= SLOTS + 1e-6


async def refusal(store, kind):
    """The message, after checking that nothing which a log would show of the error holds the password."""
    with pytest.raises(kind) as raised:
        async with rolecast.Engine(store):
            pass
    with pytest.raises(kind) as read_back:
        load_results(store)
    for error in (raised.value, read_back.value):
        assert "tangerine" not in "".join(traceback.format_exception(error))
    return str(raised.value)


async def test_a_wrong_address_or_password_is_named_without_the_password(postgres_server):
    url, wrong = postgres_server.url, rolecast.StoreError
    assert "password authentication failed" in await refusal(url(password=PASSWORD + "x"), wrong)
    assert 'database "absent" does not exist' in await refusal(url("absent"), wrong)
    closed = f"127.0.0.1:{free_port()}/db"
    for store in (f"postgresql://admin:{PASSWORD}@{closed}", f"postgres://{closed}?password={PASSWORD}"):
        assert f"{closed} cannot be reached" in await refusal(store, wrong)


@pytest.mark.parametrize(
    "store",
    [
        f"postgresql://admin:p@{PASSWORD}@127.0.0.1:1/db",
        f"postgresql://admin:{PASSWORD}/x@127.0.0.1:1/db",
        f"postgresql://admin:{PASSWORD}%zz@127.0.0.1:1/db",
        f"postgresql://127.0.0.1:{PASSWORD}/db",
        f"postgresql://127.0.0.1:1/db?pasword={PASSWORD}",
        f"postgress://admin:{PASSWORD}@127.0.0.1:1/db",
        f"jdbc:postgresql://127.0.0.1:1/db?password={PASSWORD}",
        f"host=127.0.0.1 password={PASSWORD}",
        f"postgresql://admin:{PASSWORD}@127.0.0.1:1/db".encode(),
        Path(f"postgresql://admin:{PASSWORD}@127.0.0.1:1/db"),
    ],
    ids=range(10),
)
async def test_an_address_that_cannot_be_read_is_refused_and_not_shown(store, tmp_path, monkeypatch):
    pytest.importorskip("psycopg")
    monkeypatch.chdir(tmp_path)
    assert "postgresql://" in await refusal(store, rolecast.ConfigError)
    assert list(tmp_path.iterdir()) == []


async def test_urls_as_other_tools_write_them_name_one_store(postgres):
    rest = postgres.removeprefix("postgresql")
    urls = postgres + "\n", "postgres" + rest, "postgresql+asyncpg" + rest
    assert [(await search(problem(), engine={"store": url})).reused for url in urls] == [0, 20, 20]


async def test_the_store_keeps_to_its_own_schema_or_the_one_that_is_given(postgres_server):
    postgres = postgres_server.new_database()
    sql(postgres, "CREATE TABLE public.searches (host_data int); INSERT INTO public.searches VALUES (1)")
    sql(postgres, f"CREATE USER app PASSWORD '{PASSWORD}'; CREATE SCHEMA given AUTHORIZATION app")
    limited = postgres.replace("admin", "app")
    with pytest.raises(rolecast.StoreError, match="refused this user"):
        await search(problem(), engine={"store": limited})
    for url in (limited + "?options=-csearch_path%3Dgiven", postgres):
        assert (await search(problem(), engine={"store": url})).reused == 0
    counts = [sql(postgres, f"SELECT count(*) FROM {schema}.searches") for schema in ("public", "given", "rolecast")]
    assert counts == [[(1,)]] * 3


async def test_a_newer_format_is_refused(postgres):
    await search(problem(), engine={"store": postgres})
    sql(postgres, f"UPDATE rolecast_format SET version = {FORMAT + 1}")
    assert "newer rolecast" in await refusal(postgres, rolecast.StoreError)
