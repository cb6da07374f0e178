import json
import random
import re
from collections import Counter
from dataclasses import dataclass

import aiohttp
import pytest

import rolecast
from tests.accounts import Billing, error
from tests.loopback import CALL_USD
from tests.searching import by_label, same, search

TODAY, OTHER = "ab"
BASELINE = {"solver": TODAY}


def unlabelled(chat, count=10, eval_fn=same, wrap=lambda output: output, models=(TODAY, OTHER)):
    def agent(models, given):
        return wrap(chat.ask(models["solver"], given))

    return rolecast.Problem(agent, {"solver": models}, inputs=range(count), eval_fn=eval_fn, version="1")


async def test_the_baseline_runs_twice_on_a_row_and_a_resume_pays_nothing(chat, tmp_path):
    chat.reply = lambda model, prompt: prompt if model == TODAY or int(prompt) < 7 else "other"
    engine = {"store": tmp_path / "runs.db"}
    first = await search(unlabelled(chat), engine=engine, baseline=BASELINE)
    assert {name: combo.score for name, combo in by_label(first).items()} == {TODAY: 1.0, OTHER: 0.7}
    assert Counter(model for model, _ in chat.requests) == {TODAY: 20, OTHER: 10}
    assert first.spent_usd == pytest.approx(30 * CALL_USD)
    assert {trace.expected for trace in first.traces({"solver": OTHER})} == set(map(str, range(10)))
    again = await search(unlabelled(chat), engine=engine, baseline=BASELINE)
    assert (len(chat.requests), again.spent_usd) == (30, pytest.approx(first.spent_usd))


async def test_a_noisy_baseline_scores_its_agreement_with_itself(chat):
    rng = random.Random(0)
    chat.reply = lambda model, prompt: rng.choice("ab")
    results = await search(unlabelled(chat, 100, models=[TODAY]), baseline=BASELINE)
    assert 0.3 < results.combos[0].score < 0.7


async def test_references_are_made_only_for_rows_that_are_used_and_within_the_budget(chat):
    await search(unlabelled(chat, 500), engine={"max_concurrent": 1}, baseline=BASELINE, budget_usd=30 * CALL_USD)
    assert len(chat.requests) <= 31
    assert 5 <= len({prompt for _, prompt in chat.requests}) <= 15


async def test_a_new_scorer_regrades_against_the_stored_references(chat, tmp_path):
    engine = {"store": tmp_path / "runs.db", "cache": False}
    await search(unlabelled(chat), engine=engine, baseline=BASELINE)

    def same_end(expected, actual):
        return expected[-1] == actual[-1]

    results = await search(unlabelled(chat, eval_fn=same_end), engine=engine, baseline=BASELINE)
    assert (by_label(results)[OTHER].score, len(chat.requests)) == (1.0, 30)


async def test_another_baseline_is_another_yardstick(chat, tmp_path):
    engine = {"store": tmp_path / "runs.db"}
    await search(unlabelled(chat), engine=engine, baseline=BASELINE)
    results = await search(unlabelled(chat), engine=engine, baseline={"solver": OTHER})
    assert {name: combo.score for name, combo in by_label(results).items()} == {TODAY: 0.0, OTHER: 1.0}
    assert len(chat.requests) == 40


@dataclass
class Reply:
    text: str


async def test_an_object_is_compared_as_an_object(chat):
    chat.reply = lambda model, prompt: prompt
    results = await search(unlabelled(chat, wrap=Reply), baseline=BASELINE)
    assert [combo.score for combo in results.combos] == [1.0, 1.0]


async def test_a_row_on_which_the_baseline_fails_counts_against_no_other(chat):
    chat.reply = lambda model, prompt: "?" if model == TODAY and int(prompt) < 3 else prompt
    results = await search(unlabelled(chat, wrap=int), baseline=BASELINE)
    other = by_label(results)[OTHER]
    assert (other.score, other.n) == (1.0, 7)
    assert any("baseline gave no output" in warning for warning in results.warnings)


async def test_a_baseline_that_never_works_stops_the_search(chat):
    results = await search(unlabelled(chat, 500, wrap=int), engine={"max_concurrent": 2}, baseline=BASELINE)
    assert results.stop_reason == "failing"
    assert "The baseline failed" in results.stop_detail and "ValueError" in results.stop_detail
    assert len(chat.requests) < 20


async def test_without_a_baseline_nothing_is_spent(chat):
    with pytest.raises(rolecast.ConfigError, match="baseline="):
        await search(unlabelled(chat))
    assert chat.requests == []


async def test_a_scorer_that_needs_no_expected_answer_pays_for_no_reference(chat):
    def is_short(expected, actual):
        return len(actual) < 100

    is_short.needs_expected = False
    await search(unlabelled(chat, eval_fn=is_short))
    assert len(chat.requests) == 20


async def test_an_apology_for_a_refused_request_is_never_the_expected_answer(tmp_path):
    options = {"engine": {"store": tmp_path / "runs.db"}, "baseline": BASELINE}
    with Billing() as provider:
        async with provider.client() as ask:

            async def agent(models, given):
                try:
                    return (await ask(models["solver"], given))[2:]
                except aiohttp.ClientError:
                    return "Sorry."

            polite = rolecast.Problem(agent, {"solver": [TODAY, OTHER]}, inputs=range(30), eval_fn=same, version="1")
            provider.fault = lambda model, key, prompt: error(400, "Unsupported parameter") if model == TODAY else None
            refused = await search(polite, **options)
            assert (refused.stop_reason, provider.served) == ("failing", [])
            assert "Unsupported parameter" in refused.stop_detail
            provider.fault = lambda model, key, prompt: None
            mended = await search(polite, **options)
    assert [(combo.score, combo.n) for combo in mended.combos] == [(1.0, 30)] * 2


@pytest.mark.parametrize(("steadiness", "status"), [(0.894, "proven"), (0.7, "open")])
async def test_against_a_baseline_that_agrees_with_itself_on_four_rows_of_five(steadiness, status):
    runs = Counter()

    async def agent(models, given):
        model = models["solver"]
        runs[model, given] += 1
        rolecast.charge(0.01 if model == TODAY else 0.001)
        draw = random.Random(f"{model} {given} {runs[model, given]}").random()
        return given if draw < (0.894 if model == TODAY else steadiness) else draw

    noisy = rolecast.Problem(agent, {"solver": [TODAY, OTHER]}, inputs=range(800), eval_fn=same, version="1")
    results = await search(noisy, "auto", goal="match:0.1", baseline=BASELINE)
    assert (results.decision.status, results.best.models["solver"]) == (status, OTHER if status == "proven" else TODAY)


@pytest.mark.parametrize(("fair", "score"), [(True, 1.0), (False, 0.5)])
async def test_prefer_sees_past_wording_and_order(chat, monkeypatch, fair, score):
    def reply(model, prompt):
        if model != "c":
            return f"take {len(chat.requests)} of quality {1 if model == TODAY else 2}"
        first, second = re.findall(r"quality (\d)", prompt)
        return json.dumps({"verdict": "A" if first > second or not fair else "B" if first < second else "tie"})

    chat.reply = reply
    monkeypatch.setenv("OPENAI_BASE_URL", f"{chat.url}/v1")
    results = await search(unlabelled(chat, 5, rolecast.scorers.prefer("c")), baseline=BASELINE)
    assert {name: combo.score for name, combo in by_label(results).items()} == {TODAY: 0.5, OTHER: score}
