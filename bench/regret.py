"""Regret against spend for every selector, as a mean over the four recorded tables.

python -m bench.regret [--seeds N] [--methods NAME ...] [--draw docs/regret.svg]
"""

import argparse
import importlib.util
import sys

from bench import recorded
from bench.trials import head, mean, row, trial, truth_of
from rolecast.selectors.registry import METHODS

SHARES = (0.025, 0.05, 0.1, 0.2)


def replayable():
    """`lm_proposal` needs a live model, and `bayesian` its extra."""
    absent = {"lm_proposal"} | (set() if importlib.util.find_spec("gpytorch") else {"bayesian"})
    return [method for method in METHODS if method not in absent]


def curve(method, seeds):
    """The mean spend, in %, and regret at each budget. A method that stops by itself spends less than it may."""
    for share in SHARES:
        trials = [trial(truth_of(name), method, share, seed) for name in recorded.NAMES for seed in range(seeds)]
        yield 100 * mean(trials, "spend"), mean(trials, "regret")


def draw(curves, seeds, path):
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.hashsalt": "rolecast", "svg.fonttype": "none", "font.size": 10})
    figure, axes = plt.subplots(figsize=(8, 4.2), layout="constrained")
    for method, points in sorted(curves.items(), key=lambda item: -item[1][-1][1]):
        style = {"color": "black", "linewidth": 2.8} if method == "auto" else {"linewidth": 1.3}
        axes.loglog(*zip(*points, strict=True), marker="o", markersize=3.5, label=method, **style)
    axes.set_xticks([100 * share for share in SHARES], [f"{100 * share:g} %" for share in SHARES])
    axes.set_yticks(ticks := [0.25, 0.5, 1, 2, 4, 8, 16], [f"{tick:g}" for tick in ticks])
    axes.minorticks_off()
    axes.set(xlabel="spend, as a share of brute force's", ylabel="points below the best combination")
    axes.set_title(f"Mean regret on four tables of recorded agent runs, {seeds} seeds each", loc="left")
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path, metadata={"Date": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--methods", nargs="+", choices=replayable(), default=replayable())
    parser.add_argument("--draw", metavar="PATH", help="save the curves as an SVG or PNG")
    args = parser.parse_args()
    if not recorded.available():
        sys.exit(f"This benchmark {recorded.ABSENT}.")
    head("method", *(f"budget {100 * share:g} %" for share in SHARES))
    curves = {}
    for method in args.methods:
        curves[method] = list(curve(method, args.seeds))
        row(f"`{method}`", *(f"{regret:.2f} for {spend:.1f} %" for spend, regret in curves[method]))
    if args.draw:
        draw(curves, args.seeds, args.draw)


if __name__ == "__main__":
    main()
