"""What each of `auto`'s rules and constants is worth: the regret that a change to it adds, at a budget of 10 %.

python -m bench.ablation [--seeds N] [--tables NAME ...]

Regret is noisy, and trying the changes one at a time would take a long run for each. Here every search makes each
change with a chance of one in four, and a regression tells their effects apart, so that all share the same searches.
"""

import argparse
import contextlib
import itertools
import sys
from unittest import mock

import numpy as np

from bench import recorded
from bench.trials import SIMULATED, case, head, row, trial

CHANGES = {
    "price says nothing of skill": ("model._DEARER_IS_BETTER", 0.0),
    "twice the credit for price": ("model._DEARER_IS_BETTER", 0.5),
    "the whole credit for price among three arms": ("model._ARMS_FOR_A_TREND", 3),
    "the credit for price is never doubted": ("prior._SLOPE", 0.0),
    "candidates twice as far apart": ("prior._CANDIDATES", 0.52),
    "no effect of a combination's own": ("prior._OWN", 0.01),
    "no variance is learned": ("prior.MADE_UP", 1e9),
    "all arms follow ease alike": ("prior._SHARPNESS", 0.0),
    "datapoints start half as varied": ("model._EASE", 1.0),
    "every rival counts in full": ("goals._CROWDING", 0.0),
    "the planner ignores price": ("plan._PRICE_POWER", 0.0),
    "the planner weighs price in full": ("plan._PRICE_POWER", 1.0),
    "no pull of the shuffled order": ("plan._SHUFFLE", 1e-9),
    "open on one datapoint": ("loop._FIRST_COLUMNS", 1),
    "batches twice as large": ("loop._GROWTH", 0.3),
    "any share of the budget in flight": ("loop._WAVE", 1.0),
    "no reserve for the pick": ("stop.RESERVE", 0.0),
}
CHANCE = 0.25


def effects(name, seeds):
    """Each change's effect on one table's regret, and its variance."""
    made = np.random.default_rng(list(name.encode())).random((seeds, len(CHANGES))) < CHANCE
    regrets = []
    for seed, chosen in enumerate(made):
        with contextlib.ExitStack() as stack:
            for constant, value in itertools.compress(CHANGES.values(), chosen):
                stack.enter_context(mock.patch(f"rolecast.selectors.auto.{constant}", value))
            regrets.append(trial(case(name, seed), "auto", 0.1, seed)["regret"])
    design = np.column_stack([np.ones(seeds), made])
    solver = np.linalg.pinv(design)
    fitted = solver @ regrets
    noise = np.sum((regrets - design @ fitted) ** 2) / (seeds - len(fitted))
    return fitted[1:], noise * (solver**2).sum(1)[1:]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1000)
    parser.add_argument("--tables", nargs="+", default=recorded.ALL + SIMULATED, help="as `bench.trials.case` takes")
    args = parser.parse_args()
    if args.seeds <= 2 * len(CHANGES):
        parser.error(f"{len(CHANGES)} effects need more than {2 * len(CHANGES)} seeds")
    if set(args.tables) - set(SIMULATED) and not recorded.available():
        sys.exit(f"This benchmark {recorded.ABSENT}.")
    found, variances = np.array([effects(name, args.seeds) for name in args.tables]).transpose(1, 2, 0)
    head("change", "mean", *args.tables)
    for change, each, variance in zip(CHANGES, found, variances, strict=True):
        error = np.sqrt(variance.sum()) / len(variance)
        row(change, f"{each.mean():+.2f} ± {error:.2f}", *(f"{effect:+.2f}" for effect in each))


if __name__ == "__main__":
    main()
