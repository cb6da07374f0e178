"""One replay, scored against the table's truth, and the means of many."""

import functools
from dataclasses import dataclass

import numpy as np

from bench import recorded, tables
from rolecast.core.objective import Objective
from rolecast.inputs.recorded import Table
from rolecast.replay.replay import replay
from rolecast.selectors.registry import make_selector

SIMULATED = ("varied", "unstructured")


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
    """The truth of a recorded table, or of the first 300 rows of a long one."""
    return Truth.of(tables.first_rows(recorded.load(name), 300))


def case(name, seed):
    """A new table for each seed: `varied` or `unstructured`, which are simulated, or a recorded one shuffled.

    A recorded table's name may end in `, reversed` for its prices reversed, or `, graded` for graded scores.
    """
    if name in SIMULATED:
        return Truth.of(getattr(tables, name)(seed))
    source, _, change = name.partition(", ")
    table = tables.shuffled(truth_of(source).table, seed)
    if change:
        table = tables.reversed_prices(table) if change == "reversed" else tables.smoothed(table, seed)
    return Truth.of(table)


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
        "rows": findings.best.n,
        "likely": findings.decision.status == "likely",
        "covered": low <= truth.score[pick] <= high,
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
