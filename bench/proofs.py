"""Whether proofs hold and what they cost, and whether `likely` keeps its word.

    python -m bench.proofs errors|savings|calibration [SEEDS]

`errors` is simulated. The other two replay the recorded tables.
"""

import sys
from dataclasses import replace

import numpy as np

from bench import recorded, tables
from rolecast.analysis.replay import play, replay
from rolecast.core.messages import Reward
from rolecast.core.objective import Objective
from rolecast.core.points import Points
from rolecast.core.table import Table
from rolecast.selectors.driver import Driver
from rolecast.selectors.protocol import Context
from rolecast.selectors.registry import make_selector
from rolecast.verdict.lineage import Ancestor, inherit

MARGIN = 0.05
MATCH = Objective.parse(f"match:{MARGIN}")
ROWS = 3000


class Cells:
    """A table's cells, made on demand from arrays of arms by rows. A score of NaN is a missing cell."""

    def __init__(self, score, cost_usd):
        self._score, self._cost_usd = score, np.broadcast_to(cost_usd, score.shape)

    def get(self, cell):
        score, usd = float(self._score[cell]), float(self._cost_usd[cell])
        return None if np.isnan(score) else Reward(*cell, score, usd, 1.0, usd)


def near_misses(kind, seed, rivals=40, rows=ROWS, gap=MARGIN + 1e-4):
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
    cost_usd = np.c_[[0.01, *rng.uniform(0.0002, 0.003, rivals)]]
    return Table(tables.space_of((rivals + 1,)), rows, Cells(score.astype(float), cost_usd))


def resumed(table, seed, steps, method="auto"):
    """The findings of each of a series of runs on one store. A step is its candidates, its rows and its total budget."""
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
    "one run": [(41, ROWS, None)],
    "12 budgets": [(41, ROWS, 0.5 * 1.6**step) for step in range(12)],
    "candidates and rows added": [(1 + 5 * step, 375 * step, None) for step in range(1, 9)],
}


def errors(seeds):
    print("| scores | history | searches that ever proved anything |\n|---|---|---|")
    for kind in ("binary", "skewed", "graded"):
        for name, steps in HISTORIES.items():
            wrong = sum(
                any(found.decision.status == "proven" for found in resumed(near_misses(kind, seed), seed, steps))
                for seed in range(seeds)
            )
            print(f"| {kind} | {name} | {wrong} of {seeds} |", flush=True)


def as_arrays(table):
    score, cost_usd = np.full((2, table.space.size, table.datapoints), np.nan)
    for cell, reward in table.cells.items():
        score[cell], cost_usd[cell] = reward.score, reward.cost_usd
    return score, cost_usd


def savings(seeds, names=None):
    """Rows are drawn with replacement, and the baseline is the dearest of the best combinations."""
    print("| table | proven | falsely | pick's price | least true price | spend | most spend |\n" + "|---" * 7 + "|")
    for name in names or recorded.ALL:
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


if __name__ == "__main__":
    savings(int(sys.argv[2]), sys.argv[3:]) if sys.argv[1] == "savings" else errors(int(sys.argv[2]))
