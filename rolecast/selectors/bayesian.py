"""Bayesian optimization (Jones, Schonlau and Welch, 1998) over the combinations.

Evaluate a few random arms on all the data. Then, batch by batch, model the results with a Gaussian process and
evaluate the arms with the highest expected improvement.
"""

from __future__ import annotations

import importlib.util
import math
import random

from rolecast.core.errors import ConfigError, number, whole
from rolecast.core.messages import Action, Answer
from rolecast.selectors.protocol import Context
from rolecast.selectors.random_search import share_of_arms
from rolecast.selectors.survey import Values, survey

_RANDOM_STARTS = 5
_DEFAULT_FRACTION = 0.25
_MOST_MODELLED = 200  # arms; also the most that are evaluated by default
_LEAST_GAIN = 0.05  # of the standard deviation of the arms so far
_MOST_PER_BATCH = 50
_RANDOM_CANDIDATES = 400


class Bayesian:
    """Evaluates `sample_fraction` of the arms, or by default up to a quarter (5 to 200), while it expects a gain.

    `batch_size` arms are chosen at a time, by default as many as it takes to fill the slots.
    """

    heavy = True

    def __init__(self, sample_fraction: float | None = None, batch_size: int | None = None) -> None:
        if sample_fraction is not None:
            sample_fraction = number("sample_fraction", sample_fraction, above=0, most=1)
        self._fraction = sample_fraction
        self._batch_size = None if batch_size is None else whole("batch_size", batch_size)
        if not all(importlib.util.find_spec(name) for name in ("torch", "gpytorch")):
            raise ConfigError(
                "The method 'bayesian' needs torch and gpytorch. In a clone of rolecast, run: pip install '.[bayes]'"
            )

    def start(self, context: Context) -> None:
        from rolecast.selectors.gaussian_process import Surrogate

        self._space, self._seed = context.space, context.rng.getrandbits(32)
        self._quota = share_of_arms(context.space, self._fraction or _DEFAULT_FRACTION)
        if self._fraction is None:
            self._quota = min(max(self._quota, _RANDOM_STARTS), _MOST_MODELLED)
        self._per_batch = min(self._batch_size or math.ceil(context.slots / context.datapoints), _MOST_PER_BATCH)
        self._starts = context.space.sample(min(max(_RANDOM_STARTS, self._per_batch), self._quota), context.rng)
        self._surrogate = Surrogate(len(context.space.roles), self._seed)
        self._actions = survey(context, self._choose)

    def ask(self) -> Action:
        return next(self._actions)

    def tell(self, answer: Answer) -> None:
        pass

    def _choose(self, values: Values) -> list[int]:
        if not values:
            return self._starts
        count = min(self._per_batch, self._quota - len(values))
        seen = sorted(values, key=values.__getitem__, reverse=True)[:_MOST_MODELLED]
        if count <= 0 or not (candidates := self._candidates(values, seen[0])):
            return []
        worst = min((value for value in values.values() if value > -math.inf), default=0.0)
        choice = self._space.choice
        chosen = self._surrogate.most_promising(
            [choice(arm) for arm in seen],
            [max(values[arm], worst) for arm in seen],
            [choice(arm) for arm in candidates],
            count,
            _LEAST_GAIN if self._fraction is None else -math.inf,
        )
        return [candidates[position] for position in chosen]

    def _candidates(self, values: Values, best: int) -> list[int]:
        """Untried arms: a random sample, which in a small space is all of them, and those one swap from the best."""
        space, here = self._space, self._space.choice(best)
        arms = space.sample(_RANDOM_CANDIDATES + len(values), random.Random(self._seed + len(values)))
        for role, size in enumerate(space.shape):
            arms += filter(space.allows, (space.arm((*here[:role], i, *here[role + 1 :])) for i in range(size)))
        return [arm for arm in dict.fromkeys(arms) if arm not in values]
