"""How often `rolecast run --estimate` is right about brute force's cost, on the recorded tables.

python -m bench.estimate [SEEDS]
"""

import sys
from statistics import fmean

from bench import recorded
from rolecast.replay.estimate import forecast
from rolecast.replay.replay import IN_FLIGHT, replay
from rolecast.selectors.brute_force import BruteForce
from rolecast.selectors.pilot import Pilot


def measure(table, seeds):
    """The share of ranges that hold the truth, the widest top over bottom, and the pilot's mean share of the cost."""
    true_usd = sum(reward.spent_usd for reward in table.cells.values())
    held, widths, paid = [], [], []
    for seed in range(seeds):
        paid.append(replay(table, pilot := Pilot(), seed=seed).spent_usd / true_usd)
        low, high = forecast(pilot, BruteForce(), IN_FLIGHT)[1].cost_usd
        held.append(low <= true_usd <= high)
        widths.append(high / low)
    return fmean(held), max(widths), fmean(paid)


if __name__ == "__main__":
    if not recorded.available():
        sys.exit(recorded.ABSENT)
    print("| table | range holds the cost | widest top ÷ bottom | pilot's share of the cost |\n|---|---|---|---|")
    for name in recorded.NAMES:
        held, widest, paid = measure(recorded.load(name), int(sys.argv[1]) if sys.argv[1:] else 200)
        print(f"| {name} | {held:.1%} | {widest:.2f} | {paid:.1%} |")
