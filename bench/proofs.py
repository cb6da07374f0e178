"""Whether proofs hold and what they cost, and whether `likely` keeps its word.

    python -m bench.proofs errors|rows|roles|savings|calibration [SEEDS [TABLE ...]]

`errors`, `rows` and `roles` are simulated. The other two replay the recorded tables.
"""

import itertools
import math
import sys
from dataclasses import replace

import numpy as np

from bench import recorded, tables
from rolecast.core.messages import Conclusion, Reward, Skipped
from rolecast.core.objective import Objective
from rolecast.core.points import Points
from rolecast.inputs.recorded import Table
from rolecast.replay.proof_price import STEADY, Workload, price_of_proof
from rolecast.replay.replay import play, replay
from rolecast.selectors.driver import Driver
from rolecast.selectors.protocol import Context
from rolecast.selectors.registry import make_selector
from rolecast.verdict.decision import Study, decide
from rolecast.verdict.lineage import Ancestor, inherit

MARGIN = 0.05
MATCH = Objective.parse(f"match:{MARGIN}")
ROWS = 3000
NEAR_ROWS = 1000
BASELINE_USD = 0.01
TABLES = (*recorded.NAMES, "math5", "mmlu_pro", "mixed", "gsm8k")
PRICES = np.array([1, 0.74, 0.3, 0.04])  # of today's model and three candidates, much as `init` proposes them
PLAIN_METHODS = ("successive_halving", "matrix_ucb")


class Cells:
    """A table's cells, made on demand from arrays of arms by rows. A score of NaN is a missing cell."""

    def __init__(self, score, cost_usd):
        self._score, self._cost_usd = score, np.broadcast_to(cost_usd, score.shape)

    def get(self, cell):
        score, usd = float(self._score[cell]), float(self._cost_usd[cell])
        return None if np.isnan(score) else Reward(*cell, score, usd, 1.0, usd)


def near_misses(kind, seed, rivals=40, rows=NEAR_ROWS, gap=MARGIN + 1e-4):
    """Simulated: arm 0 is the baseline, and each cheap rival's true mean is `gap` below it."""
    rng = np.random.default_rng(seed)
    shape = rivals + 1, rows
    if kind == "binary":
        score = (
            np.where(rng.random(shape) < 0.6, rng.random(rows), rng.random(shape))
            < np.c_[[0.75] + [0.75 - gap] * rivals]
        )
    elif kind == "skewed":  # a rival is a little better on most rows, and now and then fails outright
        score = np.where(rng.random(shape) < 1 - (0.9 - gap) / 0.95, 0.0, 0.95)
        score[0] = 0.9
    else:
        score = 0.5 * rng.beta(4, 2, rows) + 0.4 * rng.beta(2, 2, shape) + np.c_[[0.1] + [0.1 - gap] * rivals]
    cost_usd = np.c_[[BASELINE_USD, *rng.uniform(0.0002, 0.003, rivals)]]
    return Table(tables.space_of((rivals + 1,)), rows, Cells(score.astype(float), cost_usd))


def resumed(table, seed, steps, method="auto"):
    """The findings of each of a series of runs on one store. A step is its arms, its rows and its total budget."""
    known, ancestors, spent_usd = [], [], 0.0
    for arms, rows, budget_usd in steps:
        part = replace(table, space=tables.space_of((arms,)), datapoints=rows)
        keys = dict(zip(part.space.roles, part.space.labels, strict=True))
        points = Points.numbered(rows, seed)
        context = Context(
            part.space, rows, MATCH, budget_usd=budget_usd and max(0.0, budget_usd - spent_usd), seed=seed
        )
        context.baseline, context.resumed_usd = 0, spent_usd
        context.stakes = inherit(keys, points, ancestors) if ancestors else None
        selector = make_selector(method, {})
        yield play(part, Driver(selector, context, known), selector)
        spent_usd += context.board.spent_usd
        known = [replace(r, spent_usd=0.0) for tally in context.board.scored().values() for r in tally.rewards.values()]
        ancestors.append(Ancestor(context.stakes, keys, points.keys))


