"""What a proof must know about a scorer: whether it is built in, whether it asks a judge, and which scores pass."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rolecast.scorers.expressions import math
from rolecast.scorers.judges import Grader, Prefer
from rolecast.scorers.letters import choice
from rolecast.scorers.matching import contains, exact
from rolecast.scorers.quantities import numeric

PLAIN: tuple[Callable[..., Any], ...] = (exact, contains, numeric, choice, math)
"""The built-in scorers that make no call."""


@dataclass(frozen=True, slots=True)
class Traits:
    """The facts about one scorer. The defaults describe a function of the user's own, of which nothing is known.

    Under a built-in scorer a row passes if its score is at least `pass_mark`, and otherwise fails. A tie under `prefer`
    passes and a win counts for no more, so wins cannot make up for losses. A `rubric` passes if every criterion is met.
    `judged` says that grading asks an LLM, and `compares` that the scorer reads the expected answer.
    """

    pass_mark: float | None = None
    judged: bool = False
    compares: bool = True

    @property
    def built_in(self) -> bool:
        """Whether it is one of `rolecast.scorers`."""
        return self.pass_mark is not None


def traits(eval_fn: object) -> Traits:
    """The traits of any `eval_fn`, also one whose options were set with `functools.partial`."""
    scorer = unwrapped(eval_fn)
    if isinstance(declared := getattr(scorer, "_traits", None), Traits):
        return declared
    if isinstance(scorer, Grader):
        return Traits(0.5 if isinstance(scorer, Prefer) else 1.0, judged=True, compares=scorer.needs_expected)
    if any(scorer is plain for plain in PLAIN):
        return Traits(1.0)
    return Traits(compares=getattr(scorer, "needs_expected", True))


def unwrapped(eval_fn: object) -> object:
    """The scorer inside any number of `functools.partial`s."""
    return unwrapped(eval_fn.func) if isinstance(eval_fn, functools.partial) else eval_fn
