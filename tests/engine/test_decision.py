"""The decision, as a user of the Engine meets it. The agents here are simulated."""

import json
import random

import pytest

import rolecast
from rolecast.engine.results import load_results
from tests.searching import by_label, same, search

PRICES = {"large": 0.01, "medium": 0.003, "small": 0.001, "tiny": 0.0002}
BASELINE = {"solver": "large"}


def agent_with(accuracy):
    """Each model is right on its share of the rows, and a weaker one only where the stronger are."""

    async def agent(models, given):
        rolecast.charge(PRICES[models["solver"]])
        return given if random.Random(given).random() < accuracy[models["solver"]] else -1

    return agent


def problem(accuracy, count=400, models=None, eval_fn=same, rows=None):
    rows = rows or [(i, i) for i in range(count)]
    return rolecast.Problem(agent_with(accuracy), {"solver": list(models or accuracy)}, rows, eval_fn, version="1")


LADDER = {"large": 0.8, "medium": 0.8, "small": 0.8, "tiny": 0.5}


async def test_match_proves_the_cheapest_that_holds_and_every_copy_of_the_decision_agrees(tmp_path):
    async with rolecast.Engine(tmp_path / "runs.db") as engine:
        async with engine.search(problem(LADDER), goal="match:0.05", baseline=BASELINE) as running:
            events = [event async for event in running]
            results = await running.results()
        async with engine.search(problem(LADDER), goal="match:0.05", baseline=BASELINE, seed=7) as running:
            again = await running.results()
    decision = results.decision
    assert (decision.status, results.best.models, results.stop_reason) == ("proven", {"solver": "small"}, "confident")
    assert decision.claim == "The pick fails on at most 5 more inputs in 100 than today's setup does."
    assert "measured, not proven: it costs 90% less" in decision.reason
    assert (decision.saving, decision.margin <= 0.05, decision.chance >= 0.95) == (pytest.approx(0.9), True, True)
    assert results.spent_usd < 400 * PRICES["large"]
    assert decision == events[-1].decision == load_results(tmp_path / "runs.db").decision == again.decision
    assert again.evaluations == again.reused == results.evaluations
    as_json = json.loads(json.dumps(results.to_dict(), allow_nan=False))
    assert as_json["decision"] == json.loads(json.dumps(events[-1].to_dict()))["decision"]


async def test_a_budget_that_only_reaches_the_baseline_says_nothing_of_the_others():
    perfect = problem({"large": 1, "small": 1})
    results = await search(perfect, "auto", goal="match:0.05", baseline=BASELINE, budget_usd=0.005)
    assert (results.stop_reason, list(by_label(results))) == ("budget", ["large"])
    assert results.decision.reason == "Only today's setup has a score yet."


async def test_with_nothing_to_prove_match_stops_by_itself_and_keeps_the_baseline():
    results = await search(
        problem({"large": 0.9, "small": 0.6, "tiny": 0.4}, 2000), "auto", goal="match:0.03", baseline=BASELINE
    )
    assert (results.decision.status, results.best.models, results.stop_reason) == ("open", BASELINE, "complete")
    assert (results.decision.contender, results.decision.more_rows) == (None, None)
    assert results.spent_usd < 0.15 * 2000 * PRICES["large"]


async def test_too_few_rows_give_the_margin_that_they_prove_and_the_rows_asked_for_finish_the_proof(tmp_path):
    settings = {"goal": "match:0.03", "baseline": BASELINE, "engine": {"store": tmp_path / "runs.db"}}
    first = await search(problem(LADDER, 70), "auto", **settings)
    decision = first.decision
    assert (decision.status, first.best.models, decision.contender.models) == ("open", BASELINE, {"solver": "small"})
    assert 0.03 < decision.margin < 0.12
    assert decision.new_rows == decision.more_rows
    assert decision.more_usd == pytest.approx(decision.more_rows * 0.011)
    second = await search(problem(LADDER, 70 + 2 * decision.new_rows), "auto", **settings)
    assert (second.decision.status, second.reused) == ("proven", first.evaluations)
    assert second.decision.rows > 70 + decision.more_rows / 2


async def test_a_search_that_its_budget_stops_carries_on_to_the_proof(tmp_path):
    settings = {"goal": "match:0.05", "baseline": BASELINE, "engine": {"store": tmp_path / "runs.db"}}
    runs = [await search(problem(LADDER), "auto", budget_usd=usd, **settings) for usd in (0.1, 0.5, 4)]
    assert [run.decision.status for run in runs] == ["open", "open", "proven"]
    assert [run.stop_reason for run in runs[:2]] == ["budget", "budget"]


async def test_an_added_candidate_is_tried_with_what_is_left_of_the_error(tmp_path):
    settings = {"goal": "match:0.05", "baseline": BASELINE, "engine": {"store": tmp_path / "runs.db"}}
    first = await search(problem(LADDER, models=["large", "medium"]), "auto", **settings)
    second = await search(problem(LADDER, models=["small", "large", "medium"]), "auto", **settings)
    assert [run.best.models["solver"] for run in (first, second)] == ["medium", "small"]
    before, after = (run._evidence.reader.spec.stakes for run in (first, second))
    assert after.left < before.left / 2
    given = sum(stake.alpha for stake in after.placed) + after.blankets[0].alpha * 2 + after.blankets[1].alpha * 3
    assert given + after.left == pytest.approx(0.05)


@pytest.mark.parametrize("method", ["brute_force", "successive_halving", "epsilon_lucb"])
async def test_match_is_proven_after_any_method(method):
    results = await search(problem({"large": 0.8, "small": 0.8}, 150), method, goal="match:0.1", baseline=BASELINE)
    assert (results.decision.status, results.best.models) == ("proven", {"solver": "small"})


