"""How fast and how rightly a rollout decides, on simulated traffic.

    python -m bench.rollouts [--seeds 200]

It runs the rules that a live rollout runs, with a simulated clock and no store. Runs begin one a second, and today's
models pass 80 % of the time.
"""

import argparse
import math
import random
from collections import defaultdict
from dataclasses import dataclass, field
from statistics import median

from rolecast.live.experiment import Experiment, Terms
from rolecast.live.runs import LiveRun

BATCH = 16  # runs between two visits to the store, as in a busy worker early on


@dataclass
class Traffic:
    """`loss` is how much less often the pick passes, and `later_loss` that from 5,000 runs after its promotion on.

    With `drift` both sides' chance swings by 15 points. Failures are reported `late` by so many seconds. Pleased and
    let-down users report with the two chances in `reporting`.
    """

    loss: float = 0.0
    later_loss: float | None = None
    drift: bool = False
    late: int = 0
    reporting: tuple[float, float] = (1.0, 1.0)
    most_runs: int = 20_000
    margin: float = 0.05


@dataclass
class Ended:
    """`served` counts the pick's runs. `runs` are counted from the decay, where there is one."""

    state: str
    runs: int
    served: int
    experiment: Experiment = field(repr=False)


def simulate(traffic, seed):
    """One rollout, until it is decided or has had `most_runs`."""
    rng = random.Random(seed)
    experiment = Experiment(Terms(traffic.margin, wait_s=traffic.late + 100), {})
    runs, reports = [], defaultdict(list)
    decays_at = math.inf
    served = 0
    while len(runs) < traffic.most_runs:
        for now in range(len(runs), len(runs) + max(BATCH, min(250, len(runs) // 20))):
            pick = rng.random() < experiment.share
            served += pick
            chance = 0.8 + 0.15 * math.sin(now / 400) * traffic.drift
            passed = rng.random() < chance - pick * (traffic.later_loss if now >= decays_at else traffic.loss)
            run = LiveRun(now, pick, experiment.share, entered=1, left=1, swapped=pick, cost_usd=0.01 - 0.005 * pick)
            runs.append(experiment.take(run, None, None)[0])
            if rng.random() < traffic.reporting[not passed]:
                reports[now + traffic.late * (not passed)].append((runs[-1], float(passed)))
            for reported, score in reports.pop(now, ()):
                reported.outcome = score
        unread = runs[experiment.read :]
        final = next((i for i, run in enumerate(unread) if not experiment.is_final(run, now)), len(unread))
        experiment.conclude(unread[:final], unread[final:], now)
        if experiment.state == "withdrawn" or (experiment.state == "promoted" and traffic.later_loss is None):
            break
        if experiment.state == "promoted" and decays_at == math.inf:
            decays_at = len(runs) + 5_000
    return Ended(experiment.state, len(runs) - (0 if decays_at == math.inf else decays_at), served, experiment)


CASES = {
    "as good": Traffic(),
    "as good, margin 0.03": Traffic(margin=0.03, most_runs=40_000),
    "as good, let-down users silent": Traffic(reporting=(1.0, 0.0)),
    "as good, half of all users silent": Traffic(reporting=(0.5, 0.5), most_runs=60_000),
    "at the margin": Traffic(0.05),
    "at the margin, drifting": Traffic(0.05, drift=True),
    "at the margin, failures 300 runs late": Traffic(0.05, late=300),
    "at the margin, let-down users silent": Traffic(0.05, reporting=(1.0, 0.0)),
    "at the margin, half of pleased users silent too": Traffic(0.05, reporting=(0.5, 0.0)),
    "at the margin, pleased users mostly silent": Traffic(0.05, reporting=(0.2, 0.8)),
    "15 points worse": Traffic(0.15),
    "40 points worse": Traffic(0.4),
    "40 points worse after 5,000 good runs": Traffic(later_loss=0.4, most_runs=40_000),
    "as good for 100,000 runs": Traffic(later_loss=0.0, most_runs=100_000),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--only", default="", help="the cases whose names hold this")
    arguments = parser.parse_args()
    print(
        "| the pick is | promoted | withdrawn | median runs to decide | of them, served by the pick |\n"
        + "|---" * 5
        + "|"
    )
    for name, traffic in CASES.items():
        if arguments.only in name:
            ended = [simulate(traffic, seed) for seed in range(arguments.seeds)]
            shares = [sum(each.state == state for each in ended) / len(ended) for state in ("promoted", "withdrawn")]
            runs, served = median(each.runs for each in ended), median(each.served for each in ended)
            print(f"| {name} | {shares[0]:.1%} | {shares[1]:.1%} | {runs:,.0f} | {served:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
