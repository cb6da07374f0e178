"""Today's model is about to be shut down, so `match` must prove a replacement, whatever it costs."""

import asyncio
import json
from datetime import date
from functools import partial

import pytest
from aiohttp import web

import rolecast
from rolecast.core.calls import Call
from rolecast.core.results import ModelEnd
from rolecast.discover import Discovered
from rolecast.engine.results import load_results
from rolecast.replay.estimate import forecast
from rolecast.selectors.pilot import Pilot
from rolecast.selectors.registry import make_selector
from tests.loopback import ChatServer
from tests.searching import numbers, same, search

RUN_USD = {"old": 0.001, "old-mini": 0.0002, "poor": 0.0005, "cheap": 0.0004, "new": 0.003, "huge": 0.03}
ENDS = {"old": "2031-03-01", "old-mini": "2031-03-01"}
OLD = ModelEnd("solver", "old", "2031-03-01")
MATCH = {"method": "auto", "goal": "match:0.1", "ends": ENDS}


@pytest.fixture(autouse=True)
def today(monkeypatch):
    monkeypatch.setenv("ROLECAST_TODAY", "2031-01-01")


def problem(rows=400, ran=None, prices=RUN_USD, **models):
    """Every model but `poor` is always right."""

    async def agent(chosen, given):
        for model in chosen.values():
            if model in prices:
                rolecast.charge(prices[model])
        if ran is not None:
            ran.append(chosen)
        return -1 if "poor" in chosen.values() and given % 2 else given

    return rolecast.Problem(agent, models, numbers(rows), same, version="1")


def moving(problem, **options):
    return search(
        problem, **MATCH | {"baseline": {role: listed[0] for role, listed in problem.models.items()}} | options
    )


@pytest.mark.parametrize("seed", range(3))
async def test_the_cheapest_lasting_replacement_is_proven_though_it_is_dearer(seed):
    ran = []
    results = await moving(problem(ran=ran, solver=["old", "old-mini", "poor", "new", "huge"]), seed=seed)
    decision = results.decision
    assert (decision.status, results.best.models) == ("proven", {"solver": "new"})
    assert (decision.forced, decision.ending, decision.payback_runs) == (True, (OLD,), None)
    assert decision.saving == pytest.approx(-2) and 3 < decision.max_cost_ratio < 4
    assert "2031-03-01" in decision.reason
    assert {"solver": "old-mini"} not in ran


@pytest.mark.parametrize("budget_usd", [None, 10])
async def test_a_replacement_that_is_thirty_times_as_dear_is_proven_too(budget_usd):
    results = await moving(problem(solver=["old", "poor", "huge"]), goal="match:0.05", budget_usd=budget_usd)
    assert (results.decision.status, results.best.models) == ("proven", {"solver": "huge"})


async def test_a_cheaper_replacement_wins_and_needs_no_cost_ratio():
    results = await moving(problem(solver=["old", "new", "cheap"]))
    assert (results.best.models, results.decision.max_cost_ratio) == ({"solver": "cheap"}, None)


async def test_only_the_role_whose_model_ends_must_move():
    results = await moving(problem(planner=["cheap", "huge"], solver=["old", "new"]))
    assert (results.decision.status, results.best.models) == ("proven", {"planner": "cheap", "solver": "new"})


async def test_every_ending_role_moves_in_a_space_too_large_to_try_whole():
    ran = []
    results = await moving(problem(ran=ran, **{name: ["old", "cheap", "new", "huge"] for name in "abcde"}))
    assert results.decision.status == "proven" and "old" not in results.best.models.values()
    assert {list(chosen.values()).count("old") for chosen in ran} == {0, 5}


@pytest.mark.parametrize("seed", range(3))
async def test_the_cheapest_replacement_is_found_though_the_first_sample_of_a_large_space_lacks_it(seed):
    results = await moving(
        problem(
            **{name: ["old", "cheap", "new", "huge", "new-2"] for name in "abcd"}, prices=RUN_USD | {"new-2": 0.002}
        ),
        seed=seed,
    )
    assert (results.decision.status, set(results.best.models.values())) == ("proven", {"cheap"})


async def test_a_replacement_that_falls_short_is_not_proven_and_staying_is_not_advised(capsys):
    results = await moving(problem(solver=["old", "poor"]))
    assert (results.decision.status, results.best.models) == ("open", {"solver": "poor"})
    results.print_summary()
    assert "2031-03-01" in (summary := capsys.readouterr().out) and "Keep" not in summary


async def test_too_few_rows_leave_the_nearest_replacement_open():
    results = await moving(problem(12, solver=["old", "new"]))
    assert (results.decision.status, results.best.models) == ("open", {"solver": "new"})
    assert results.decision.new_rows > 0


async def test_a_scorer_that_passes_anything_still_proves_nothing():
    agent = problem(solver=["old", "new"]).agent
    blind = rolecast.Problem(agent, {"solver": ["old", "new"]}, inputs=range(200), eval_fn=lambda a, b: 1, version="1")
    results = await moving(blind)
    assert (results.decision.status, results.best) == ("none", None)
    assert [each.condition for each in results.decision.unmet] == ["sensitivity"]


async def test_a_replacement_is_proven_where_no_cost_is_known():
    results = await moving(problem(prices={}, solver=["old", "new"]))
    assert (results.decision.status, results.best.models, results.decision.saving) == (
        "proven",
        {"solver": "new"},
        None,
    )


