"""Who is blamed for a loss, over seeds and designs of search, on the simulated agent of `bench.explain`."""

import random

import pytest

from bench.explain import PLANTS, SPACE, Simulation, false_alarms, tally
from rolecast.core.messages import Reward
from rolecast.explain.changes import Changes
from rolecast.explain.explainer import Explainer
from tests.report.samples import Sample


@pytest.mark.parametrize("plant", PLANTS)
def test_the_role_and_cause_are_named_where_no_single_swap_was_run(plant):
    counts = tally(plant, "no neighbours", range(2))
    assert counts["role"] == counts["flawed"] == 8 and counts["cause"] >= 7
    assert counts["wrong"] == counts["blamed"] == 0


@pytest.mark.parametrize("plant", PLANTS)
def test_where_all_roles_change_together_only_the_traces_can_name_one(plant):
    explainer = Simulation(plant, 0).explainer("only two")
    found = explainer.explain(max(explainer.scores))
    if plant == "weak":
        assert found.role is None and "do not tell which of the swaps of triage, research and write" in found.text
    else:
        assert (found.role, found.cause) == (PLANTS[plant], plant)


@pytest.mark.parametrize(("design", "seeds"), [("only two", 42), ("auto", 3)])
def test_with_no_real_difference_a_role_is_named_in_at_most_one_search_of_twenty(design, seeds):
    assert false_alarms(design, range(seeds)) <= seeds / 20


def from_scores(roles, score, rows=60, baseline=None, **options):
    """A search of every combination, with no calls in its traces."""
    space = Sample(roles, []).space
    scores = {arm: {row: score(*space.models(arm).values(), row) for row in range(rows)} for arm in space.arms()}
    rewards = [
        Reward(arm, row, s, 0.01 * (1 + sum(space.choice(arm))), 1.0)
        for arm in scores
        for row, s in scores[arm].items()
    ]
    explainer = Explainer(
        Sample(roles, rewards, baseline=baseline, **options).findings, scores, lambda models, points: ()
    )
    return explainer, lambda *labels: explainer.explain(space.find(dict(zip(roles, labels, strict=True))))


def test_one_mistake_that_many_combinations_repeat_counts_once():
    # The last role alone decides, so 25 combinations have the very same scores for each of its equal candidates.
    roles, named = {"x": "abcde", "y": "abcde", "z": "abc"}, 0
    for seed in range(20):
        draws = {(z, row): random.Random(f"{seed} {z} {row}").random() for z in "abc" for row in range(40)}
        explainer, _ = from_scores(roles, lambda x, y, z, row, draws=draws: float(draws[z, row] < 0.7), rows=40)
        named += any(explainer.explain_swap(*swap).role for swap in explainer.neighbours)
    assert named <= 1


def test_two_roles_that_both_lose_are_both_told_and_the_larger_is_named():
    _, explain = from_scores({"x": "ab", "y": "ab"}, lambda x, y, row: float(row >= 15 * (x == "b") + 30 * (y == "b")))
    assert explain("b", "b").role == "y" and "That of x to b loses too." in explain("b", "b").text


def test_roles_that_lose_only_together_leave_no_one_to_name():
    _, explain = from_scores({"x": "ab", "y": "ab"}, lambda x, y, row: float(x + y != "bb" or row < 15))
    assert explain("b", "b").role is None and "lose together" in explain("b", "b").text
    assert explain("b", "a").role is None and "It costs 100% more." in explain("b", "a").text
    assert explain("a", "a").text == "This is the pick."


@pytest.mark.parametrize(("low", "high"), [(1, 5), (-300, -100), (0, 0.001)])
def test_scores_may_have_any_range(low, high):
    def score(x, y, row):
        return low if y == "b" and row % 2 else high

    explainer, explain = from_scores({"x": "ab", "y": "ab"}, score)
    assert explain("b", "b").role == "y" and explain("b", "a").role is None
    assert [(loss.models, loss.role) for loss in Changes(explainer, None).account().losses] == [
        ({"x": "a", "y": "b"}, "y")
    ]


def test_a_combination_that_never_ran_is_judged_by_those_that_share_its_candidates():
    explainer = Simulation("cut_short", 0).explainer("no neighbours")
    arm = SPACE.find(SPACE.models(explainer.pick) | {"write": "d"})
    found = explainer.explain(arm)
    assert arm not in explainer.scores and (found.role, found.cause) == ("write", "cut_short")
    assert "setups with write=d score" in found.text and "at the limit of 64 tokens" in found.text
