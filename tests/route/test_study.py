"""The statistics, on simulated samples."""

import numpy as np
import pytest
from scipy.optimize import linprog

from rolecast.core.objective import Objective
from rolecast.route import policies, study
from rolecast.route.cases import Sample
from rolecast.route.features import parse
from rolecast.route.fitting import fit
from rolecast.route.study import RoutingStudy
from tests.traffic import texts, topic


def sample_of(inputs, scores, costs_usd):
    parsed = [parse(text, {}, None) for text in inputs]
    return Sample(parsed, np.ones(len(inputs)), 1.0 * scores, np.broadcast_to(costs_usd, scores.shape))


def noise(count, seed):
    return sample_of(texts(count, seed), np.random.default_rng(seed).random((count, 2)) < [0.5, 0.8], [1.0, 10.0])


def test_texts_that_say_nothing_seldom_give_a_claim():
    gains = [RoutingStudy(noise(80, seed), 0).settle(Objective(max_cost_usd=5)).gain for seed in range(30)]
    assert sum(gain.claimed for gain in gains) <= 1
    assert abs(np.mean([gain.difference for gain in gains])) < 0.02


def test_inputs_on_one_subject_lie_together_though_they_share_no_word():
    rng = np.random.default_rng(0)
    inputs = [" ".join(f"{'ab'[row % 2]}{word}" for word in rng.choice(40, 8)) for row in range(200)]
    predictor = fit(sample_of(inputs, rng.random((200, 2)) < 0.5, [1.0, 10.0])).predictor

    def place(subject, words):
        parsed = parse(" ".join(f"{subject}{word}" for word in words), {}, None)
        return predictor.topics.of(parsed.terms, predictor.encoder.encode(parsed)[1][: len(parsed.terms)])

    first = place("a", range(20))
    assert first @ place("a", range(20, 40)) > 0 > first @ place("b", range(20, 40))


@pytest.mark.parametrize("inputs", [["one", "two"], ["", ""], ["the same"] * 40])
def test_inputs_with_no_common_subject_can_still_be_fitted(inputs):
    fitted = fit(sample_of(inputs, np.random.default_rng(0).random((len(inputs), 2)) < 0.5, [1.0, 10.0]))
    assert np.isfinite(fitted.unseen).all()
    assert np.isfinite(fitted.predictor.predict(parse("one", {}, None))).all()


def test_no_row_is_tested_by_a_fit_that_saw_it_and_screened_rows_are_not_tested(monkeypatch):
    sample, fitted = noise(60, 0), []
    monkeypatch.setattr(study, "fit", lambda part: fitted.append({id(row) for row in part.inputs}) or fit(part))
    assert RoutingStudy(sample, 20).settle(Objective()).gain.n == 40
    left_out = [[place for place, row in enumerate(sample.inputs) if id(row) not in seen] for seen in fitted]
    assert [place for fold in left_out for place in fold] == list(range(20, 60))


def test_a_rows_own_score_has_no_say_in_where_it_is_routed():
    sample, objective = noise(60, 1), Objective(max_cost_usd=5)
    scores = sample.scores.copy()
    scores[:12] = 1 - scores[:12]  # the first fold
    flipped = Sample(sample.inputs, sample.copies, scores, sample.costs_usd)
    before, after = (RoutingStudy(each, 0)._routed(objective) for each in (sample, flipped))
    assert (before[:12] == after[:12]).all()
    assert (before[12:] != after[12:]).any()


@pytest.mark.parametrize("seed", range(20))
def test_the_blind_mixture_is_the_optimum_of_the_linear_programme(seed):
    rng = np.random.default_rng(seed)
    scores, costs_usd = rng.integers(0, 6, (1, 7)) / 5, 1.0 * rng.integers(0, 6, 7)
    cost_usd = rng.uniform(costs_usd.min(), 6)
    shares, _ = policies.mixture_at(sample_of(["a"], scores, costs_usd), cost_usd)
    best = linprog(-scores[0], [costs_usd], [cost_usd], [np.ones(7)], [1])
    assert shares @ scores[0] == pytest.approx(-best.fun)
    assert shares @ costs_usd <= cost_usd + 1e-9


@pytest.mark.parametrize("telling", [True, False])
def test_the_ceiling_holds_on_new_inputs(telling):
    inputs, new = texts(300), [parse(text, {}, None) for text in texts(1_000, 1)]
    chances = [[0.1 if telling and topic(text) == "math" else 0.6, 0.9] for text in inputs]
    costs_usd = np.array([1.0, 40.0])
    learnt = RoutingStudy(sample_of(inputs, np.random.default_rng(0).random((300, 2)) < chances, costs_usd), 0)
    for ceiling in (1.5, 3, 8, 16):
        policy = learnt.settle(Objective(max_cost_usd=ceiling)).policy
        assert 0.5 < costs_usd[[policy.choose(parsed) for parsed in new]].mean() / ceiling < 1.15


@pytest.mark.parametrize("costs_usd", [[0.0, 1.0], [0.0, 0.0], [1.0, 1.0]])
def test_equal_scores_and_free_models_give_no_gain_and_the_cheapest(costs_usd):
    learnt = RoutingStudy(sample_of(texts(40), np.ones((40, 2)), costs_usd), 0)
    outcome = learnt.settle(Objective())
    assert (outcome.gain.claimed, outcome.score, outcome.cost_usd) == (False, 1, costs_usd[0])
    assert np.isfinite([point for curve in learnt.curves() for point in curve]).all()
