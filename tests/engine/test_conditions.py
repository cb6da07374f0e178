"""The conditions of a proof, through the Engine. `tests/cli/test_proofs.py` has those that start from `init`."""

import functools
import itertools
import json
import os
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest

import rolecast
from bench import advice, agents
from rolecast.core.tools import ACTIONS
from rolecast.engine.results import load_results
from tests.loopback import CALL_USD, PRICES
from tests.searching import ROOT, numbers, same, search
from tests.store.test_releases import releases  # noqa: F401

MODELS = {"solver": ["dear", "cheap"]}
MATCH = {"method": "auto", "goal": "match:0.1", "baseline": {"solver": "dear"}}
RUN_USD = {"dear": 0.01, "cheap": 0.001}
ON_THE_WIRE = {"model_prices": PRICES | {"dear": {"input_price": 10, "output_price": 20}, "cheap": PRICES["a"]}}


def charging(answer):
    async def agent(models, given):
        rolecast.charge(RUN_USD[models["solver"]])
        return answer(models["solver"], given)

    return agent


def unmet(results):
    assert results.decision.status != "proven"
    return {each.condition for each in results.decision.unmet}


async def test_a_constant_that_is_within_the_margin_asks_for_a_smaller_one():
    skewed = charging(lambda model, given: "rare" if given % 12 == 0 else "usual")
    problem = rolecast.Problem(skewed, MODELS, inputs=range(600), eval_fn=same, version="1")
    results = await search(problem, **MATCH)
    assert unmet(results) == {"sensitivity"}
    assert "smaller margin" in results.decision.unmet[0].remedy
    assert (await search(problem, **MATCH | {"goal": "match:0.03"})).decision.status == "proven"


@pytest.mark.parametrize("goal", ["match:0.1", "above:0.8"])
@pytest.mark.parametrize("is_blind", [True, False])
async def test_a_scorer_of_the_users_that_asks_a_judge_is_checked_though_there_are_labels(chat, goal, is_blind):
    chat.reply = lambda model, prompt: str(is_blind or len(set(prompt.split())) == 1)

    def judged(expected, actual):
        return chat.ask("a", f"{expected} {actual}") == "True"

    problem = rolecast.Problem(charging(lambda model, given: given), MODELS, numbers(120), judged, version="1")
    results = await search(problem, **MATCH | {"goal": goal})
    assert unmet(results) == {"sensitivity"} if is_blind else results.decision.status == "proven"


@pytest.mark.parametrize("seed", range(5))
async def test_a_scorer_that_passes_nearly_everything_is_found_in_a_few_dozen_rows(seed):
    def lenient(expected, actual):
        return expected == actual or random.Random(f"{seed} {expected} {actual}").random() < 0.95

    problem = rolecast.Problem(charging(lambda model, n: n), MODELS, inputs=range(400), eval_fn=lenient, version="1")
    results = await search(problem, **MATCH | {"goal": "match:0.05"})
    assert (unmet(results), results.decision.controls < 70) == ({"sensitivity"}, True)


async def test_a_rare_expected_label_is_looked_for_in_the_whole_dataset():
    rows = [(n, "fraud" if n % 500 == 0 else "ab"[n % 2]) for n in range(2000)]
    agent = charging(lambda model, given: rows[given][1] if model == "dear" else "ab"[given % 2])
    results = await search(rolecast.Problem(agent, MODELS, rows, same, version="1"), **MATCH)
    assert unmet(results) == {"sensitivity"}
    assert ("'fraud'" in results.decision.reason, results.evaluations < 400) == (True, True)


async def test_reading_labels_stays_within_the_budget_and_the_claim_says_how_far_it_got():
    problem = rolecast.Problem(charging(lambda model, n: n % 3), MODELS, inputs=range(900), eval_fn=same, version="1")
    results = await search(problem, **MATCH, budget_usd=2)
    assert (results.decision.status, results.spent_usd <= 2) == ("proven", True)
    assert 20 < int(re.search(r"rarer than about 1 in (\d+)", results.decision.claim)[1]) < 50


@pytest.mark.parametrize(
    ("kinds", "rows", "budget_usd", "repeats"),
    [
        (3, "inputs", 0.9, 1),
        (40, "inputs", 0.9, 1),
        (999, "inputs", 0.9, 1),
        (90, "dataset", 0.4, 1),
        (999, "dataset", 1.3, 3),
    ],
)
async def test_an_open_proof_says_what_it_costs_to_finish(tmp_path, kinds, rows, budget_usd, repeats):
    given = range(900) if rows == "inputs" else [(n, n % kinds) for n in range(900)]
    problem = rolecast.Problem(charging(lambda model, n: n % kinds), MODELS, **{rows: given}, eval_fn=same, version="1")
    # With more slots, the spend would include however many runs were in flight when the proof was complete.
    options = MATCH | {"engine": {"store": tmp_path / "s.db", "max_concurrent": 1}, "seed": 0, "repeats": repeats}
    stopped = await search(problem, **options, budget_usd=budget_usd)
    finished = await search(problem, **options)
    assert (stopped.decision.status, finished.decision.status) == ("open", "proven")
    assert stopped.decision.more_usd == pytest.approx(finished.spent_usd - stopped.spent_usd, rel=0.35)