async def test_match_names_what_it_lacks():
    with pytest.raises(rolecast.ConfigError, match="needs a combination to match"):
        await search(problem(LADDER), "auto", goal="match:0.03")
    stars = problem(LADDER, eval_fn=lambda expected, actual: 5 if expected == actual else 1)
    with pytest.raises(rolecast.ConfigError, match=r"score of 5.*score_range"):
        await search(stars, "auto", goal="match:0.2", baseline=BASELINE)
    results = await search(stars, "auto", goal="match:0.2", baseline=BASELINE, score_range=(1, 5))
    assert (results.decision.status, results.best.models) == ("proven", {"solver": "small"})


@pytest.mark.parametrize(("method", "level", "status"), [("auto", 0.6, "proven"), ("brute_force", 0.78, "open")])
async def test_above_is_proven_only_with_room_to_spare(method, level, status):
    results = await search(problem({"large": 0.8, "small": 0.8, "tiny": 0.3}, 200), method, goal=f"above:{level}")
    assert (results.decision.status, results.best.models) == (status, {"solver": "small"})


async def test_above_on_scores_of_unknown_range_picks_as_ever_and_asks_for_the_range():
    stars = problem(LADDER, 40, eval_fn=lambda expected, actual: 5 if expected == actual else 1)
    results = await search(stars, goal="above:2")
    assert (results.decision.status, results.best.models) == ("open", {"solver": "tiny"})
    assert "score_range" in results.decision.reason


async def test_when_every_output_scores_nothing_there_is_nothing_worth_picking():
    results = await search(problem({"large": 0, "small": 0}, 40))
    assert (results.decision.status, results.decision.chance) == ("none", 0)


async def test_a_whole_table_is_likely_from_thirty_distinct_rows():
    small, large = [await search(problem({"large": 0.9, "tiny": 0.4}, count)) for count in (20, 30)]
    assert (small.decision.status, small.decision.new_rows) == ("open", 10)
    assert (large.decision.status, large.decision.chance) == ("likely", 1)


async def test_copies_of_a_row_count_once():
    rows = [(i, i) for i in range(10)] * 10
    results = await search(problem({"large": 1}, rows=rows, eval_fn=lambda expected, actual: expected % 2))
    low, high = results.best.interval
    assert (high - low) / 2 == pytest.approx(0.26, abs=0.01)
    assert (results.decision.status, results.decision.rows) == ("open", 10)
    assert "10 distinct rows" in results.warnings[0]


@pytest.mark.parametrize(("method", "goal"), [("brute_force", "best"), ("auto", "best"), ("auto", "match:0.05")])
async def test_nothing_wins_on_rows_that_were_not_graded(method, goal, tmp_path):
    async def agent(models, given):
        rolecast.charge(PRICES[models["solver"]])
        if models["solver"] == "tiny":
            return "mumble" if given % 5 < 2 else given
        return given if given % 10 else -1

    def judge(expected, actual):
        if actual == "mumble":
            raise ValueError("no verdict")
        return expected == actual

    asked = rolecast.Problem(agent, {"solver": ["large", "tiny"]}, [(i, i) for i in range(100)], judge)
    results = await search(asked, method, goal=goal, baseline=BASELINE, engine={"store": tmp_path / "runs.db"})
    assert results.best.models == BASELINE
    assert by_label(results)["tiny"].ungraded > 0
    assert load_results(tmp_path / "runs.db").decision == results.decision


async def test_five_roles_on_a_small_budget_end_open_with_a_pick_that_ran():
    async def agent(models, given):
        rolecast.charge(sum(PRICES[model] for model in models.values()))
        return given if random.Random(f"{models} {given}").random() < 0.7 else -1

    roles = {f"role{number}": list(PRICES) for number in range(5)}
    asked = rolecast.Problem(agent, roles, [(i, i) for i in range(100)], same)
    results = await search(asked, "auto", goal="within:0.03", budget_usd=1.5)
    assert (results.decision.status, results.decision.chance < 0.9) == ("open", True)
    assert results.best.n == results.decision.rows >= 1


@pytest.mark.parametrize(("crashes", "cause"), [(True, "failed"), (False, "got the lowest score")])
async def test_to_match_a_baseline_that_gets_nothing_right_proves_nothing(crashes, cause):
    async def agent(models, given):
        rolecast.charge(PRICES[models["solver"]])
        if models == BASELINE and crashes:
            raise ValueError("misconfigured")
        return -1 if models == BASELINE else given

    asked = rolecast.Problem(agent, {"solver": ["large", "small"]}, [(i, i) for i in range(200)], same)
    results = await search(asked, "auto", goal="match:0.05", baseline=BASELINE)
    assert (results.decision.status, results.evaluations < 100) == ("none", True)
    assert results.decision.claim.startswith(f"Every run of the baseline {cause}")


async def test_a_proof_by_a_new_scorer_starts_on_the_rows_that_were_paid_for(tmp_path):
    options = {"engine": {"store": tmp_path / "runs.db"}, "goal": "match:0.1", "baseline": BASELINE}
    first, _ = [await search(problem(LADDER, count), "auto", **options) for count in (200, 400)]
    regraded = await search(problem(LADDER, 400, eval_fn=lambda a, b: int(a == b)), "auto", **options)
    assert regraded.decision.status == "proven"
    assert regraded.spent_usd < first.spent_usd / 2  # a step or two of rows are under way when the proof ends
