"""`rolecast.check`, as a pytest suite uses it. The agent is simulated."""

import asyncio
import json
import random

import pytest

import rolecast
from tests.searching import same, search

MODEL = {"right": 0.9, "usd": 0.001, "runs": 0}


async def agent(models, given):
    MODEL["runs"] += 1
    rolecast.charge(MODEL["usd"])
    return given if random.Random(given).random() < MODEL["right"] else -1


PROBLEM = rolecast.Problem(agent, {"solver": ["small"]}, [(i, i) for i in range(300)], same, version="1")


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    folder = tmp_path_factory.mktemp("check")
    asyncio.run(search(PROBLEM, engine={"store": folder / "runs.db"})).to_yaml(folder / "best.yaml")
    return lambda **more: rolecast.check(PROBLEM, folder / "best.yaml", against=folder / "runs.db", **more)


def test_an_unchanged_agent_passes_and_a_worse_or_dearer_one_fails_with_the_cause(check, monkeypatch):
    assert check().drift.n == 300
    monkeypatch.setitem(MODEL, "right", 0.7)
    worse = check()
    assert (bool(worse), worse.drift.failed) == (False, ("score",))
    assert "PAST ITS LIMIT" in repr(worse)
    monkeypatch.setitem(MODEL, "usd", 0.002)
    assert check(max_score_drop=0.5).drift.failed == ("cost",)


@pytest.mark.parametrize("goal", ["match:0.05", "above:0.75"])
def test_a_proof_stops_as_soon_as_it_is_made(check, goal, monkeypatch):
    monkeypatch.setitem(MODEL, "runs", 0)
    found = check(goal=goal)
    assert (found.passed, found.decision.status) == (True, "proven")
    assert found.decision.rows == MODEL["runs"] < 200
    assert json.loads(json.dumps(found.to_dict()))["decision"]["status"] == "proven"


def test_a_drop_passes_only_inside_the_margin(check, monkeypatch):
    monkeypatch.setitem(MODEL, "right", 0.83)
    found = check(goal="match:0.03")
    assert (found.passed, found.decision.status) == (False, "open")
    assert 0.07 < found.decision.margin < 0.2
    assert check(goal="match:0.2")


@pytest.mark.parametrize(
    ("given", "cause"),
    [({"goal": "best"}, "can prove match"), ({"method": "auto"}, "takes no 'method'"), ({"max_cost_rise": -1}, "rise")],
)
def test_a_mistake_is_named_before_anything_runs(check, given, cause, monkeypatch):
    monkeypatch.setitem(MODEL, "runs", 0)
    with pytest.raises(rolecast.ConfigError, match=cause):
        check(**given)
    assert MODEL["runs"] == 0
