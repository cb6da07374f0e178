"""Stores written by each released format still open, whole. A file here is never changed: add one per format.

To write today's, when it is released: python -m tests.store.test_formats
"""

import asyncio
import json
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import httpx
import pytest

import rolecast
from rolecast.engine.results import load_results
from rolecast.store.migrations import FORMAT
from rolecast.store.sqlite_file import APPLICATION_ID
from tests.loopback import CALL_USD
from tests.searching import search

HERE = Path(__file__).parent


def fixed_problem(requests, version="1"):
    """Its address must not vary, as it is part of the cache's keys, so the transport answers in place of a server."""

    def provider(request):
        requests.append(request)
        choice = {"message": {"content": json.loads(request.content)["model"]}, "finish_reason": "stop"}
        return httpx.Response(
            200, json={"choices": [choice], "usage": {"prompt_tokens": 1000, "completion_tokens": 100}}
        )

    def agent(models, given):
        model = models["solver"] if models["solver"] == "a" else models["solver"]["model"]
        body = json.dumps({"model": model, "messages": [{"role": "user", "content": str(given)}]})
        with httpx.Client(transport=httpx.MockTransport(provider)) as client:
            reply = client.post("http://127.0.0.1/v1/chat/completions", content=body).json()
        return 1 / 0 if given == 3 else reply["choices"][0]["message"]["content"]

    dataset = [("één", "b"), ({"q": [2]}, "b"), (3, "b"), (4.5, "a")]
    models = {"solver": ["a", {"model": "b", "temperature": 0}]}
    return rolecast.Problem(agent, models, dataset, lambda expected, actual: expected == actual, version=version)


@pytest.mark.parametrize("version", [path.stem[-1] for path in sorted(HERE.glob("format_?.sql"))])
async def test_a_store_of_each_format_reports_resumes_and_serves_its_cache(tmp_path, version):
    engine, requests = {"store": tmp_path / "old.db"}, []
    with closing(sqlite3.connect(engine["store"])) as db:
        db.executescript((HERE / f"format_{version}.sql").read_text("utf-8"))
    stored = load_results(engine["store"])
    stored.to_html(tmp_path / "report.html")
    resumed = await search(fixed_problem(requests), engine=engine)
    rerun = await search(fixed_problem(requests, version="2"), engine=engine)
    for results in (stored, resumed, rerun):
        figures = [(combo.models["solver"], combo.score, combo.failures) for combo in results.combos]
        assert figures == [("b", 0.5, 1), ("a", 0.25, 1)]
    assert (resumed.search_id, resumed.reused, requests) == (stored.search_id, 8, [])
    assert stored.spent_usd == resumed.spent_usd == pytest.approx(8 * CALL_USD)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, (HERE / f"format_{FORMAT}.sql").open("x", encoding="utf-8") as file:
        asyncio.run(search(fixed_problem([]), "auto", {"store": f"{folder}/s.db"}))
        with closing(sqlite3.connect(f"{folder}/s.db")) as db:
            dump = "\n".join(db.iterdump()).replace(f"{HERE}/", "")
        file.write(f"PRAGMA application_id = {APPLICATION_ID};\nPRAGMA user_version = {FORMAT};\n{dump}\n")
