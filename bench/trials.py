"""One replay, scored against the table's truth, and the means of many."""

import functools
from dataclasses import dataclass

import numpy as np

from bench import recorded, tables
from rolecast.analysis.replay import replay
from rolecast.core.objective import Objective
from rolecast.core.table import Table
from rolecast.selectors.registry import make_selector


@dataclass(frozen=True)
class Truth:
    """A table, with each arm's true score and cost, and what brute force spends."""

    table: Table
    score: np.ndarray
    cost_usd: np.ndarray
    total_usd: float

    @classmethod
    def of(cls, table):
        return cls(table, tables.means(table), tables.means(table, "cost_usd"), tables.total_usd(table))


@functools.cache
def truth_of(name):
    """A recorded table's truth."""
    return Truth.of(recorded.load(name))


def trial(truth, method, share, seed, goal="best", **search):
    """Search with `share` of brute force's dollars, or no budget. Scores in the result are in points."""
    findings = replay(
        truth.table,
        make_selector(method, {}),
        objective=Objective.parse(goal),
        budget_usd=share and share * truth.total_usd,
        seed=seed,
        **search,
    )
    pick, best = truth.table.space.find(findings.best.models), truth.score.max()
    low, high = findings.best.interval
    return {
        "regret": 100 * (best - truth.score[pick]),
        "spend": findings.spent_usd / truth.total_usd,
        "covered": low <= truth.score[pick] <= high,
        "half_width": 50 * (high - low),
        "overstated": 100 * (findings.best.score - truth.score[pick]),
        "price": truth.cost_usd[pick] / truth.cost_usd[truth.score > best - 1e-9].max(),
    }


def mean(trials, field):
    return float(np.mean([one[field] for one in trials]))


def regret(trials):
    """The mean regret and its standard error, as text."""
    values = [one["regret"] for one in trials]
    return f"{np.mean(values):.2f} ± {np.std(values) / np.sqrt(len(values)):.2f}"


def row(*cells):
    """Print one line of a Markdown table."""
    print("| " + " | ".join(cells) + " |", flush=True)


def head(*cells):
    """Print the head of a Markdown table."""
    print()
    row(*cells)
    print("|---" * len(cells) + "|")
