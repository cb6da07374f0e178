"""What AgentOpt's methods promise beyond the conformance suite, on simulated tables and on the recorded ones."""

import importlib.util
import math
import statistics
from dataclasses import replace

import pytest

from bench import published
from rolecast.core.errors import ConfigError
from rolecast.core.messages import Advice, Consult, Done, Reward
from rolecast.core.objective import Objective
from rolecast.core.scoreboard import Scoreboard
from rolecast.core.space import Space
from rolecast.inputs.recorded import Table
from rolecast.replay.replay import replay
from rolecast.selectors.bounds import bounds
from rolecast.selectors.driver import Driver
from rolecast.selectors.protocol import Context
from rolecast.selectors.registry import make_selector
from rolecast.selectors.topology import Topology
from tests.selectors.worlds import coins, needs_bayes, play, table

BAYESIAN = pytest.param("bayesian", marks=needs_bayes)
SPREAD = coins([0.3 + 0.5 * (arm * 7 % 25) / 25 for arm in range(25)], 80, (5, 5))


def run(world, method, options=None, **search):
    return replay(world, make_selector(method, options or {}), **search)


@pytest.mark.parametrize("n", [1, 3, 10])
@pytest.mark.parametrize("score", [0, 1])
def test_bounds_stay_apart_on_equal_scores_until_the_data_runs_out(n, score):
    board = Scoreboard(Objective())
    for point in range(n):
        board.record(Reward(0, point, score, 0.0, 0.0))
    lower, upper = bounds(board[0], (0, 1), 1.0)
    assert upper - lower > 1 / (n + 1)
    assert bounds(board[0], (0, 1), 1.0, out_of=n) == (score, score)


def test_arm_elimination_drops_losers_after_a_tenth_of_the_data_then_doubles():
    world = table((4,), 200, lambda arm, rng: [0, 0.7, 0.9, 0.9][arm] + 0.1 * (arm > 0) * rng.choice([-1, 1]))
    by_arm = {combo.models["role0"]: combo.n for combo in run(world, "arm_elimination", slots=1).combos}
    assert by_arm["m0"] == by_arm["m1"] == 20
    assert by_arm["m2"] == by_arm["m3"] in (20, 40, 80, 160, 200)


@pytest.mark.parametrize("method", ["arm_elimination", "threshold", "random", "hill_climbing", BAYESIAN])
def test_timing_and_a_kill_change_no_decision(method):
    """Whatever one slot evaluates, any timing evaluates too: only the cells run ahead differ."""
    options = {"batch_size": 1} if method == "bayesian" else {}
    alone = play(SPREAD, method, options, slots=1)
    for timing in range(2):
        stored = play(SPREAD, method, options, timing=timing, slots=8, stop_after=300).rewards
        resumed = play(SPREAD, method, options, timing=timing + 2, slots=8, known=stored)
        assert {(reward.arm, reward.point) for reward in resumed.rewards} >= set(alone.started)
        assert resumed.driver.board.n < 1.3 * alone.driver.board.n
        assert (resumed.pick, resumed.driver.conclusion()) == (alone.pick, alone.driver.conclusion())


@pytest.mark.parametrize("slots", [200, 1000])
def test_arm_elimination_keeps_the_slots_full_across_rounds(slots):
    game = play(table((6, 6), 200, lambda arm, rng: 1), "arm_elimination", slots=slots)
    assert len(game.busy) == 7200
    assert min(game.busy[:-slots]) == slots


@pytest.mark.parametrize("method", ["arm_elimination", "threshold"])
def test_later_rounds_are_done_by_the_time_a_straggler_from_the_first_ends(method):
    cell = 0, Context(SPREAD.space, 80).order[0]
    slow, selector, told = replace(SPREAD.cells[cell], latency_s=1e6), make_selector(method, {}), []
    selector.tell = told.append
    replay(replace(SPREAD, cells=SPREAD.cells | {cell: slow}), selector)
    assert told.index(slow) > 0.9 * len(told) > 400


def test_threshold_gives_each_combination_a_verdict_and_spends_on_the_doubtful():
    scores = iter([1] * 100 + [0] * 100 + [0, 1] * 50)
    world = table((3,), 100, lambda arm, rng: next(scores))
    for options, goal in [({"threshold": 0.5}, "best"), ({}, "above:0.5")]:
        findings = run(world, "threshold", options, objective=Objective.parse(goal), slots=1)
        verdicts = {combo.models["role0"]: (combo.verdict, combo.n) for combo in findings.combos}
        assert verdicts == {"m0": ("above", 10), "m1": ("below", 10), "m2": ("undecided", 100)}
        assert "1 above, 1 below, 1 undecided" in findings.stop_detail


