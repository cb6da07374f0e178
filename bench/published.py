"""Replays each of AgentOpt's methods on its recorded tables, and prints the published results beside ours.

    python -m bench.published [--seeds 50] [METHOD ...]

A cell is the mean true score of the pick in %, then the share of brute force's dollars saved in %. It is marked
`short` if it is more than 1.5 points (and two standard errors) below the published score, or more than 10 points
below the published saving. The published rows are from the results pages of github.com/AgentOptimizer/agentopt.
"""

import argparse
import functools
import math
import statistics
from dataclasses import dataclass

from bench import recorded
from rolecast.replay.replay import replay
from rolecast.selectors.registry import make_selector

# (method, options, whether we are held to the row, score and saving on each of recorded.NAMES)
PUBLISHED = [
    ("brute_force", {}, True, [(74.27, 0), (98.84, 0), (74.75, 0), (70.00, 0)]),
    ("arm_elimination", {}, True, [(73.19, 67), (98.83, 58), (74.10, 24), (69.37, 12)]),
    ("epsilon_lucb", {}, True, [(69.71, 97), (96.99, 95), (73.14, 47), (69.90, 53)]),
    ("hill_climbing", {}, True, [(73.13, 63), (98.76, 56), (74.55, 14), (70.00, 15)]),
    ("bayesian", {}, True, [(73.33, 76), (95.41, 71), (72.43, 45), (69.27, 40)]),
    ("random", {}, True, [(72.25, 74), (98.17, 74), (68.57, 63), (67.13, 63)]),
    ("matrix_ucb", {}, True, [(73.54, 76), (98.37, 72), (73.87, 62), (69.90, 69)]),
    ("matrix_ucb", {"budget_fraction": 0.3}, True, [(74.25, 65), (98.84, 50), (74.34, 34), (69.90, 49)]),
    ("threshold", {}, False, [(65.42, 88), (74.52, 94), (57.48, 62), (58.19, 78)]),
]

# Dollars per million input and output tokens when the tables were recorded. Hill climbing orders models by them.
PRICES = {
    "Claude Opus 4.6": (5.00, 25.00),
    "Claude Haiku 4.5": (1.00, 5.00),
    "Kimi K2.5": (0.60, 3.00),
    "Claude 3 Haiku": (0.25, 1.25),
    "Qwen3 Next 80B A3B": (0.15, 1.20),
    "gpt-oss-120b": (0.15, 0.60),
    "Qwen3 32B": (0.15, 0.60),
    "Ministral 3 8B": (0.15, 0.15),
    "gpt-oss-20b": (0.07, 0.30),
}


@dataclass(frozen=True)
class Measured:
    score: float
    standard_error: float
    saving: float

    def matches(self, score, saving):
        return self.score >= score - max(1.5, 2 * self.standard_error) and self.saving >= saving - 10


@functools.cache
def truth(name):
    """Each arm's mean score over the rows it has, and the dollars of all rows."""
    cells, scores = recorded.load(name).cells.values(), {}
    for reward in cells:
        scores.setdefault(reward.arm, []).append(reward.score)
    return {arm: statistics.fmean(row) for arm, row in scores.items()}, sum(reward.spent_usd for reward in cells)


def measure(name, method, options, seeds, price_of=PRICES.get):
    table, (means, total_usd) = recorded.load(name), truth(name)
    runs = [replay(table, make_selector(method, options), seed=seed, price_of=price_of) for seed in seeds]
    scores = [100 * means[table.space.find(run.best.models)] for run in runs]
    saving = 100 * (1 - statistics.fmean(run.spent_usd for run in runs) / total_usd)
    return Measured(statistics.fmean(scores), statistics.pstdev(scores) / math.sqrt(len(scores)), max(0.0, saving))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("methods", nargs="*", metavar="METHOD")
    parser.add_argument("--seeds", type=int, default=50)
    parser.add_argument("--no-prices", action="store_true", help="hide the list prices from the selectors")
    args = parser.parse_args()
    if unknown := set(args.methods) - {row[0] for row in PUBLISHED}:
        parser.error(f"no published row for {', '.join(sorted(unknown))}")
    if not recorded.available():
        print(f"Skipped: {recorded.ABSENT}")
        return
    price_of = ({} if args.no_prices else PRICES).get
    print(f"| method | | {' | '.join(recorded.NAMES)} |\n{'|---' * 6}|")
    for method, options, held, row in PUBLISHED:
        if args.methods and method not in args.methods:
            continue
        ours = []
        for name, published in zip(recorded.NAMES, row, strict=True):
            got = measure(name, method, options, range(args.seeds), price_of)
            ours.append(f"{got.score:.2f} / {got.saving:.0f}{' short' if held and not got.matches(*published) else ''}")
        title = ", ".join([f"`{method}`", *(f"`{key}={value}`" for key, value in options.items())])
        print(f"| {title} | published | {' | '.join(f'{score:.2f} / {saving}' for score, saving in row)} |")
        print(f"| | rolecast | {' | '.join(ours)} |", flush=True)


if __name__ == "__main__":
    main()
