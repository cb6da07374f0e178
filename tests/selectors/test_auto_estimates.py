"""The model's arithmetic, and the honesty of the figures that `auto` reports."""

from dataclasses import replace

import numpy as np
import pytest

from bench import tables
from bench.trials import Truth, mean, trial, truth_of
from rolecast.replay.replay import replay
from rolecast.selectors.auto import Auto
from rolecast.selectors.auto.belief import Belief
from rolecast.selectors.auto.model import fit, respond
from rolecast.selectors.auto.prior import skill_prior
from rolecast.selectors.auto.records import Records
from rolecast.selectors.auto.sharpness import Sharpness, estimate_sharpness
from rolecast.selectors.auto.usage import estimate_usage
from rolecast.selectors.protocol import Context
from tests.selectors.worlds import coins


def snapshot(world, keep):
    context = Context(world.space, world.datapoints)
    for cell, reward in world.cells.items():
        if keep(*cell):
            context.board.record(reward)
    return Records(context, range(world.space.size)).snapshot()


def test_the_belief_matches_one_dense_normal_model():
    data = snapshot(
        coins([0.3, 0.5, 0.6, 0.8, 0.4, 0.7], 9, (2, 3)), lambda arm, point: (arm * 5 + point) % 7 < point - 1
    )
    prices = np.ones(len(data.n))  # as in a space that is taken whole, where tastes are left out
    first = fit(data, prices)
    model, readings = fit(data, prices, first), first.settings
    arms, columns = data.unseen.shape
    skills = 4 + skill_prior(data.choices, data.choices).covariance(model.unit * readings.skill_factors)
    prior = np.kron(skills, np.ones((columns, columns))) + np.kron(
        np.full((arms, arms), model.ease_variance), np.eye(columns)
    )
    seen = data.row * columns + data.column
    gain = prior[:, seen] @ np.linalg.inv(prior[np.ix_(seen, seen)] + np.diag(1 / readings.precision))
    latent, covariance = gain @ readings.reading, prior - gain @ prior[seen]
    expected, slope, noise = respond(latent, covariance.diagonal(), 1.0)
    averaging = np.kron(np.eye(arms), np.ones(columns)) * data.unseen.ravel() / columns
    with_readings = (covariance + np.diag(noise / slope**2)) @ (averaging * slope).T

    belief = Belief(data, model, Sharpness(np.zeros(arms), np.zeros(arms), np.zeros((arms, arms))))
    assert belief.means.score == pytest.approx(averaging @ expected + data.total(data.score) / columns)
    assert belief.means.covariance == pytest.approx((averaging * slope) @ with_readings)
    skill, ease, luck = belief.links(np.eye(arms))
    links = skill[:, None] + ease + luck[:, :, None] * np.eye(arms)[:, None]
    assert links[data.unseen] == pytest.approx(with_readings[data.unseen.ravel()])


def test_with_tastes_each_reward_is_predicted_as_by_one_dense_normal_model():
    data = snapshot(coins([0.3, 0.5, 0.6, 0.8, 0.4, 0.7], 9, (2, 3)), lambda arm, point: (arm * 5 + point) % 7 < point)
    first = fit(data, None)
    model, readings = fit(data, None, first), first.settings
    skills = 4 + skill_prior(data.choices, data.choices).covariance(model.unit * readings.skill_factors)
    chosen = data.choices[data.row]
    alike = (chosen[:, None] == chosen).mean(2)
    taste = readings.taste_factor  # of a usual variance of 1
    on_datapoint = (model.ease_variance - taste + taste * alike) * (data.column[:, None] == data.column)
    precision = np.linalg.inv(skills[np.ix_(data.row, data.row)] + on_datapoint + np.diag(1 / readings.precision))
    assert model.skill == pytest.approx(skills[:, data.row] @ precision @ readings.reading)
    assert model.held_out == pytest.approx(readings.reading - precision @ readings.reading / precision.diagonal())
    assert model.held_out_variance == pytest.approx(1 / precision.diagonal() - 1 / readings.precision)


