"""A combination costs what production would pay, though the search has warmed the provider's prompt cache.

Production is measured: the same agent runs once on each input against a provider with an empty cache.
"""

import pytest

import rolecast
from tests.calls.caching import PRICES, CachingServer, ask, words

ROWS = 12


def own_document(url, model, row, **how):
    return ask(url, model, "Be brief.", words(row, 8000), **how)


def shared_prefix(url, model, row, **how):
    return ask(url, model, words("rules", 6000), words(row, 700), **how)


def prefix_too_short_to_cache(url, model, row, **how):
    return ask(url, model, words("rules", 800), words(row, 600), **how)


def three_questions_on_each_document(url, model, row, **how):
    return ask(url, model, words(f"document {int(row) // 3}", 4000), words(row, 300), **how)


def conversation(url, model, row, **how):
    turns = [words("rules", 300), words(row, 3000), words(f"{row} again", 1500), words(f"{row} last", 1500)]
    return [ask(url, model, *turns[:length], **how) for length in (2, 3, 4)]


AGENTS = [own_document, shared_prefix, prefix_too_short_to_cache, three_questions_on_each_document, conversation]


def in_production(agent, server=None, **how):
    with server or CachingServer() as server:
        for row in range(ROWS):
            agent(server.url, "a", str(row), **how)
    return server.billed_usd / ROWS


async def search(agent, models, store=None, prices=PRICES, slots=4, cache=True, **how):
    rows = [(str(row), 1) for row in range(ROWS)]
    problem = rolecast.Problem(agent, models, rows, lambda expected, actual: 1, version="1")
    engine = rolecast.Engine(store, model_prices=prices, max_concurrent=slots, cache=cache)
    async with engine, engine.search(problem, "brute_force", **how) as running:
        return await running.results()


@pytest.mark.parametrize("marked", [False, True], ids=["reads", "writes"])
@pytest.mark.parametrize("agent", AGENTS)
async def test_repeats_and_settings_cost_what_production_pays_and_the_spend_is_the_bill(agent, marked):
    def run(models, row):
        return agent(server.url, "a", row, marked=marked, temperature=float(models["heat"]))

    # Where rows share a prefix, calls that race for it decide who pays for the one miss. That has a test of its own.
    races = marked or agent in (shared_prefix, three_questions_on_each_document)
    with CachingServer() as server:
        results = await search(run, {"heat": ["0", "1"]}, repeats=2, slots=1 if races else 4)
    assert [combo.cost_usd for combo in results.combos] == [
        pytest.approx(in_production(agent, marked=marked), rel=0.03)
    ] * 2
    assert results.spent_usd == pytest.approx(server.billed_usd)


@pytest.mark.parametrize("marked", [False, True], ids=["reads", "writes"])
@pytest.mark.parametrize("agent", AGENTS)
async def test_a_cache_that_another_process_has_warmed_gives_no_discount(agent, marked):
    with CachingServer() as server:
        for row in range(ROWS):
            agent(server.url, "a", str(row), marked=marked)
        before_usd = server.billed_usd
        results = await search(lambda models, row: agent(server.url, "a", row, marked=marked), {"m": ["a"]}, slots=1)
    assert results.best.cost_usd == pytest.approx(in_production(agent, marked=marked), rel=0.05)
    assert results.spent_usd == pytest.approx(server.billed_usd - before_usd)


async def test_stored_replies_and_scores_keep_the_production_price_also_at_new_prices(tmp_path):
    def run(models, row):
        return own_document(server.url, "a", row, temperature=float(models["heat"]))

    store, heats = tmp_path / "s.db", {"heat": ["0", "1"]}
    doubled = {"a": {name: 2 * usd for name, usd in PRICES["a"].items()}}
    with CachingServer() as server:
        await search(run, heats, store)
        resumed = await search(run, heats, store, doubled)
        replayed = await search(run, heats, store, fresh=True)
    assert server.calls == 2 * ROWS
    assert [combo.cost_usd for combo in resumed.combos] == [pytest.approx(2 * 8022e-6)] * 2
    assert [combo.cost_usd for combo in replayed.combos] == [pytest.approx(8022e-6)] * 2
    assert (resumed.spent_usd, replayed.spent_usd) == (pytest.approx(server.billed_usd), 0)


@pytest.mark.parametrize("cache", [True, False])
async def test_two_roles_share_a_document_only_where_they_have_the_same_model(cache):
    def run(models, row):
        return [ask(server.url, models[role], words(row, 4000), f"You are the {role}.") for role in ("first", "second")]

    with CachingServer() as server:
        results = await search(run, {"first": ["a", "b"], "second": ["a", "b"]}, cache=cache, slots=1)
    for combo in results.combos:
        shared = len(set(combo.models.values())) == 1
        assert combo.cost_usd == pytest.approx(4480e-6 if shared else 8050e-6, rel=0.03), combo.models


async def test_short_prompts_are_priced_too_where_the_provider_caches_them():
    def short(url, model, row):
        return ask(url, model, "Be brief.", words(row, 300))

    with CachingServer(least=64, step=64) as server:
        results = await search(lambda models, row: short(server.url, "a", row), {"m": ["a"]}, repeats=2)
    assert results.best.cost_usd == pytest.approx(in_production(short, CachingServer(least=64, step=64)), rel=0.03)


async def test_a_price_that_the_provider_reports_is_corrected_too():
    def run(models, row):
        return own_document(server.url, "a", row)

    with CachingServer(reports_cost=True) as server:
        results = await search(run, {"m": ["a"]}, prices={}, repeats=2)
    assert results.best.cost_usd == pytest.approx(8022e-6, rel=0.1)
    assert results.spent_usd == pytest.approx(server.billed_usd)


async def test_a_prompt_that_a_gateway_adds_keeps_its_discount():
    def short(url, model, row):
        return ask(url, model, "Be brief.", words(row, 600))

    with CachingServer(own_prompt=words("gateway", 4000)) as server:
        results = await search(lambda models, row: short(server.url, "a", row), {"m": ["a"]}, slots=1, repeats=2)
    expected_usd = in_production(short, CachingServer(own_prompt=words("gateway", 4000)))
    assert results.best.cost_usd == pytest.approx(expected_usd, rel=0.03)


async def test_first_calls_that_miss_a_shared_prefix_by_racing_each_other_take_no_discount_from_their_repeats():
    with CachingServer(fills_after_s=1.0) as server:
        results = await search(
            lambda models, row: shared_prefix(server.url, "a", row), {"m": ["a"]}, slots=ROWS, repeats=2
        )
    costs = [trace.cost_usd for trace in results.traces({"m": "a"}) if trace.repeat == 1]
    assert sum(cost < 1500e-6 for cost in costs) >= ROWS - 1
    assert min(costs) > 1200e-6  # each still pays for its own 700 tokens
