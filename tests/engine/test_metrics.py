"""Several metrics, required bounds, slices, repeats and searches with no labels. The agents here are simulated."""

import asyncio
import itertools
import random
import re

import pytest

import rolecast
from rolecast.engine.results import load_results
from tests.scorers.test_judges import verdict
from tests.searching import by_label, problem, same, search

PRICES = {"large": 0.01, "medium": 0.003, "small": 0.001}
ROWS = [rolecast.Datapoint(i, i, tags={"lang": "de" if i % 12 == 0 else "en"}) for i in range(360)]


async def monoglot(models, given):
    """The small model is the best over all, and all but useless in German."""
    rolecast.charge(PRICES[models["solver"]])
    wrong = (given % 12 == 0 and given % 120) if models["solver"] == "small" else given % 7 == 1
    return -1 if wrong else given


def graded(expected, actual):
    return {"correct": expected == actual, "tone": 0.9}


GERMAN = rolecast.Problem(monoglot, {"solver": ["large", "small"]}, ROWS, graded)


async def test_a_pick_that_fails_the_german_rows_comes_with_a_warning_and_its_slices():
    results = await search(GERMAN, baseline={"solver": "large"}, metric="correct")
    assert results.best.models == {"solver": "small"}
    assert results.best.metrics == pytest.approx({"correct": 0.925, "tone": 0.9})
    [warning] = results.warnings
    assert warning.startswith("Where lang is de, the pick is clearly worse than the baseline: 0.1 against 0.867")
    slices = results.slices("lang")
    assert [(c.models["solver"], c.n, round(c.score, 3)) for c in slices["de"]] == [
        ("small", 30, 0.1),
        ("large", 30, 0.867),
    ]
    assert results.by_slice == {"lang": slices}
    with pytest.raises(rolecast.ConfigError, match="Did you mean 'lang'"):
        results.slices("langs")


@pytest.mark.parametrize("method", ["brute_force", "auto", "successive_halving"])
async def test_a_bound_on_every_slice_rules_that_pick_out(method):
    results = await search(GERMAN, method, metric="correct", require={"correct by lang": ">=0.7"})
    assert results.best.models == {"solver": "large"}
    assert by_label(results)["small"].unmet[0].startswith("correct >= 0.7 where lang is de (it has 0")
    assert results.decision.status == "likely"
    assert results.decision.claim.endswith("the pick has correct >= 0.7 for every lang.")


async def test_a_proof_covers_the_bounds():
    settings = {"goal": "match:0.05", "baseline": {"solver": "large"}, "metric": "correct"}
    toned = await search(GERMAN, "auto", require={"tone": ">=0.8"}, **settings)
    assert (toned.decision.status, toned.best.models) == ("proven", {"solver": "small"})
    assert "tone >= 0.8" in toned.decision.claim
    sliced = await search(GERMAN, "auto", require={"correct by lang": ">=0.7"}, **settings)
    assert (sliced.decision.status, sliced.best.models) == ("open", {"solver": "large"})


async def test_a_ceiling_on_p95_catches_the_slow_tail_that_the_mean_hides():
    async def agent(models, given):
        rolecast.charge(PRICES[models["solver"]])
        await asyncio.sleep(0.5 if models["solver"] == "small" and given % 10 == 0 else 0)
        return given

    asked = problem(agent, ["large", "small"], 40)
    assert (await search(asked, max_latency_s=0.25)).best.models == {"solver": "small"}
    results = await search(asked, require={"latency_p95_s": "<=0.25"})
    assert (results.best.models, results.decision.status) == ({"solver": "large"}, "likely")
    assert by_label(results)["small"].latency_p95_s >= 0.5
    assert results.bounds == ("latency_p95_s <= 0.25",)


async def test_a_bound_that_nothing_meets_or_that_names_nothing():
    results = await search(GERMAN, "auto", metric="correct", require={"tone": ">=0.95"})
    assert (results.decision.status, results.best) == ("none", None)
    assert "tone >= 0.95" in results.decision.claim
    with pytest.raises(rolecast.ConfigError, match="Unknown tag 'language'"):
        await search(GERMAN, require={"correct by language": ">=0.7"})