@pytest.mark.parametrize(("goal", "pick"), [("best", "m0"), ("above:0.5", "m1")])
def test_threshold_picks_among_those_above_though_it_saw_more_of_the_undecided(goal, pick):
    scores = [1.0, 0.95, 0.51]
    world = table((3,), 100, lambda arm, rng: scores[arm], cost=lambda arm: 0.003 - 0.001 * arm)
    findings = run(world, "threshold", {"threshold": 0.5}, objective=Objective.parse(goal), slots=1)
    assert (findings.best.models["role0"], findings.best.verdict) == (pick, "above")


def test_a_wider_epsilon_stops_sooner():
    tight, loose = (run(SPREAD, "epsilon_lucb", {"epsilon": epsilon}) for epsilon in (0, 0.3))
    assert loose.evaluations < tight.evaluations / 2
    assert loose.stop_reason == "confident"


def test_lucb_survives_the_best_arms_bad_start():
    world = coins([0.9, 0.6, 0.5, 0.6], 200)
    first = Context(world.space, 200).order[:2]
    unlucky = {(0, point): replace(world.cells[0, point], score=0.0) for point in first}
    assert run(replace(world, cells=world.cells | unlucky), "epsilon_lucb").best.models == {"role0": "m0"}


def test_matrix_ucb_spends_its_share_of_the_cells_once():
    game = play(SPREAD, "matrix_ucb", {"budget_fraction": 0.1})
    assert len(game.started) == 200
    assert not play(SPREAD, "matrix_ucb", {"budget_fraction": 0.1}, known=game.rewards).started
    assert "5 combinations were never tried" in run(SPREAD, "matrix_ucb", {"budget_fraction": 0.01}).stop_detail


def test_random_search_takes_its_share_of_the_allowed_arms():
    world = coins([0.5] * 30, 5, exclude=lambda arm: arm >= 10)
    assert [combo.n for combo in run(world, "random", {"sample_fraction": 0.3}).combos] == [5, 5, 5]


@pytest.mark.parametrize(("method", "options"), [("random", {"sample_fraction": 1e-8}), ("hill_climbing", {})])
def test_sampling_methods_never_list_a_huge_space(method, options):
    space = Space({f"role{r}": list("abcdefghij") for r in range(9)})
    assert run(Table(space, 1, {}), method, options).stop_reason == "complete"


PRICED = {"x": (1, 1), "y": (5, 5), "z": (2, 2)}.get


@pytest.mark.parametrize(
    ("given", "from_x"),
    [(None, {2: 1, 1: 2}), (["x", "y", "z"], {1: 1, 2: 2}), ({"y": ["x"], "z": []}, {1: 1})],
)
def test_neighbours_follow_the_users_topology_or_else_the_price(given, from_x):
    assert Topology(given).distances(Space({"role": ["x", "y", "z"]}), PRICED)[0][0] == from_x