def test_without_luck_a_streak_that_its_candidates_do_not_explain_is_discounted():
    world = coins([0.62 if arm == 0 else 0.5 for arm in range(25)], 100, (5, 5))
    data = snapshot(world, lambda arm, point: True)
    model, best = fit(data, None), tables.means(world).argmax()
    lucky, plain = (
        Belief(data, model, estimate_sharpness(data, model), with_luck=luck).means for luck in (True, False)
    )
    assert lucky.score == pytest.approx(tables.means(world))
    assert 0.5 < plain.score[best] < lucky.score[best] - 0.02
    assert plain.covariance[best, best] > 1e-4 > lucky.covariance[best, best]


def test_an_arm_that_saw_only_hard_datapoints_is_not_marked_down_or_priced_up():
    score, cost_usd = (
        np.tile(np.arange(60) >= 30, (4, 1)) * 1.0,
        np.tile(np.where(np.arange(60) < 30, 3.0, 1.0), (4, 1)),
    )
    data = snapshot(tables.from_arrays((4,), score, cost_usd), lambda arm, point: arm or point < 33)
    assert data.total(data.score)[0] / data.n[0] < 0.1
    model = fit(data, None)
    assert Belief(data, model, estimate_sharpness(data, model)).means.score[0] == pytest.approx(0.5, abs=0.1)
    assert estimate_usage(data, data.cost_usd).mean[0] == pytest.approx(2, rel=0.12)


def test_a_steady_arm_is_credited_with_the_easy_datapoints_that_it_was_spared():
    rng = np.random.default_rng(0)
    ease = np.linspace(-2.5, 2.5, 400)
    score = rng.normal(size=(12, 400)) * np.where(np.arange(12) == 0, 0.1, 1.2)[:, None] < ease
    data = snapshot(tables.from_arrays((12,), score * 1.0, 1.0), lambda arm, point: arm or point < 260)
    model = fit(data, None)
    sharpness = estimate_sharpness(data, model)
    errors = [
        abs(Belief(data, model, used).means.score[0] - score[0].mean())
        for used in (sharpness, replace(sharpness, stretch=np.zeros(12)))
    ]
    assert sharpness.stretch.argmax() == 0
    assert errors[0] < 0.7 * errors[1]


def test_an_arm_that_ran_on_everything_shows_its_plain_mean_and_keeps_an_interval():
    world = coins([0.2, 0.7, 0.5], 30)
    best = replay(world, Auto()).best
    assert (best.n, best.score) == (30, pytest.approx(tables.means(world)[1]))
    assert best.interval[1] - best.interval[0] > 0.2


def test_the_winner_of_a_field_of_equals_is_not_flattered():
    worlds = [Truth.of(coins([0.5] * 25, 200, (5, 5), seed=seed)) for seed in range(100)]
    ours, plain = (
        [trial(truth, method, 0.06, seed) for seed, truth in enumerate(worlds)]
        for method in ("auto", "successive_halving")
    )
    assert mean(ours, "covered") >= 0.85
    assert mean(ours, "overstated") < 0.75 * mean(plain, "overstated")


def test_intervals_hold_where_the_model_is_wrong():
    trials = [trial(Truth.of(tables.varied(seed)), "auto", 0.05, seed) for seed in range(25)]
    assert mean(trials, "covered") >= 0.88


@pytest.mark.parametrize(("name", "seeds"), [("hotpotqa", 4), ("mathqa", 4), ("gpqa", 20), ("bfcl", 20)])
def test_a_tenth_of_the_spend_comes_close_on_recorded_runs(recorded, name, seeds):
    trials = [trial(truth_of(name), "auto", 0.1, seed) for seed in range(seeds)]
    assert mean(trials, "regret") < 2.2
    assert mean(trials, "covered") >= 0.75