async def test_repeats_tell_how_often_a_combination_disagrees_with_itself():
    turns = itertools.count()

    async def agent(models, given):
        return given if models["solver"] == "steady" or next(turns) % 2 else -1

    results = await search(problem(agent, ["steady", "fickle"], 10), repeats=4, engine={"max_concurrent": 1})
    steady, fickle = results.combos
    assert (steady.disagreement, fickle.disagreement, fickle.n) == (0, pytest.approx(2 / 3), 10)


def noisy(right):
    """Gives the true label with its model's chance, and otherwise one of many wrong ones."""
    rng = random.Random(0)

    async def agent(models, given):
        rolecast.charge(PRICES[models["solver"]])
        if given == 7 and models["solver"] == "large":
            raise ValueError("too long")
        return given if rng.random() < right[models["solver"]] else rng.random()

    return agent


@pytest.mark.parametrize(("small", "pick"), [(0.895, "small"), (0.7, "large")])
async def test_with_no_labels_a_rival_is_held_to_the_baselines_agreement_with_itself(small, pick, tmp_path):
    agent = noisy({"large": 0.895, "small": small})
    asked = rolecast.Problem(agent, {"solver": ["large", "small"]}, inputs=range(1500), eval_fn=same, version="1")
    engine = {"store": tmp_path / "runs.db"}
    results = await search(asked, "auto", goal="match:0.1", baseline={"solver": "large"}, engine=engine)
    assert (results.best.models["solver"], results.decision.status == "proven") == (pick, pick == "small")
    assert by_label(results)["large"].score == pytest.approx(0.8, abs=0.12)
    assert not results.labelled
    assert results.decision.compared_with == "rerun"
    assert "is run again" in results.decision.claim or "second run" in results.decision.claim
    assert load_results(tmp_path / "runs.db").decision == results.decision


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
async def test_results_come_as_a_frame(library):
    narwhals = pytest.importorskip("narwhals")
    pytest.importorskip(library)
    rows = [(i, i) for i in range(1, 9)]
    results = await search(rolecast.Problem(monoglot, {"n": ["x"], "solver": ["large", "small"]}, rows, graded))
    frame = results.to_frame(library)
    assert type(frame).__module__.startswith(library)
    first, second = narwhals.from_native(frame).rows(named=True)
    assert (first["solver"], first["n (role)"], first["n"], first["pick"]) == ("small", "x", 8, True)
    assert (second["rank"], second["correct"], second["tone"]) == (2, 0.75, pytest.approx(0.9))


def discerning(model, prompt):
    """Prefers an answer to the question that was asked, and then a good one."""
    shown = dict(re.findall(r'^([\w ]+): "(.*)"$', prompt, re.MULTILINE))
    first, second = ((text.endswith(shown["Input"]), "good" in text) for text in (shown["Answer A"], shown["Answer B"]))
    return verdict("tie" if first == second else "A" if first > second else "B")


@pytest.mark.parametrize(("reply", "pick"), [(discerning, "small"), (lambda model, prompt: verdict("A"), None)])
async def test_under_prefer_a_better_model_wins_in_other_words_and_a_judge_of_position_is_refused(
    reply, pick, chat, monkeypatch
):
    async def agent(models, given):
        rolecast.charge(PRICES[models["solver"]])
        return f"{'good' if models['solver'] == 'small' else 'plain'} {given}"

    monkeypatch.setenv("OPENAI_BASE_URL", f"{chat.url}/v1")
    chat.reply = reply
    inputs = [f"question {i}" for i in range(100)]
    asked = rolecast.Problem(agent, {"solver": ["large", "small"]}, inputs=inputs, eval_fn=rolecast.scorers.prefer("a"))
    results = await search(asked, goal="match:0.1", baseline={"solver": "large"})
    scores = {label: combo.score for label, combo in by_label(results).items()}
    assert scores == {"large": 0.5} | ({"small": 1} if pick else {})
    assert [each.condition for each in results.decision.unmet] == ([] if pick else ["sensitivity"])
    assert results.best.models["solver"] == (pick or "large")
