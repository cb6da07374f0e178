"""Simulated tables for selectors' tests, and a player that answers cells in any order."""

import importlib.util
import json
import random
from dataclasses import dataclass, field

import pytest

from rolecast.core.messages import Advice, Consult, Reward, Skipped, Withdraw
from rolecast.core.space import Space
from rolecast.inputs.recorded import Table
from rolecast.selectors.driver import Driver, Request
from rolecast.selectors.protocol import Context
from rolecast.selectors.registry import make_selector

needs_bayes = pytest.mark.skipif(not importlib.util.find_spec("gpytorch"), reason="needs the bayes extra")


def table(shape, datapoints, score, *, cost=lambda arm: 0.001, exclude=None, seed=0):
    """`score(arm, rng)` fills each cell. Latencies are skewed."""
    rng = random.Random(seed)
    space = Space({f"role{r}": [f"m{i}" for i in range(size)] for r, size in enumerate(shape)}, exclude)
    cells = {
        (arm, point): Reward(arm, point, float(score(arm, rng)), cost(arm), rng.lognormvariate(0, 1), cost(arm))
        for arm in range(space.size)
        for point in range(datapoints)
    }
    return Table(space, datapoints, cells)


def coins(chances, datapoints, shape=None, **options):
    return table(shape or (len(chances),), datapoints, lambda arm, rng: rng.random() < chances[arm], **options)


def proposing(world, arm):
    return lambda prompt: json.dumps(world.space.models(arm))


@dataclass
class Game:
    """`started` lists the cells that ran. `busy` is how many were pending at each answer."""

    driver: Driver
    started: list = field(default_factory=list)
    busy: list = field(default_factory=list)

    @property
    def pick(self):
        return self.driver.ranking().pick

    @property
    def rewards(self):
        return [reward for tally in self.driver.board.scored().values() for reward in tally.rewards.values()]

    def seen(self, at_least=1):
        return {arm for arm, tally in self.driver.board.scored().items() if tally.n >= at_least}


def play(world, method, options=None, *, timing=0, known=(), skip=lambda cell: None, stop_after=None, **context):
    """Cells start and finish in the random order that `timing` seeds. `skip(cell)` gives a reason to skip one."""
    rng = random.Random(timing)
    context = Context(world.space, world.datapoints, **context)
    game = Game(driver := Driver(make_selector(method, options or {}), context, known))
    queued, coming = [], []
    while stop_after is None or driver.board.n < stop_after:
        for order in driver.ask():
            match order:
                case Request(arm, points):
                    queued += [(arm, point) for point in points]
                case Withdraw(arms):
                    coming += [Skipped(*cell, "withdrawn") for cell in queued if cell[0] in arms]
                    queued = [cell for cell in queued if cell[0] not in arms]
                case Consult(model, prompt):
                    coming.append(Advice(model(prompt)))
        if driver.done:
            coming += [Skipped(*cell, "withdrawn") for cell in queued]
            queued = []
        while queued and len(coming) < context.slots and (not coming or rng.random() < 0.6):
            game.started.append(cell := queued.pop(rng.randrange(len(queued))))
            coming.append(Skipped(*cell, reason) if (reason := skip(cell)) else world.cells[cell])
        if not coming:
            break
        game.busy.append(min(context.slots, driver.board.pending))
        driver.tell([coming.pop(rng.randrange(len(coming)))])
    return game
