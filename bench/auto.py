"""The figures of `auto` in docs/figures.md. Every seed shuffles a recorded table's names and order afresh.

python -m bench.auto {regret,fooling,calibration,settling,stopping,large,warm} [--seeds N] [--tables NAME ...]
"""

import argparse
import resource
import sys
import time
from dataclasses import replace

import numpy as np

from bench import recorded, tables
from bench.trials import SIMULATED, case, head, mean, regret, row, trial, truth_of
from rolecast.core.objective import Objective
from rolecast.core.space import Space
from rolecast.replay.replay import replay
from rolecast.selectors.auto import Auto
from rolecast.selectors.driver import Driver
from rolecast.selectors.protocol import Context
from rolecast.selectors.successive_halving import SuccessiveHalving

HALVING = "successive_halving"
ALLOWED = {"best": 1.5, "within:0.03": 3.0}  # the regret, in points, up to which each goal's claim is true


def against_halving(seeds, names):
    """Regret and intervals at a budget of 10 %."""
    head("table", "regret", "halving's", "coverage", "score overstated by", "fewest rows of a pick")
    for name in names:
        ours, theirs = ([trial(case(name, seed), method, 0.1, seed) for seed in seeds] for method in ("auto", HALVING))
        honesty = f"{mean(ours, 'covered'):.0%}", f"{mean(ours, 'overstated'):.1f}"
        row(name, regret(ours), regret(theirs), *honesty, str(min(one["rows"] for one in ours)))


def fooling(seeds, names):
    """The same where prices mislead or scores are graded."""
    against_halving(seeds, [f"{name}, {change}" for name in names for change in ("reversed", "graded")])


def calibration(seeds, names):
    """How often a search says `likely`, and how many of those are right, over budgets of 5, 10 and 20 %."""
    head("table", *(f"{goal}: {column}" for goal in ALLOWED for column in ("likely", "right", "price")))
    everywhere = {goal: [] for goal in ALLOWED}
    for name in names:
        cells = []
        for goal, trials in everywhere.items():
            here = [trial(case(name, seed), "auto", share, seed, goal) for share in (0.05, 0.1, 0.2) for seed in seeds]
            trials += here
            cells += _calibration(here, goal)
        row(name, *cells)
    row("all", *(cell for goal, trials in everywhere.items() for cell in _calibration(trials, goal)))


def _calibration(trials, goal):
    right = [one["regret"] <= ALLOWED[goal] + 1e-9 for one in trials if one["likely"]]
    return f"{mean(trials, 'likely'):.0%}", f"{sum(right)} of {len(right)}", f"{mean(trials, 'price'):.2f}"


def settling(seeds, names):
    """What a search that is open at 10 % then takes to become `likely`, as a multiple of what it said it would."""
    head("goal", "open searches", "rows, in the median", "dollars, in the median")
    for goal in ALLOWED:
        ratios = [ratio for name in names for seed in seeds if (ratio := _settle(case(name, seed), goal, seed))]
        row(goal, str(len(ratios)), *(f"{median:.2f}" for median in np.median(ratios, axis=0)))


def _settle(truth, goal, seed):
    """Resume with a quarter more money each time. Rows are the most that are added to the pick or its contender."""
    options = {"objective": Objective.parse(goal), "seed": seed}
    first = last = replay(truth.table, search := _Recording(), budget_usd=0.1 * truth.total_usd, **options)
    said = first.decision
    if said.status != "open" or not said.more_usd or not said.contender:
        return None
    more_usd = 0.0
    while last.decision.status == "open" and last.spent_usd:
        known, step_usd = search.rewards, (first.spent_usd + more_usd) / 4
        last = replay(truth.table, search := _Recording(), budget_usd=step_usd, known=known, **options)
        more_usd += last.spent_usd
    if last.decision.status == "open":
        return np.inf, np.inf
    pair = first.best, said.contender
    more_rows = max(now.n - then.n for then in pair for now in last.combos if now.models == then.models)
    return more_rows / said.more_rows, more_usd / said.more_usd


def stopping(seeds, names):
    """Regret and spend with no budget."""
    head("table", "regret", "spend", "likely")
    by_table = {name: [trial(case(name, seed), "auto", None, seed) for seed in seeds] for name in names}
    by_table["mean"] = [one for trials in by_table.values() for one in trials]
    for name, trials in by_table.items():
        row(name, regret(trials), f"{mean(trials, 'spend'):.1%}", f"{mean(trials, 'likely'):.0%}")


def large(seeds, names):
    """Simulated agents too large to list, after 5,000 evaluations. The CPU time includes the replay's own."""
    head("roles × models", "regret", "halving's regret", "first cells after", "CPU per evaluation", "peak memory")
    sizes = (tables.Pipeline, 5, 10, seeds), (tables.LargeAgent, 5, 10, seeds), (tables.LargeAgent, 8, 20, seeds[:2])
    for kind, roles, models, chosen in sizes:
        ours, theirs, cpu_s, evaluations = [], [], 0.0, 0
        for seed in chosen:
            agent = kind(roles, models, seed)
            began_s = time.process_time()
            findings = replay(agent.table, Auto(), budget_usd=5_000, seed=seed)
            cpu_s, evaluations = cpu_s + time.process_time() - began_s, evaluations + findings.evaluations
            baseline = replay(agent.table, SuccessiveHalving(), budget_usd=5_000, seed=seed)
            for trials, found in ((ours, findings), (theirs, baseline)):
                trials.append({"regret": 100 * agent.regret(agent.table.space.find(found.best.models))})
        began_s = time.perf_counter()
        Driver(Auto(), Context(agent.table.space, agent.table.datapoints)).ask()
        start = f"{1e3 * (time.perf_counter() - began_s):.0f} ms"
        memory = f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB"
        row(
            f"{kind.__name__}, {roles} × {models}",
            regret(ours),
            regret(theirs),
            start,
            f"{1e3 * cpu_s / evaluations:.2f} ms",
            memory,
        )


def warm(seeds, names):
    """A ninth model joins a finished search of hotpotqa, with no budget. The seeds take the models in turn."""
    truth = truth_of("hotpotqa")
    space = truth.table.space
    fresh, resumed = [], []
    for seed in seeds:
        new = space.labels[0][seed % len(space.labels[0])]
        labels = dict(zip(space.roles, space.labels, strict=True))
        eight = Space(labels, lambda arm, new=new: new in space.models(arm).values())
        replay(replace(truth.table, space=eight), first := _Recording(), seed=seed)
        resumed.append(trial(truth, "auto", None, seed, known=first.rewards))
        fresh.append(trial(truth, "auto", None, seed))
    head("search", "regret", "spend")
    for name, trials in (("fresh, nine models", fresh), ("ninth model added", resumed)):
        row(name, regret(trials), f"{mean(trials, 'spend'):.1%}")


class _Recording(Auto):
    def start(self, context):
        super().start(context)
        self._board = context.board

    @property
    def rewards(self):
        return [reward for tally in self._board.scored().values() for reward in tally.rewards.values()]


def main():
    sections = {section.__name__: section for section in (fooling, calibration, settling, stopping, large, warm)}
    sections["regret"] = against_halving
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("section", choices=sections)
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--tables", nargs="+", choices=recorded.ALL + SIMULATED, default=recorded.ALL)
    args = parser.parse_args()
    if args.section != "large" and set(args.tables) - set(SIMULATED) and not recorded.available():
        sys.exit(f"This benchmark {recorded.ABSENT}.")
    sections[args.section](range(args.seeds), args.tables)


if __name__ == "__main__":
    main()