async def test_labelled_rows_on_which_every_model_raises_are_no_evidence():
    agent = charging(lambda model, given: given if given % 5 < 2 else 1 / 0)
    assert unmet(await search(rolecast.Problem(agent, MODELS, numbers(400), same, version="1"), **MATCH)) == {"traffic"}


async def test_good_scores_do_not_make_up_for_wrong_actions():
    def graded(expected, actual):
        return {"score": 1, ACTIONS: actual}

    agent = charging(lambda model, given: model == "dear" or given % 4 > 0)
    assert unmet(await search(rolecast.Problem(agent, MODELS, numbers(400), graded, version="1"), **MATCH)) == {
        "margin"
    }


async def test_a_saving_is_measured_and_its_interval_shows_a_few_dear_runs():
    async def agent(models, given):
        rolecast.charge(RUN_USD[models["solver"]] * (30 if models["solver"] == "cheap" and given % 20 == 0 else 1))
        return given

    results = await search(rolecast.Problem(agent, MODELS, numbers(400), same, version="1"), **MATCH)
    decision = results.decision
    assert decision.saving == pytest.approx(1 - results.best.cost_usd / RUN_USD["dear"], abs=0.02)
    low, high = decision.saving_interval
    assert (decision.status, low < decision.saving < high, high - low > 0.1) == ("proven", True, True)
    assert "less" not in decision.claim
    assert f"on {decision.saving_rows} inputs" in decision.reason


def two_roles(agent, rows=300):
    roles = {name: rolecast.Role(model="dear", message=name) for name in ("main", "side")}
    return rolecast.Problem(agent, {name: ["cheap"] for name in roles}, numbers(rows), same, roles=roles, version="1")


@pytest.mark.parametrize(("side_first", "every"), [(True, 1), (False, 1), (True, 2)])
async def test_a_memoised_role_on_labelled_rows_stays_at_its_full_cost(chat, tmp_path, side_first, every):
    chat.reply = lambda model, prompt: "bad" if model == "cheap" and "side" in prompt else prompt.split()[-1]
    side = functools.cache(lambda given: chat.ask("dear", f"side {given}") if given % every == 0 else "")

    def agent(given):
        if side_first:
            side(given)
        answer = int(chat.ask("dear", f"main {given}"))
        return None if side(given) == "bad" else answer

    options = MATCH | {"baseline": {"main": "dear", "side": "dear"}, "engine": ON_THE_WIRE | {"store": tmp_path / "s"}}
    results = await search(two_roles(agent), **options, seed=0)
    decision, todays = results.decision, results.baseline.other
    assert (results.best.models, decision.kept_roles) == ({"main": "cheap", "side": "dear"}, ("side",))
    assert todays.observed == 1  # no candidate's reply got into the memo
    assert todays.cost_usd == pytest.approx(10 * CALL_USD * (1 + 1 / every), rel=0.15 * (every - 1) + 1e-6)
    assert todays.cost_usd - results.best.cost_usd == pytest.approx(9 * CALL_USD)
    assert decision.saving == pytest.approx(9 * CALL_USD / todays.cost_usd)
    paid = len(chat.requests)
    assert load_results(tmp_path / "s").decision == decision
    assert ((await search(two_roles(agent), **options, seed=0)).decision, len(chat.requests)) == (decision, paid)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("every", [4, 6])
async def test_so_does_one_that_few_rows_reach(chat, every, seed):
    chat.reply = lambda model, prompt: prompt.split()[-1]
    side = functools.cache(lambda given: chat.ask("dear", f"side {given}") if given % every == 0 else "")

    def agent(given):
        side(given)
        return int(chat.ask("dear", f"main {given}"))

    options = MATCH | {"baseline": {"main": "dear", "side": "dear"}, "engine": ON_THE_WIRE}
    results = await search(two_roles(agent), **options, seed=seed)
    assert results.best.models == {"main": "cheap", "side": "dear"}
    assert results.baseline.other.cost_usd - results.best.cost_usd == pytest.approx(9 * CALL_USD)
    assert results.decision.saving == pytest.approx(0.9 / (1 + 1 / every), abs=0.1)


