"""The judge of a search from a log, which is today's model by default, and so may have been shut down."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from rolecast.calls.trial import current
from rolecast.core.choice import Choice
from rolecast.core.errors import RolecastError
from rolecast.scorers.judges import Grader
from rolecast.scorers.traits import traits

_GONE = ("HTTP 404", "HTTP 410")
_REPLACED = (
    "The judge {gone} no longer answers, so the candidate {successor} judges in its place. A model tends to favour its "
    "own outputs, so name a judge that is no candidate if you can."
)


class JudgeWithSuccessor:
    """Asks `judge`, until its provider says that there is no such model. From then on it asks `successor`."""

    def __init__(self, judge: Grader, successor: str | Choice) -> None:
        self.judge = judge
        self._successor = successor
        self._settled: Grader | None = None
        self._traits = traits(judge)
        self._fingerprint = judge._fingerprint

    def _warnings(self, *given: Any) -> list[str]:
        """The judge's own. A summary may show only the first, so that one must hold whichever model judged."""
        stand_in = f" If {self.judge.model} has been shut down, the candidate {self._successor} judges."
        return [warning + stand_in * (not i) for i, warning in enumerate(self.judge._warnings(*given))]

    async def __call__(self, expected: object, actual: object, input: object = None) -> Any:
        return await self._ask(lambda judge: judge(expected, actual, input))

    async def same_text(self, where: str, todays: str, new: str) -> Any:
        return await self._ask(lambda judge: judge.same_text(where, todays, new))

    async def _ask(self, question: Callable[[Any], Awaitable[Any]]) -> Any:
        trial = current.get()
        if self._settled or trial is None or trial.skip:
            return await question(self._settled or self.judge)
        # A judge's refusal stops the search if it is noted under a cell, so the first calls are made under none.
        cell, trial.cell, made = trial.cell, None, len(trial.calls)
        try:
            verdict = await question(self.judge)
            if any(not call.cached for call in trial.calls[made:]):
                self._settled = self.judge
            return verdict
        except RolecastError as error:
            if not any(sign in f"{error} {trial.skip}" for sign in _GONE):
                self._settled = self._settled or self.judge
                raise
        finally:
            trial.cell = cell
        trial.skip = None
        trial.meter.warn(_REPLACED.format(gone=self.judge.model, successor=self._successor))
        self._settled = replace(self.judge, model=self._successor)
        return await question(self._settled)