HISTORIES = {
    "one run": [(41, NEAR_ROWS, None)],
    "8 rising budgets": [(41, NEAR_ROWS, 0.5 * 1.8**step) for step in range(8)],
    "candidates and rows added 4 times": [(1 + 8 * step, 200 * step, None) for step in range(1, 6)],
}


def errors(seeds, kinds=None):
    print("| scores | history | searches that ever proved anything | spend |\n|---|---|---|---|")
    for kind in kinds or ("binary", "skewed", "graded"):
        for name, steps in HISTORIES.items():
            runs = [list(resumed(near_misses(kind, seed), seed, steps)) for seed in range(seeds)]
            wrong = sum(any(found.decision.status == "proven" for found in history) for history in runs)
            spend = np.mean([sum(found.spent_usd for found in history) for history in runs]) / (
                NEAR_ROWS * BASELINE_USD
            )
            print(f"| {kind} | {name} | {wrong} of {seeds} | {spend:.2f} |", flush=True)


def rows(seeds, _=None):
    """Simulated: one rival, as good as the baseline, at a tenth of its price."""
    print("| the two disagree on | margin 0.03 | margin 0.05 |\n|---|---|---|")
    for share in (0.0, 0.06, 0.15, 0.3):
        medians = []
        for margin in (0.03, 0.05):
            taken = []
            for seed in range(seeds):
                draw = np.random.default_rng(seed).random(4 * ROWS)
                score = np.array([draw >= share / 2, (draw < share / 2) | (draw >= share)], dtype=float)
                table = Table(tables.space_of((2,)), 4 * ROWS, Cells(score, np.c_[[0.01, 0.001]]))
                goal = Objective.parse(f"match:{margin}")
                found = replay(table, make_selector("auto", {}), objective=goal, seed=seed, baseline=0)
                taken.append(found.decision.rows if found.decision.status == "proven" else np.inf)
            medians.append(f"{np.median(taken):,.0f} ({np.isfinite(taken).mean():.0%} proven)")
        print(f"| {share:.0%} of rows | {' | '.join(medians)} |", flush=True)


def within_the_forecast(count, seed, faults):
    """Simulated: a search of `count` roles on the budget that `init` advises. Gives its findings and the forecast.

    Each candidate spoils a share of the rows that is drawn from `faults`, and the cheaper ones spoil more.
    """
    rng, space = np.random.default_rng(seed), tables.space_of((len(PRICES),) * count)
    choices, own = np.array([space.choice(arm) for arm in space.arms()]), np.arange(count)
    spoilt = np.c_[np.zeros(count), np.sort(rng.choice(faults, (count, len(PRICES) - 1)))]
    passes = (1 - STEADY / 2) * np.prod(1 - spoilt[own, choices], 1)
    cost_usd = PRICES[choices] @ rng.dirichlet([2] * count)
    table = Table(space, ROWS, Cells(1.0 * (rng.random((space.size, ROWS)) < passes[:, None]), cost_usd[:, None]))
    price = price_of_proof(Workload(ROWS, space.size, 1.0, PRICES[1:].mean(), 0.0, STEADY, references=False), MARGIN)
    options = {"objective": MATCH, "budget_usd": price.budget_usd, "seed": seed, "baseline": 0}
    return replay(table, make_selector("auto", {}), **options), price


FAULTS = {"sound or poor": (0, 0, 0.2), "often near the margin": (0, 0, 0, 0.01, 0.03, 0.08, 0.2)}


def roles(seeds, _=None):
    print("| candidates | roles | proven | pick's price | median spend ÷ forecast |\n" + "|---" * 5 + "|")
    for (name, faults), count in itertools.product(FAULTS.items(), (1, 2, 3)):
        runs = [within_the_forecast(count, seed, faults) for seed in range(seeds)]
        proven, price = np.mean([(found.decision.status == "proven", found.best.cost_usd) for found, _ in runs], 0)
        ratio = np.median([found.spent_usd / forecast.cost_usd for found, forecast in runs])
        print(f"| {name} | {count} | {proven:.0%} | {price:.2f} | {ratio:.2f} |", flush=True)


def as_arrays(table):
    score, cost_usd = np.full((2, table.space.size, table.datapoints), np.nan)
    for cell, reward in table.cells.items():
        score[cell], cost_usd[cell] = reward.score, reward.cost_usd
    return score, cost_usd


