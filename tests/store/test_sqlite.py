import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

import rolecast
from rolecast.engine.results import load_results
from rolecast.store.migrations import FORMAT
from tests.loopback import CALL_USD
from tests.searching import ROOT, problem, search

FILLING = """
import asyncio, resource, signal, sys, rolecast

async def agent(models, given):
    return f"{given:<5000}"

async def main():
    problem = rolecast.Problem(agent, {"solver": ["a"]}, [(i, i) for i in range(1000)], lambda e, a: 1)
    async with rolecast.Engine("s.db") as engine, engine.search(problem, "brute_force") as search:
        told = [event async for event in search if event.kind == "evaluated"]
        try:
            print((await search.results()).reused)
        except rolecast.StoreError as error:
            print(len(told), error)

if len(sys.argv) > 1:
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))
asyncio.run(main())
"""

PAYING = """
import asyncio, resource, signal, sys, rolecast
from tests.loopback import PRICES
from tests.replica import problem

async def main():
    async with (
        rolecast.Engine(sys.argv[1], model_prices=PRICES) as engine,
        engine.search(problem(sys.argv[2], 1000), "brute_force") as search,
    ):
        last = [event async for event in search][-1]
        try:
            await search.results()
        except rolecast.StoreError as error:
            print("shown", last.spent_usd, error)

signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))
asyncio.run(main())
"""


def sql(path, statement):
    with closing(sqlite3.connect(path)) as db, db:
        return db.execute(statement).fetchall()


@pytest.fixture
async def path(tmp_path):
    await search(problem(count=300), engine={"store": tmp_path / "s.db"})
    return tmp_path / "s.db"


async def refused(path, message):
    before = path.read_bytes()
    with pytest.raises(rolecast.StoreError, match=message):
        await search(problem(), engine={"store": path})
    assert path.read_bytes() == before


async def test_the_journal_holds_calls_outputs_and_errors(chat, tmp_path):
    def agent(models, given):
        reply = chat.ask("a", "'; DROP TABLE evaluations; --")
        return reply + "\ud83d" if given else 1 / 0

    await search(problem(agent, "a", 2), engine={"store": (path := tmp_path / "what? #1 %20.db")})
    failed, scored = sql(path, "SELECT status, output, error, calls FROM evaluations ORDER BY status")
    assert failed[:3] == ("failed", None, "ZeroDivisionError: division by zero")
    assert scored[:3] == ("scored", "a:'; DROP TABLE evaluations; --\\ud83d", None)
    assert [(call["model"], call["usage"]["input_tokens"]) for call in json.loads(scored[3])] == [("a", 1000)]
    assert sql(path, "PRAGMA user_version") == [(FORMAT,)]
    assert [entry.name for entry in tmp_path.iterdir()] == [path.name]


async def test_a_newer_format_is_refused_and_left_alone(path):
    sql(path, f"PRAGMA user_version = {FORMAT + 1}")
    await refused(path, "newer rolecast")
    with pytest.raises(rolecast.StoreError, match="newer rolecast"):
        load_results(path)


async def test_a_corrupt_store_is_refused_and_left_alone(path):
    data = path.read_bytes()
    for damaged in (data[: len(data) // 2], data[:20_000] + b"\xff" * 20_000 + data[40_000:], b"name,score\n" * 99):
        path.write_bytes(damaged)
        await refused(path, "corrupt")


async def test_another_programs_database_is_refused_and_left_alone(tmp_path):
    sql(tmp_path / "app.db", "CREATE TABLE users (name)")
    await refused(tmp_path / "app.db", "another program's")


def test_a_full_disk_stops_the_search_and_keeps_all_that_was_reported(tmp_path):
    def run(*args):
        return subprocess.run([sys.executable, "-c", FILLING, *args], cwd=tmp_path, capture_output=True, text=True)

    told, _, message = run("limited").stdout.partition(" ")
    assert "free some space" in message
    assert 0 < int(told) <= int(run().stdout) < 1000


def test_spend_that_a_full_disk_kept_out_of_the_store_is_still_shown(chat, tmp_path):
    chat.delay_s = 0.1
    command = [sys.executable, "-c", PAYING, tmp_path / "s.db", chat.url]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    last_event, message = printed.partition("shown ")[2].split(" ", 1)
    billed_usd = len(chat.requests) * CALL_USD
    missing_usd = billed_usd - load_results(tmp_path / "s.db").spent_usd
    assert float(last_event) == pytest.approx(billed_usd)
    assert f"has spent ${billed_usd:.6g}, of which ${missing_usd:.6g} is not in the store" in message


async def test_a_store_in_memory_writes_no_file_and_still_exports(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = await search(problem(lambda models, given: f"output number {given}"))
    assert list(tmp_path.iterdir()) == []
    assert "output number 7" in [t.output for t in results._evidence.transcripts(results.best.models)]