def test_one_climb_follows_a_slope_to_its_top():
    world = table((8, 8), 4, lambda arm, rng: (arm // 8 + arm % 8) / 14)
    for seed in range(5):
        findings = run(world, "hill_climbing", {"num_restarts": 1, "max_iterations": 60}, seed=seed, slots=1)
        assert findings.best.score == 1
        assert len(findings.combos) < 45


@needs_bayes
def test_bayesian_search_learns_each_roles_effect_and_leaves_torch_alone():
    import torch

    effects = [0.2, 0.0, 0.5, 0.1, 0.3, 0.05, 0.35, 0.15]
    world = table((8, 8), 2, lambda arm, rng: effects[arm // 8] + effects[7 - arm % 8])
    before = torch.get_rng_state().tolist(), torch.get_default_dtype(), torch.is_grad_enabled()
    runs = {
        method: [run(world, method, {"sample_fraction": 0.3}, seed=seed, slots=2) for seed in range(4)]
        for method in ("bayesian", "random")
    }
    assert (torch.get_rng_state().tolist(), torch.get_default_dtype(), torch.is_grad_enabled()) == before
    ours, blind = (statistics.fmean(findings.best.score for findings in found) for found in runs.values())
    assert ours > max(0.95, blind)


def test_bayesian_search_names_its_extra(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ConfigError, match=r"pip install .\.\[bayes\]"):
        make_selector("bayesian", {})


GOOD = 'Sure {maybe}:\n```json\n{"combination": {"role0": "m1", "role1": "m2"}, "why": "cheap"}\n```'


@pytest.mark.parametrize(
    ("bad", "fault"),
    [
        ("m1 and m2", "no JSON object"),
        ('{"role0": "m1", "role1": "m9"}', "Unknown candidate"),
        ('{"role0": "m1"}', "no candidate for the role"),
        ('{"role0": "m0", "role1": "m0"}', "ruled out"),
    ],
)
def test_a_bad_proposal_is_sent_back_and_in_the_end_reported(bad, fault):
    world, prompts = coins([0.5] * 9, 5, (3, 3), exclude=lambda arm: arm == 0), []

    def learns(prompt):
        prompts.append(prompt)
        return GOOD if fault in prompt else bad

    findings = run(world, "lm_proposal", {"proposer_model": learns})
    assert (findings.best.models, findings.evaluations, len(prompts)) == ({"role0": "m1", "role1": "m2"}, 5, 2)
    findings = run(world, "lm_proposal", {"proposer_model": lambda prompt: bad})
    assert (findings.best, findings.stop_reason) == (None, "failing")
    assert fault in findings.stop_detail


def test_the_proposer_reads_roles_prices_and_samples_and_its_failure_is_reported():
    dataset = [(f"question {i} " + "long " * 1000, "answer") for i in range(20)]
    context = Context(Space({"solver": ["x", "w"]}), 20, Objective(lambda_cost=7), price_of=PRICED, dataset=dataset)
    options = {"proposer_model": "p", "dataset_preview_size": 3, "role_descriptions": {"solver": "Writes SQL"}}
    driver = Driver(make_selector("lm_proposal", options), context)
    (consult,) = driver.ask()
    assert isinstance(consult, Consult) and consult.model == "p"
    assert all(text in consult.prompt for text in ("Writes SQL", '"x": $1 in', '"w": price unknown', "7 * dollars"))
    assert consult.prompt.count("question") == 3 and len(consult.prompt) < 3000
    driver.tell([Advice(error="HTTP 401")])
    assert (driver.ask(), driver.done) == ([], Done("The proposer could not be asked: HTTP 401", "failing"))


@pytest.mark.parametrize(
    ("method", "option", "value"),
    [
        ("random", "sample_fraction", 0),
        ("arm_elimination", "growth_factor", 0.5),
        ("arm_elimination", "n_initial", 2.5),
        ("epsilon_lucb", "epsilon", -1),
        ("threshold", "threshold", math.nan),
        ("matrix_ucb", "budget_fraction", 20),
        ("bayesian", "batch_size", 0),
        ("hill_climbing", "topology", "m0"),
        ("hill_climbing", "topology", ["m0", "m1"]),
        ("hill_climbing", "topology", {"m0": ["nobody"]}),
        ("lm_proposal", "proposer_model", 4),
        ("lm_proposal", "role_descriptions", {"nobody": ""}),
    ],
)
def test_a_bad_option_is_named(method, option, value):
    with pytest.raises(ConfigError, match=option):
        run(SPREAD, method, {option: value})


@pytest.mark.parametrize("method", ["arm_elimination", "epsilon_lucb", "hill_climbing", "random", "matrix_ucb"])
def test_matches_the_published_row_on_gpqa(recorded, method):
    """The smallest table. `python -m bench.published` runs them all."""
    row = next(row for name, _, _, row in published.PUBLISHED if name == method)
    assert published.measure("gpqa", method, {}, range(50)).matches(*row[recorded.NAMES.index("gpqa")])


@pytest.mark.parametrize("method", ["brute_force", "arm_elimination"])
def test_a_price_on_cost_moves_the_pick_down_the_frontier(recorded, method):
    world = recorded.load("hotpotqa")
    picks = [run(world, method, objective=Objective(lambda_cost=weight)).best for weight in (0, 10, 2000)]
    assert picks[0].cost_usd > picks[1].cost_usd > picks[2].cost_usd
    assert picks[0].score > picks[1].score > picks[2].score


def test_bfcls_three_way_tie_goes_to_the_cheapest(recorded):
    best = run(recorded.load("bfcl"), "brute_force").best
    assert best.cost_usd * best.n == pytest.approx(1.90, abs=0.005)