def savings(seeds, names=None):
    """Rows are drawn with replacement, and the baseline is the dearest of the best combinations."""
    print("| table | proven | falsely | pick's price | least true price | spend | most spend |\n" + "|---" * 7 + "|")
    for name in names or TABLES:
        table = recorded.load(name)
        score, cost_usd = as_arrays(table)
        means, prices = np.nanmean(score, 1), np.nanmean(cost_usd, 1)
        baseline = int(max(np.flatnonzero(means >= means.max() - 1e-9), key=prices.__getitem__))
        within = np.nanmean(score - score[baseline], 1) >= -MARGIN - 1e-9
        runs = []
        for seed in range(seeds):
            drawn = np.random.default_rng(seed).integers(table.datapoints, size=ROWS)
            sample = Table(table.space, ROWS, Cells(score[:, drawn], cost_usd[:, drawn]))
            found = replay(sample, make_selector("auto", {}), objective=MATCH, seed=seed, baseline=baseline)
            pick = table.space.find(found.best.models)
            spend = found.spent_usd / (ROWS * prices[baseline])
            runs.append((found.decision.status == "proven", not within[pick], prices[pick] / prices[baseline], spend))
        proven, false, price, spend = np.mean(runs, 0)
        least = prices[within].min() / prices[baseline]
        most = max(run[3] for run in runs)
        print(
            f"| {name} | {proven:.0%} | {false:.1%} | {price:.2f} | {least:.2f} | {spend:.2f} | {most:.2f} |",
            flush=True,
        )


def first_rows(table, count=300):
    cells = {cell: reward for cell, reward in table.cells.items() if cell[1] < count}
    return replace(table, datapoints=min(count, table.datapoints), cells=cells)


def rows_to_settle(table, driver, decision):
    """How many more rows the pick and its contender take to a `likely`, if every arm is brought up to their number."""
    context, board = driver.context, driver.board
    study = Study(table.space, context.points)
    rows = start = min(board[table.space.find(decision.contender.models)].n, decision.rows)
    while decision.status != "likely" and rows < table.datapoints:
        rows = min(table.datapoints, math.ceil(1.3 * rows))
        for arm in range(table.space.size):
            for point in board.claim(arm, context.order[:rows]):
                board.record(table.cells.get((arm, point)) or Skipped(arm, point, "missing"))
        decision = decide(study, board, Conclusion())[1]
    return max(1, rows - start)


def calibration(seeds, names=None):
    """Of the methods with no model, whose chance comes from paired rows. `bench.auto` measures `auto`'s own."""
    print("| table | goal | say likely | of those, right | more_rows ÷ rows taken |\n" + "|---" * 5 + "|")
    for name in names or TABLES:
        table = first_rows(recorded.load(name))
        means, total_usd = tables.means(table), tables.total_usd(table)
        for goal, allowed in (("best", 0.015), ("within:0.03", 0.03)):
            right, ratios, searches = [], [], 0
            for method, share, seed in itertools.product(PLAIN_METHODS, (0.05, 0.1, 0.2), range(seeds)):
                context = Context(table.space, table.datapoints, Objective.parse(goal), 20, share * total_usd, seed)
                driver = Driver(selector := make_selector(method, {}), context)
                found = play(table, driver, selector)
                searches += 1
                if found.decision.status == "likely":
                    right.append(means.max() - means[table.space.find(found.best.models)] <= allowed + 1e-9)
                elif found.decision.more_rows and found.decision.contender and seed < 3:
                    ratios.append(found.decision.more_rows / rows_to_settle(table, driver, found.decision))
            ratio = f"{np.median(ratios):.2f}" if ratios else ""
            print(f"| {name} | {goal} | {len(right)} of {searches} | {sum(right)} | {ratio} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1] not in ("errors", "rows", "roles") and not recorded.available():
        sys.exit(recorded.ABSENT)
    parts = {"errors": errors, "rows": rows, "roles": roles, "savings": savings, "calibration": calibration}
    parts[sys.argv[1]](int(sys.argv[2]) if sys.argv[2:] else 200, sys.argv[3:])
