"""The rules of a rollout, on simulated traffic. bench/rollouts.py has the same cases over more seeds."""

import random
from dataclasses import replace
from statistics import median

import pytest

from bench.rollouts import CASES, Traffic, simulate
from rolecast.live.experiment import Experiment, Terms
from rolecast.live.runs import LiveRun


def feed(experiment, count, make, now=0.0, seed=0):
    """Serve runs in batches of 20. `make(pick, rng)` gives the fields of each."""
    rng = random.Random(seed)
    for _ in range(count // 20):
        if experiment.state == "withdrawn":
            break
        picks = [rng.random() < experiment.share for _ in range(20)]
        news = [LiveRun(now, p, experiment.share, entered=1, left=1, **{"swapped": p, **make(p, rng)}) for p in picks]
        runs = [experiment.take(run, None, None)[0] for run in news]
        experiment.conclude([run for run in runs if run.outcome is not None], [], now)
    return experiment


def test_a_pick_that_is_as_good_is_promoted():
    ended = [simulate(CASES["as good"], seed) for seed in range(30)]
    assert all(each.state == "promoted" for each in ended)
    assert median(each.runs for each in ended) <= 2_500


@pytest.mark.parametrize("case", [name for name in CASES if name.startswith("at the margin")])
def test_a_pick_at_the_margin_is_seldom_promoted(case):
    traffic = replace(CASES[case], most_runs=4_000)
    assert sum(simulate(traffic, seed).state == "promoted" for seed in range(12)) <= 2


@pytest.mark.parametrize("reporting", [(1.0, 1.0), (1.0, 0.0), (0.0, 1.0), (0.1, 0.1)])
def test_a_much_worse_pick_is_never_promoted_whoever_keeps_silent(reporting):
    states = {simulate(Traffic(0.4, reporting=reporting, most_runs=6_000), seed).state for seed in range(5)}
    assert states == ({"trying"} if reporting == (0.0, 1.0) else {"withdrawn"})


def test_a_much_worse_pick_serves_few_runs():
    assert median(simulate(CASES["40 points worse"], seed).served for seed in range(30)) <= 40


def test_a_pick_that_decays_long_after_its_promotion_is_withdrawn():
    ended = [simulate(CASES["40 points worse after 5,000 good runs"], seed) for seed in range(9)]
    assert all(each.state == "withdrawn" and each.runs > 0 for each in ended)
    assert median(each.runs for each in ended) <= 1_000


def test_an_outcome_that_never_comes_does_not_hold_up_a_withdrawal():
    experiment = Experiment(Terms(), {})
    outcomes = [(False, None), *((i % 10 == 0, float(i % 10 != 0)) for i in range(200))]
    runs = [LiveRun(0, pick, 0.1, entered=1, left=1, outcome=outcome) for pick, outcome in outcomes]
    experiment.conclude([], [experiment.take(run, None, None)[0] for run in runs], now=1)
    assert (experiment.state, experiment.read) == ("withdrawn", 0)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda pick, rng: {"troubled": rng.random() < (0.4 if pick else 0.01)}, "fail often"),
        (lambda pick, rng: {"cost_usd": rng.expovariate(1) * (2 if pick else 1)}, "cost more"),
        (lambda pick, rng: {"latency_s": rng.uniform(0.5, 1.5) * (3 if pick else 1)}, "much slower"),
    ],
)
def test_the_guards_need_no_outcome(make, reason):
    experiment = feed(Experiment(Terms(), {}), 2_000, make)
    assert experiment.state == "withdrawn"
    assert reason in experiment.reason


@pytest.mark.parametrize(
    "make",
    [
        lambda pick, rng: {"troubled": rng.random() < 0.2},
        lambda pick, rng: {"cost_usd": rng.lognormvariate(0, 1) * (0.9 if pick else 1)},
        lambda pick, rng: {"cost_usd": 0.1},
        lambda pick, rng: {"latency_s": 0.3 if pick else 0.02},
    ],
)
def test_the_guards_leave_a_sound_pick_alone(make):
    assert {feed(Experiment(Terms(), {}), 2_000, make, seed=seed).state for seed in range(5)} == {"trying"}


def test_rare_dear_runs_that_todays_small_share_has_not_met_are_no_reason_to_withdraw():
    def make(pick, rng):
        return {"outcome": 1.0, "cost_usd": (rng.random() < 0.01) * (0.5 if pick else 1)}

    assert feed(Experiment(Terms(0.05), {}), 20_000, make).state == "promoted"


def test_a_fault_after_many_good_runs_is_caught_by_the_latest_ones():
    experiment = feed(Experiment(Terms(), {}), 10_000, lambda pick, rng: {"outcome": 1.0})
    assert experiment.state == "promoted"
    feed(experiment, 1_000, lambda pick, rng: {"outcome": 1.0, "troubled": pick})
    assert "fail often" in experiment.reason


def test_one_long_conversation_counts_as_one_run_in_the_guards():
    experiment = feed(Experiment(Terms(), {}), 200, lambda pick, rng: {})
    run = position = None
    for _ in range(300):
        run, position = experiment.take(LiveRun(0, True, 0.1, entered=1, left=1, troubled=True), run, position)
    experiment.conclude([], [], 0)
    assert (experiment.state, experiment.runs, experiment.totals.pick.trouble.total) == ("trying", 201, 1)


def test_a_pick_that_never_served_a_call_is_not_promoted():
    experiment = feed(Experiment(Terms(0.05), {}), 4_000, lambda pick, rng: {"outcome": 1.0, "swapped": False})
    assert experiment.state == "trying"
    assert "No call has been given a new model" in experiment.reason


def test_a_dearer_pick_is_promoted_where_that_is_allowed():
    terms = Terms(0.05, max_cost_ratio=None)
    experiment = feed(Experiment(terms, {}), 2_000, lambda pick, rng: {"outcome": 1.0, "cost_usd": 1 + pick})
    assert experiment.state == "promoted"


def test_the_saving_is_right_when_the_traffic_gets_dearer_after_the_promotion():
    experiment = Experiment(Terms(0.05), {})
    truth = []

    def priced(usd):
        def make(pick, rng):
            truth.append(pick * usd / 2)
            return {"outcome": 1.0, "cost_usd": usd / 2 if pick else usd}

        return make

    while experiment.state == "trying":
        feed(experiment, 20, priced(1.0), seed=experiment.placed)
    feed(experiment, 1_000, priced(10.0))
    assert experiment.snapshot(0).saved_usd == pytest.approx(sum(truth))


def test_a_run_that_both_sides_served_is_taken_out_of_every_figure():
    experiment = Experiment(Terms(), {})
    first = experiment.take(LiveRun(0, False, 0.1, entered=1, left=1, cost_usd=1.0), None, None)
    run, _ = experiment.take(LiveRun(0, True, 0.5, entered=1, left=1, outcome=0.0), *first)
    experiment.conclude([run], [], 0)
    assert (experiment.runs, experiment.mixed, experiment.totals.today.cost_usd.n, experiment.proof.runs) == (
        0,
        1,
        0,
        0,
    )
