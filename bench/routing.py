"""Measures what routing gains on the recorded tables.

python -m bench.routing {gains,shuffled,budget,live} [--seeds N] [--first SEED] [--tables NAME ...]

`live` calls `engine.route`, with an agent that looks its score up and charges the recorded cost. The others replay
the same selector and fit the same routers with no Engine, which lets one fit serve every ceiling.
"""

import argparse
import asyncio
import functools
import json
import logging
import time
from dataclasses import dataclass, replace

import numpy as np
import structlog
from threadpoolctl import threadpool_limits

import rolecast
from bench import recorded
from bench.trials import head, row
from rolecast.core.messages import Reward
from rolecast.core.objective import Objective
from rolecast.core.space import Space
from rolecast.inputs.recorded import Table
from rolecast.replay.replay import play
from rolecast.route.cases import Sample, distinct_cases
from rolecast.route.features import parse
from rolecast.route.policies import OVERRUN, hull
from rolecast.route.shortlist import Shortlist
from rolecast.route.study import RoutingStudy
from rolecast.selectors.driver import Driver
from rolecast.selectors.protocol import Context

NAMES = ("mixed", "gsm8k", "mmlu_pro", "math5")
FOLDS = 5
CEILINGS = 8


@dataclass(frozen=True)
class Traffic:
    """A table with its inputs. `scores` and `costs_usd` have a row for each text and a column for each model."""

    models: tuple
    texts: list
    scores: np.ndarray
    costs_usd: np.ndarray

    def ceilings(self):
        """Geometrically from the cheapest model's cost to the best one's, without the two ends."""
        means = self.costs_usd.mean(0)
        return np.geomspace(means.min(), means[self.scores.mean(0).argmax()], CEILINGS + 2)[1:-1]

    def gain(self, chosen):
        """Points above the best blind mixture at the same cost. That knows every model's mean on all rows."""
        rows = np.arange(len(chosen))
        costs_usd, scores = self.costs_usd.mean(0), self.scores.mean(0)
        corners = hull(costs_usd, scores)
        blind = np.interp(self.costs_usd[rows, chosen].mean(), costs_usd[corners], scores[corners])
        return 100 * (self.scores[rows, chosen].mean() - blind)

    def folds(self, seed):
        order = np.random.default_rng(seed).permutation(len(self.texts))
        return [(np.setdiff1d(order, unseen), unseen) for unseen in np.array_split(order, FOLDS)]


@functools.cache
def load(name):
    table = recorded.load(name)
    lines = (recorded.FOLDER / f"{name}.inputs.jsonl").read_text("utf-8").split("\n")
    texts = {str(record["datapoint"]): record["input"] for record in map(json.loads, filter(None, lines))}
    cells = [[table.cells[arm, point] for arm in range(table.space.size)] for point in range(table.datapoints)]
    scores, costs_usd = (np.array([[getattr(c, f) for c in each] for each in cells]) for f in ("score", "cost_usd"))
    return Traffic(table.space.labels[0], [texts[point] for point in table.names], scores, costs_usd)


def learn(traffic, rows, seed, share=None):
    """The study of these rows, its shortlist, and the share of brute force's dollars that it spent."""
    scores, costs_usd = traffic.scores[rows], traffic.costs_usd[rows]
    space = Space({"model": traffic.models})
    cells = {(a, p): Reward(a, p, scores[p, a], usd, 0.0, usd) for (p, a), usd in np.ndenumerate(costs_usd)}
    selector = Shortlist(distinct_cases([rolecast.Datapoint(traffic.texts[i]) for i in rows], seed, None, None))
    context = Context(space, len(rows), Objective("pareto"), budget_usd=share and share * costs_usd.sum())
    play(Table(space, len(rows), cells), Driver(selector, context), selector)
    found = selector.read(context.board, space, None)
    study = RoutingStudy(Sample.of(context.board, found.arms, found.cases), found.screened)
    return study, np.array(found.arms), context.board.spent_usd / costs_usd.sum()


def trial(traffic, seed, share=None):
    """Route every row by a router that never saw it, at each ceiling."""
    ceilings = traffic.ceilings()
    chosen = np.zeros((CEILINGS, len(traffic.texts)), int)
    seen = {"reported": [], "claimed": [], "routed": [], "spent": [], "fold cost": []}
    for rows, unseen in traffic.folds(seed):
        study, arms, spent = learn(traffic, rows, seed, share)
        inputs = [parse(traffic.texts[i], {}, None) for i in unseen]
        seen["spent"].append(spent)
        for picks, ceiling in zip(chosen, ceilings, strict=True):
            outcome = study.settle(Objective(max_cost_usd=ceiling))
            picks[unseen] = arms[[outcome.policy.choose(parsed) for parsed in inputs]]
            seen["reported"].append(100 * outcome.gain.difference if outcome.gain else 0.0)
            seen["claimed"].append(bool(outcome.gain and outcome.gain.claimed))
            seen["routed"].append(bool(outcome.policy.predictor))
            seen["fold cost"].append(traffic.costs_usd[unseen, picks[unseen]].mean() / ceiling)
    costs = traffic.costs_usd[np.arange(len(traffic.texts)), chosen].mean(1) / ceilings
    return seen | {"gain": [np.mean([traffic.gain(picks) for picks in chosen])], "cost": costs}