async def test_with_no_lasting_candidate_the_search_is_as_before_and_names_both_dates():
    results = await moving(problem(solver=["old", "old-mini"]))
    assert (results.decision.status, results.decision.forced) == ("proven", False)
    assert [end.model for end in results.decision.ending] == ["old", "old-mini"]


async def test_another_goal_names_the_date_too(tmp_path):
    store = {"store": tmp_path / "s.db"}
    results = await moving(problem(40, solver=["old", "poor"]), goal="best", engine=store)
    assert (results.decision.ending, results.decision.forced) == ((OLD,), False)
    assert load_results(tmp_path / "s.db").decision.ending == (OLD,)


@pytest.mark.parametrize(("end", "pick"), [(date(2031, 4, 1), "new"), ("2031-04-02", "old"), ("never", "old")])
async def test_a_move_is_forced_from_90_days_before_the_end(end, pick):
    assert (await moving(problem(solver=["old", "new"]), ends={"old": end})).best.models == {"solver": pick}


async def test_the_shipped_dates_apply_unless_the_user_gives_others():
    named = problem(prices={"gpt-4o": 0.001, "new": 0.002}, solver=["gpt-4o", "new"])
    assert (await moving(named)).best.models == {"solver": "new"}
    assert (await moving(named, ends={"gpt-4o": "never"})).best.models == {"solver": "gpt-4o"}


@pytest.mark.parametrize("ends", [{"old": "03/01/2031"}, {"old": None}, ["old"]])
async def test_a_wrong_date_is_refused(ends):
    with pytest.raises(rolecast.ConfigError, match="2027-03-31"):
        await moving(problem(solver=["old", "new"]), ends=ends)


async def test_a_loaded_search_has_the_same_decision_on_any_date_and_a_resume_has_todays(each_store, monkeypatch):
    asked, store = problem(solver=["old", "old-mini", "new"]), {"store": each_store}
    picks = []
    for ran_on, loaded_on in (("2030-01-01", "2031-02-01"), ("2031-02-01", "2030-01-01")):
        monkeypatch.setenv("ROLECAST_TODAY", ran_on)
        results = await moving(asked, engine=store)
        monkeypatch.setenv("ROLECAST_TODAY", loaded_on)
        assert load_results(each_store).decision == results.decision
        picks.append((results.decision.status, results.best.models["solver"]))
    assert picks == [("proven", "old-mini"), ("proven", "new")]
    assert json.loads(json.dumps(results.to_dict()))["decision"]["ending"][0]["date"] == "2031-03-01"


@pytest.mark.parametrize(("provider", "is_forced"), [("openai", True), ("azure", False)])
async def test_the_date_is_that_of_the_provider_which_discovery_saw(chat, monkeypatch, provider, is_forced):
    monkeypatch.setenv("ROLECAST_TODAY", "2027-01-02")
    calls = {"solver": [Call(provider, "gpt-4o", None, None, 0, 0)]}
    roles = Discovered({"solver": rolecast.Role(model="gpt-4o")}, calls, ())
    asked = rolecast.Problem(partial(chat.ask, "gpt-4o"), {"solver": ["gpt-4o", "a"]}, numbers(2), same, roles=roles)
    assert (await moving(asked)).decision.forced == is_forced


async def test_the_estimate_covers_the_proof_of_a_dearer_replacement():
    asked = problem(3000, solver=["old", "huge"])
    await moving(asked, method=(pilot := Pilot()))
    least, most = forecast(pilot, make_selector("auto", {}), 20)[0].cost_usd
    assert most > 700 * RUN_USD["huge"] > least  # the longest proof at this margin has 750 rows


class Retiring(ChatServer):
    is_gone = False

    async def handle(self, request):
        if self.is_gone and (await request.json())["model"] == "old":
            error = {"code": "model_not_found", "message": "The model `old` does not exist."}
            return web.json_response({"error": error}, status=404)
        return await super().handle(request)


async def test_stored_outputs_remain_the_reference_once_the_model_is_gone(tmp_path):
    prices = {name: {"input_price": 1000 * usd, "output_price": 0} for name, usd in RUN_USD.items()}
    engine = {"store": tmp_path / "s.db", "model_prices": prices}
    with Retiring() as server:
        server.reply = lambda model, prompt: f"answer {prompt}"

        def asking(*models):
            agent, roles = lambda given: server.ask("old", given), {"solver": rolecast.Role(model="old")}
            return rolecast.Problem(
                agent, {"solver": models}, inputs=range(300), eval_fn=same, roles=roles, version="1"
            )

        first = await moving(asking("old", "huge"), engine=engine, goal="match:0.05")
        first.to_yaml(export := tmp_path / "best.yaml")
        server.is_gone = True
        check = partial(rolecast.check, asking("old", "huge"), export, against=engine["store"])
        assert (await asyncio.to_thread(check, engine={"model_prices": prices}, baseline={"solver": "old"})).passed
        # A candidate that is added later has little of the error left, so the stored rows prove only a wider margin.
        for margin, pick in ((0.05, "huge"), (0.1, "new")):
            later = await moving(asking("old", "huge", "new"), engine=engine, goal=f"match:{margin}")
            assert (later.decision.status, later.best.models, later.decision.unrun_rows) == (
                "proven",
                {"solver": pick},
                0,
            )