async def test_a_role_that_only_todays_model_calls_for_is_not_taken_for_a_memoised_one(chat):
    chat.reply = lambda model, prompt: prompt.split()[-1] + " unsure" * (model == "dear" and "main" in prompt)

    def agent(given):
        answer = chat.ask("dear", f"main {given}")
        return int(chat.ask("dear", f"side {answer} {given}") if "unsure" in answer else answer)

    results = await search(
        two_roles(agent), **MATCH | {"baseline": {"main": "dear", "side": "dear"}}, engine=ON_THE_WIRE
    )
    assert (results.decision.status, results.decision.saving) == ("proven", pytest.approx(0.95))


async def test_scores_that_shared_replies_between_rows_are_made_again_for_a_proof(chat, tmp_path):
    asked = itertools.count()
    chat.reply = lambda model, prompt: "wrong" if model == "cheap" and next(asked) % 10 > 6 else "right"

    def agent(models, given):
        return given if chat.ask(models["solver"], given % 3) == "right" else None

    problem, engine = rolecast.Problem(agent, MODELS, numbers(100), same), ON_THE_WIRE | {"store": tmp_path / "s.db"}
    lucky = await search(problem, engine=engine)
    assert ([combo.score for combo in lucky.combos], len(chat.requests)) == ([1, 1], 6)
    results = await search(problem, engine=engine, **MATCH)
    assert (results.decision.status, results.best.models) == ("open", {"solver": "dear"})
    assert load_results(tmp_path / "s.db").decision == results.decision


async def test_scores_that_cannot_be_checked_against_the_agent_prove_nothing(chat, tmp_path):
    chat.reply = lambda model, prompt: prompt.split()[-1]
    words = random.Random(0)

    def agent(models, given):
        example = " ".join(words.choices("ghijklmnop", k=words.randrange(3, 30)))
        return int(chat.ask(models["solver"], f"For example {example}: {given}"))

    problem, engine = rolecast.Problem(agent, MODELS, numbers(100), same), ON_THE_WIRE | {"store": tmp_path / "s.db"}
    assert (await search(problem, engine=engine, **MATCH)).decision.status == "proven"
    paid = len(chat.requests)
    resumed = await search(problem, engine=engine, **MATCH)
    assert (unmet(resumed), len(chat.requests)) == ({"freshness"}, paid)
    assert "fresh=True" in resumed.decision.reason


async def test_the_forecast_after_an_edit_leaves_out_what_the_old_prompt_cost(chat, tmp_path):
    chat.reply = lambda model, prompt: prompt.split()[-1]
    prompt = tmp_path / "prompt.txt"

    def agent(models, given):
        return int(chat.ask(models["solver"], f"{prompt.read_text()} {given}"))

    problem, engine = rolecast.Problem(agent, MODELS, numbers(35), same), ON_THE_WIRE | {"store": tmp_path / "s.db"}
    for text in ("Repeat", "Say again"):
        prompt.write_text(text)
        results = await search(problem, engine=engine, **MATCH | {"goal": "match:0.03"})
    assert results.resumed_usd > 0
    assert results.decision.more_usd == pytest.approx(results.decision.more_rows * 11 * CALL_USD)


@pytest.mark.parametrize(
    ("scenario", "conditions", "is_free"),
    [
        ("labelled", set(), True),
        ("unlabelled", {"sensitivity"}, True),
        ("three prompts", {"sensitivity", "changes"}, False),
    ],
)
def test_an_earlier_releases_proof_loads_and_names_the_conditions_that_it_does_not_meet(
    releases,  # noqa: F811
    chat,
    tmp_path,
    scenario,
    conditions,
    is_free,
):
    def run(code):
        command = [sys.executable, Path(__file__).with_name("earlier_proof.py"), tmp_path / "s.db", chat.url, scenario]
        done = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(code)}, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.split()[-1]

    chat.reply = lambda model, prompt: prompt
    assert run(releases[2]) == "proven"
    paid, decision = len(chat.requests), json.loads(json.dumps(load_results(tmp_path / "s.db").to_dict()))["decision"]
    assert {each["condition"] for each in decision["unmet"]} == conditions
    assert decision["status"] == ("open" if conditions else "proven")
    assert (run(ROOT), len(chat.requests) == paid) == ("proven", is_free)


@pytest.mark.parametrize("seed", [0, 4])
async def test_drawn_agents_are_advised_no_change_that_is_past_the_margin(seed):
    agent = agents.draw(seed, size=800)
    results = await advice.searched(agent)
    assert results.decision.status != "proven" or agent.harm(results.best.models) <= agents.MARGIN