def gains(seeds, names, share=None):
    """The gain and the cost on unseen rows."""
    head(
        *("table", "gain", "reported", "routed", "claimed", "spend ÷ brute force's"),
        *("worst cost ÷ ceiling", "on one fold: worst", "over by 15 %"),
    )
    for name in names:
        trials = [trial(load(name), seed, share) for seed in seeds]
        every = {key: np.concatenate([each[key] for each in trials]) for key in trials[0]}
        row(
            name,
            f"{every['gain'].mean():+.2f} ({every['gain'].min():+.1f} to {every['gain'].max():+.1f})",
            f"{every['reported'].mean():+.2f}",
            *(f"{every[key].mean():.0%}" for key in ("routed", "claimed", "spent")),
            *(f"{every[key].max():.2f}" for key in ("cost", "fold cost")),
            f"{(every['fold cost'] > OVERRUN).mean():.1%}",
        )


def budget(seeds, names):
    """The same, with 40 % of brute force's dollars."""
    gains(seeds, names, 0.4)


def shuffled(seeds, names):
    """False claims, where no text has anything to do with its row."""
    head("table", "claims a gain", "at the worst ceiling", "reported")
    for name in names:
        traffic, found = load(name), []
        for seed in seeds:
            order = np.random.default_rng(seed).permutation(len(traffic.texts))
            study, _, _ = learn(replace(traffic, texts=[traffic.texts[i] for i in order]), np.arange(len(order)), seed)
            found.append([study.settle(Objective(max_cost_usd=usd)).gain for usd in traffic.ceilings()])
        claims = np.array([[bool(gain and gain.claimed) for gain in each] for each in found])
        reported = np.mean([100 * gain.difference for each in found for gain in each if gain])
        row(name, f"{claims.mean():.1%}", f"{claims.mean(0).max():.1%}", f"{reported:+.2f}")


def live(seeds, names):
    """One fold at the middle ceiling through an Engine, and the time of `choose` beside that of a JSON round trip."""
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
    head("table", "kind", "same choice as the replay", "choose on 2,000 characters", "÷ JSON", "odd inputs get fixed")
    for name in names:
        traffic = load(name)
        for seed in seeds:
            rows, unseen = traffic.folds(seed)[0]
            ceiling = traffic.ceilings()[CEILINGS // 2]
            router = asyncio.run(_route(traffic, rows, ceiling, seed))
            study, arms, _ = learn(traffic, rows, seed)
            policy = study.settle(Objective(max_cost_usd=ceiling)).policy
            texts = [traffic.texts[i] for i in unseen]
            replayed = [{"model": traffic.models[arms[policy.choose(parse(text, {}, None))]]} for text in texts]
            same = np.mean([router.choose(text) == models for text, models in zip(texts, replayed, strict=True)])
            long = [" ".join(texts[i : i + 60])[:2_000] for i in range(100)]
            choose_s = _seconds(router.choose, long)
            floor_s = _seconds(lambda text: json.loads(json.dumps(text.split())), long)
            odd = ["", " \n", "qzx vbnk wrtplk " * 40, "Где находится вокзал?", "駅はどこですか", "🙂🙂", None]
            fixed = sum(router.choose(given) == router.to_dict()["fixed"] for given in odd)
            timing = f"{1e3 * choose_s:.2f} ms", f"{choose_s / floor_s:.0f}"
            row(name, router.kind, f"{same:.0%}", *timing, f"{fixed} of {len(odd)}")


async def _route(traffic, rows, ceiling, seed):
    places = {text: place for place, text in enumerate(traffic.texts)}

    async def agent(models, text):
        cell = places[text], traffic.models.index(models["model"])
        rolecast.charge(float(traffic.costs_usd[cell]))
        return float(traffic.scores[cell])

    dataset = [(traffic.texts[i], None) for i in rows]
    problem = rolecast.Problem(agent, {"model": traffic.models}, dataset, lambda _, score: score, version="1")
    async with rolecast.Engine() as engine:
        return await engine.route(problem, max_cost_usd=ceiling, seed=seed)


def _seconds(function, texts):
    started = time.process_time()
    for text in texts:
        function(text)
    return (time.process_time() - started) / len(texts)


def main():
    parts = {part.__name__: part for part in (gains, shuffled, budget, live)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--tables", nargs="+", default=NAMES)
    args = parser.parse_args()
    if not all((recorded.FOLDER / f"{name}.inputs.jsonl").exists() for name in args.tables):
        raise SystemExit(f"This needs the tables with inputs in {recorded.FOLDER} (set ROLECAST_RECORDED).")
    with threadpool_limits(1):
        parts[args.part](range(args.first, args.first + args.seeds), args.tables)
    print(f"\n{args.seeds} seeds, {time.process_time():.0f} s of CPU")


if __name__ == "__main__":
    main()
