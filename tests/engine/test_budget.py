import asyncio
import random

import pytest

import rolecast
from tests.accounts import Billing
from tests.loopback import CALL_USD, PRICES
from tests.searching import problem, search


def asking(chat, calls=1):
    async def agent(models, given):
        for step in range(calls):
            await chat.aask(models["solver"], f"{given}.{step}")
        return given

    return agent


@pytest.mark.parametrize(("method", "calls"), [("brute_force", 1), ("brute_force", 3), ("arm_elimination", 1)])
async def test_the_spend_fills_the_budget_and_never_passes_it(chat, method, calls):
    chat.delay_s = 0.02
    results = await search(problem(asking(chat, calls), "abcd", 200), method, {"max_concurrent": 100}, budget_usd=0.12)
    assert 0.09 <= len(chat.requests) * CALL_USD <= 0.12 + 1e-9
    assert results.spent_usd == pytest.approx(len(chat.requests) * CALL_USD)
    assert results.stop_reason == "budget"
    assert {(combo.score, combo.failures) for combo in results.combos} == {(1, 0)}
    assert results.evaluations <= len(chat.requests) / calls


async def test_the_cap_covers_resumes_and_can_be_raised(chat, tmp_path):
    same, engine = problem(asking(chat), count=100), {"store": tmp_path / "s.db"}
    first = await search(same, engine=engine, budget_usd=0.03)
    for options in ({}, {"seed": 7}, {"method": "random"}):
        again = await search(same, engine=engine, budget_usd=0.03, **options)
        assert (again.stop_reason, again.spent_usd, again.resumed_usd) == ("budget", first.spent_usd, first.spent_usd)
    raised = await search(same, engine=engine, budget_usd=0.06)
    assert 0.05 < raised.spent_usd == pytest.approx(len(chat.requests) * CALL_USD)
    assert raised.spent_usd <= 0.06
    other_goal = await search(same, engine=engine, budget_usd=0.03, goal="pareto")
    assert (other_goal.resumed_usd, other_goal.reused) == (0, raised.evaluations)
    assert other_goal.spent_usd > 0.02


@pytest.mark.parametrize("seed", range(4))
async def test_uneven_charges_stay_under_the_cap(tmp_path, seed):
    rng, charged = random.Random(seed), []

    async def agent(models, given):
        await asyncio.sleep(rng.uniform(0, 0.005))
        charged.append({"a": 0.001, "b": 0.004, "c": 0.03}[models["solver"]] * rng.uniform(0.5, 1))
        rolecast.charge(charged[-1])

    for _ in range(3):
        engine = {"store": tmp_path / "s.db", "max_concurrent": 100}
        results = await search(problem(agent, "abc", 300), engine=engine, budget_usd=1, seed=seed)
        assert 0.9 < results.spent_usd == pytest.approx(sum(charged))
        assert results.spent_usd <= 1


@pytest.mark.parametrize("seed", range(3))
async def test_a_combination_that_no_longer_fits_does_not_stop_the_cheap_ones(seed):
    async def agent(models, given):
        rolecast.charge(0.3 if models["solver"] == "a" else 0.001)

    results = await search(problem(agent, "abc", 50), budget_usd=0.5, seed=seed)
    assert (results.stop_reason, results.evaluations, results.spent_usd) == ("budget", 101, pytest.approx(0.4))


async def test_calls_that_only_ever_time_out_still_use_up_the_budget(chat, tmp_path):
    chat.delay_s, engine = 600, {"store": tmp_path / "s.db"}
    for _ in range(2):
        results = await search(problem(asking(chat), "a", 200), engine=engine, budget_usd=0.012, timeout_s=0.2)
        assert results.stop_reason == "budget"
    assert len(chat.requests) * CALL_USD <= 0.012


async def test_an_unpriced_model_is_refused_unsent_under_a_budget(chat):
    results = await search(problem(asking(chat), ["unheard-of"]), budget_usd=1)
    assert (results.stop_reason, results.evaluations, chat.requests) == ("unpriced", 0, [])
    assert "model_prices" in results.stop_detail


async def test_candidates_need_not_be_models_under_a_budget(chat):
    styles = problem(lambda models, given: chat.ask("a", f"{models['solver']} {given}"), ["terse", "wordy"])
    assert (await search(styles, budget_usd=1)).evaluations == 20


@pytest.mark.parametrize("slots", [20, 100])
async def test_a_baseline_gets_its_share_of_a_budget_that_runs_out(slots):
    async def agent(models, given):
        rolecast.charge(0.01)
        return given if models["solver"] == "b" else None

    engine = {"max_concurrent": slots}
    results = await search(problem(agent, "abcd", 500), "matrix_ucb", engine, budget_usd=2, baseline={"solver": "a"})
    assert results.spent_usd <= 2 + 1e-9
    assert results.baseline.n >= 25


async def billed(server, candidates, limits, budget_usd, engine=None, **options):
    async with server.client() as ask:

        async def agent(models, given):
            limit = limits.get(models["solver"])
            await ask(models["solver"], given, **({"max_tokens": limit} if limit else {}))
            return given

        engine = {"max_concurrent": 100} | (engine or {})
        return await search(problem(agent, candidates, 1000), engine=engine, budget_usd=budget_usd, **options)


@pytest.mark.parametrize("limit", [10_000, None])
async def test_long_slow_replies_do_not_pile_up_past_the_cap(limit):
    with Billing(0.005, every=50, seed=1) as server:
        results = await billed(server, "ab", dict.fromkeys("ab", limit), 0.25)
    assert 0.85 * 0.25 <= sum(server.costs) <= 0.25 + max(server.costs)
    assert results.spent_usd == pytest.approx(sum(server.costs))
    assert any("16,384 tokens" in warning for warning in results.warnings) == (limit is None)


async def test_the_assumed_output_limit_is_the_users_to_set():
    with Billing(0.005) as server:
        results = await billed(server, "a", {}, 0.01, {"assumed_output_tokens": 1_234})
    assert any("1,234 tokens" in warning for warning in results.warnings)


async def test_a_budget_smaller_than_one_call_pays_for_one_and_says_so():
    with Billing(tokens=5_000) as server:
        results = await billed(server, "ab", dict.fromkeys("ab", 8_000), 0.001)
    assert (len(server.costs), results.stop_reason) == (1, "budget")
    assert any("more than budget_usd" in warning for warning in results.warnings)


async def test_a_call_that_does_not_fit_leaves_out_only_its_own_combination():
    prices = PRICES | {"b": {"input_price": 1e6, "output_price": 1e6}}
    with Billing() as server:
        results = await billed(server, "ab", dict.fromkeys("ab", 100), 0.02, {"model_prices": prices})
    assert (server.arrivals["b"], results.stop_reason) == (0, "budget")
    assert results.spent_usd > 0.85 * 0.02


async def test_calls_that_time_out_are_held_at_their_worst_also_on_a_resume(tmp_path):
    with Billing(600, tokens=10_000) as server:
        for _ in range(2):
            await billed(server, "a", {"a": 10_000}, 0.05, {"store": tmp_path / "s.db"}, timeout_s=0.2)
    assert sum(server.costs) <= 0.05 + max(server.costs)
