"""`rolecast.check` on inputs that the search never saw, and once today's model is gone."""

import asyncio

import pytest

import rolecast
from tests.searching import same, search

WORLD = {}


async def agent(models, given):
    """`small` is wrong on multiples of `WORLD["every"]`. With `WORLD["gone"]`, `large` raises."""
    model = models["solver"]
    WORLD["asked"].add(model)
    if model == "large" and WORLD["gone"]:
        raise LookupError("The model large does not exist.")
    rolecast.charge(0.01 * WORLD["dearer"] if model == "large" else 0.001)
    return -1 if model == "small" and given % WORLD["every"] == 0 else given


def problem(rows, labelled):
    data = {"dataset": [(row, row) for row in rows]} if labelled else {"inputs": list(rows)}
    return rolecast.Problem(agent, {"solver": ["large", "small"]}, eval_fn=same, version="1", **data)


@pytest.fixture
def searched(tmp_path, labelled):
    """A check of a pick that was proven within 0.1 of `large` on the rows 1 to 100."""
    WORLD.update(every=10**6, dearer=1, gone=False, asked=set())
    options = {"engine": {"store": tmp_path / "s.db"}, "goal": "match:0.1", "baseline": {"solver": "large"}}
    results = asyncio.run(search(problem(range(1, 101), labelled), "auto", **options))
    assert results.best.models == {"solver": "small"}
    results.to_yaml(tmp_path / "best.yaml")
    WORLD["asked"].clear()
    return lambda rows, **more: rolecast.check(
        problem(rows, labelled), tmp_path / "best.yaml", against=tmp_path / "s.db", **more
    )


NEW = range(91, 391)  # a few of which the search saw


@pytest.mark.parametrize("labelled", [True, False])
def test_a_pick_is_compared_with_todays_models_within_the_searchs_margin(searched):
    WORLD["every"] = 15
    found = searched(NEW)
    assert (found.passed, found.compared_with, found.drift.n) == (True, "today's models", 300)
    assert found.drift.interval[1] < 0
    assert "today's models" in searched(NEW, goal="match:0.15").decision.claim
    WORLD["every"] = 4
    worse = searched(NEW)
    assert (worse.passed, worse.drift.failed, worse.drift.score) == (False, ("score",), (1, 0.75))
    assert "On new inputs" in repr(worse)


@pytest.mark.parametrize("labelled", [False])
def test_stored_outputs_remain_the_reference_once_todays_model_is_gone(searched):
    WORLD["gone"] = True
    assert searched(range(1, 101), baseline={"solver": "large"}).drift.score == (1, 1)
    assert WORLD["asked"] == {"small"}
    WORLD["every"] = 2
    assert searched(range(1, 101)).drift.failed == ("score",)
    unanswered = searched(NEW)
    assert not unanswered
    assert "check on a log of today's runs" in unanswered.problem


@pytest.mark.parametrize("labelled", [True])
def test_a_model_that_is_gone_is_no_easy_rival(searched):
    WORLD["gone"] = True
    assert searched(NEW).compared_with == "earlier inputs"
    assert searched(NEW)
    assert "nothing to match" in searched(NEW, goal="match:0.1").problem
    WORLD["every"] = 3
    assert searched(NEW).drift.failed == ("score",)


@pytest.mark.parametrize(
    ("today", "pick", "goal"), [("small", "large", "best"), ("large", "small", "above:0.5")], ids=["dearer", "weaker"]
)
def test_a_gap_to_todays_models_that_the_search_saw_is_no_failure(tmp_path, today, pick, goal):
    WORLD.update(every=4, dearer=1, gone=False, asked=set())
    options = {"engine": {"store": tmp_path / "s.db"}, "goal": goal, "baseline": {"solver": today}}
    results = asyncio.run(search(problem(range(1, 101), True), "brute_force", **options))
    assert results.best.models == {"solver": pick}
    results.to_yaml(tmp_path / "best.yaml")

    def check():
        new = problem(range(101, 301), True)
        return rolecast.check(new, tmp_path / "best.yaml", against=tmp_path / "s.db")

    assert (check().drift.failed, check().compared_with) == ((), "today's models")
    WORLD.update(every=2, dearer=1.5)
    assert check().drift.failed == (("cost",) if pick == "large" else ("score",))
