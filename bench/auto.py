"""The figures of docs/auto.md.

python -m bench.auto {budgets,fooling,simulated,stopping,within,large,warm} [--seeds N] [--tables NAME ...]
"""

import argparse
import functools
import resource
import sys
import time
from dataclasses import replace

import numpy as np

from bench import recorded, tables
from bench.trials import Truth, head, mean, regret, row, trial, truth_of
from rolecast.analysis.replay import replay
from rolecast.core.space import Space
from rolecast.selectors.auto import Auto
from rolecast.selectors.driver import Driver
from rolecast.selectors.protocol import Context
from rolecast.selectors.successive_halving import SuccessiveHalving

SHARES = (0.1, 0.2)
HALVING = "successive_halving"


def budgets(seeds, names):
    """Regret and intervals at a fixed budget."""
    head("table", "budget", "regret", "halving's regret", "coverage", "half-width", "score overstated by")
    for share in SHARES:
        for name in names:
            ours, theirs = ([trial(truth_of(name), m, share, seed) for seed in seeds] for m in ("auto", HALVING))
            interval = f"{mean(ours, 'covered'):.1%}", f"{mean(ours, 'half_width'):.1f}"
            row(name, f"{share:.0%}", regret(ours), regret(theirs), *interval, f"{mean(ours, 'overstated'):.1f}")


def fooling(seeds, names):
    """Regret where prices mislead or scores are graded. Each seed draws its own shuffle and noise."""
    cases = {}
    for name in names:
        table = recorded.load(name)
        cases[f"{name}, prices reversed"] = lambda seed, table=table: tables.reversed_prices(table)
        cases[f"{name}, prices shuffled"] = functools.partial(tables.shuffled_prices, table)
        cases[f"{name}, graded scores"] = functools.partial(tables.smoothed, table)
    _against_halving(cases, seeds)


def simulated(seeds, names):
    """Regret on simulated tables, a new one for each seed."""
    _against_halving({"simulated, varied": tables.varied, "simulated, no role structure": tables.unstructured}, seeds)


def _against_halving(cases, seeds):
    columns = [(method, share) for share in SHARES for method in ("auto", HALVING)]
    head("table", *(f"{method} at {share:.0%}" for method, share in columns))
    for name, make in cases.items():
        truths = (Truth.of(make(seed)) for seed in seeds)
        trials = [[trial(truth, *column, seed) for column in columns] for seed, truth in enumerate(truths)]
        row(name, *map(regret, zip(*trials, strict=True)))


def stopping(seeds, names):
    """Regret and spend with no budget."""
    head("table", "regret", "spend", "coverage")
    by_table = {name: [trial(truth_of(name), "auto", None, seed) for seed in seeds] for name in names}
    by_table["mean"] = [one for trials in by_table.values() for one in trials]
    for name, trials in by_table.items():
        row(name, regret(trials), f"{mean(trials, 'spend'):.1%}", f"{mean(trials, 'covered'):.1%}")


def within(seeds, names):
    """The goal within:0.03 at a budget of 20 %."""
    head("table", "truly within 3 points", "price, as a share of the best's")
    for name in names:
        trials = [trial(truth_of(name), "auto", 0.2, seed, "within:0.03") for seed in seeds]
        row(name, f"{np.mean([one['regret'] <= 3 + 1e-9 for one in trials]):.1%}", f"{mean(trials, 'price'):.2f}")


def large(seeds, names):
    """Simulated agents too large to list, after 5,000 evaluations. The CPU time includes the replay's own."""
    head("roles × models", "regret", "halving's regret", "first cells after", "CPU per evaluation", "peak memory")
    for roles, models, chosen in ((5, 10, seeds), (8, 20, seeds[:2])):
        ours, theirs, cpu_s, evaluations = [], [], 0.0, 0
        for seed in chosen:
            agent = tables.LargeAgent(roles, models, seed)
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
        row(f"{roles} × {models}", regret(ours), regret(theirs), start, f"{1e3 * cpu_s / evaluations:.2f} ms", memory)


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
    sections = {section.__name__: section for section in (budgets, fooling, simulated, stopping, within, large, warm)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("section", choices=sections)
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--tables", nargs="+", choices=recorded.NAMES, default=recorded.NAMES)
    args = parser.parse_args()
    if args.section not in ("simulated", "large") and not recorded.available():
        sys.exit(f"This benchmark {recorded.ABSENT}.")
    sections[args.section](range(args.seeds), args.tables)


if __name__ == "__main__":
    main()
