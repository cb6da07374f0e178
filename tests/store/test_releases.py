"""Stores that the released code itself has just made open whole, and resume for nothing, even with the cache off."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from aiohttp import web

from rolecast.core.tools import Action
from rolecast.engine.results import load_results
from tests.loopback import ChatServer
from tests.postgres import sql
from tests.searching import ROOT

RELEASES = {1: "5ed5914", 2: "3895454"}


class Provider(ChatServer):
    """Repeats the end of the prompt, and calls the tool if it is offered one."""

    async def handle(self, request):
        self.reply = lambda model, prompt: prompt[prompt.index("row") :]
        reply = json.loads((await super().handle(request)).body)
        if "tools" in await request.json():
            function = {"name": "refund", "arguments": '{"usd": 5}'}
            reply["choices"][0]["message"]["tool_calls"] = [{"id": "1", "type": "function", "function": function}]
        return web.json_response(reply)


@pytest.fixture(scope="module")
def releases(tmp_path_factory):
    folders = {}
    for number, commit in RELEASES.items():
        archive = subprocess.run(["git", "archive", commit, "rolecast"], cwd=ROOT, capture_output=True)
        if archive.returncode:
            pytest.skip("needs a clone with the released commits")
        folders[number] = tmp_path_factory.mktemp(f"format_{number}")
        subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folders[number], check=True)
    return folders


def run(code, *arguments, written_on="2030-01-01"):
    environment = os.environ | {"PYTHONPATH": str(code), "WRITTEN_ON": written_on}
    command = [sys.executable, Path(__file__).with_name("released_search.py"), *arguments]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    figures = json.loads(done.stdout.splitlines()[-1])
    assert Path(figures.pop("code")).is_relative_to(code)
    return figures


@pytest.mark.parametrize(
    ("release", "database", "scenario"),
    [
        (1, "sqlite", "labelled"),
        (2, "sqlite", "labelled"),
        (2, "sqlite", "acting"),
        (2, "sqlite", "tagged"),
        (2, "postgres", "acting"),
        (2, "postgres", "tagged"),
    ],
)
def test_a_released_store_opens_whole_and_resumes_for_nothing(request, releases, tmp_path, release, database, scenario):
    store = request.getfixturevalue("postgres") if database == "postgres" else str(tmp_path / "s.db")
    with Provider() as provider:
        old = run(releases[release], store, provider.url, scenario)
        paid = len(provider.requests)

        def check_loaded():
            loaded = load_results(store)
            assert (loaded.search_id, loaded.evaluations) == (old["search_id"], 24)
            assert loaded.spent_usd == pytest.approx(old["spent_usd"])
            assert {
                combo.models["solver"]: [combo.score, pytest.approx(combo.cost_usd)] for combo in loaded.combos
            } == old["combos"]
            traces = list(loaded.traces({"solver": "cheap"}))
            assert {trace.output for trace in traces} == {f"row {number}" for number in range(12)}
            if scenario == "acting":
                refund = (Action("refund", {"usd": 5}, 0, "solver"),)
                assert {(trace.actions == refund, trace.expected_actions == refund) for trace in traces} == {
                    (True, True)
                }

        check_loaded()
        if database == "postgres":  # reading has left it to the replicas that still run the old release
            assert sql(store, "SELECT version FROM rolecast_format") == [(2,)]
        new = run(ROOT, store, provider.url, scenario)
        assert (len(provider.requests), new["reused"], new["search_id"]) == (paid, 24, old["search_id"])
        check_loaded()
        # With the cache off, the first release kept nothing that today's requests could be compared with.
        assert any("cannot be checked" in warning for warning in new["warnings"]) == (release == 1)
        assert database == "postgres" or Path(store).stat().st_mode & 0o077 == 0
        if release > 1:
            assert run(ROOT, store, provider.url, scenario, written_on="2030-01-02")["reused"] == 24
            assert len(provider.requests) == paid
