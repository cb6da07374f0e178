"""The expected answers of a search with no labels: the baseline's outputs, each made when its row is first used."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

import anyio

from rolecast.core.calls import Call
from rolecast.core.datapoints import Datapoint
from rolecast.core.outcomes import Outcome, as_text
from rolecast.store.outputs import restored

REFERENCE = -1
"""A reference's repeat. It shares no cached reply with the run that scores the baseline, which would always agree."""

_WITH_CALLS = 300  # so many references keep their calls, for a scorer that reads those of a control
_WITH_REPLIES = 100  # under any other scorer, so many keep only their replies, for a control to borrow
_OPENING = 10  # inputs; if the baseline fails on so many before it answers one, the fault is not with them
_BROKEN = "The baseline failed on each of its first inputs, so there is nothing to compare with. The last: {error}"


class References:
    """`make` gives a point's outcome, `ungraded` if there is an output. `halt` is told if the baseline never works."""

    def __init__(
        self,
        make: Callable[[int], Awaitable[Outcome]],
        points: int,
        halt: Callable[[str], None] | None,
        keeps_calls: bool,
    ) -> None:
        self._keeps_calls = keeps_calls
        self._make = make
        self._halt = halt
        self._failures_left = min(_OPENING, points)
        self._worked = False
        self._outcomes: dict[int, Outcome] = {}
        self._turns: defaultdict[int, anyio.Lock] = defaultdict(anyio.Lock)

    async def of(self, point: int) -> Outcome:
        """The point's reference, made once however many ask. Only the first to ask sees its `spent_usd`."""
        if point not in self._outcomes:
            async with self._turns[point]:
                if point not in self._outcomes:
                    outcome = await self._make(point)
                    calls = self._kept(outcome.calls)
                    replies = outcome.replies if calls else ()
                    self._outcomes[point] = replace(
                        outcome, spent_usd=0.0, calls=calls, replies=replies, traceback=None
                    )
                    del self._turns[point]
                    self._watch(outcome)
                    return outcome
        return self._outcomes[point]

    def _kept(self, calls: Sequence[Call]) -> Sequence[Call]:
        if self._keeps_calls:
            return calls if len(self._outcomes) < _WITH_CALLS else ()
        return [replace(call, request=b"") for call in calls] if len(self._outcomes) < _WITH_REPLIES else ()

    def _watch(self, outcome: Outcome) -> None:
        self._worked |= outcome.status == "ungraded"
        if not self._worked and outcome.status in ("failed", "provider"):
            self._failures_left -= 1
            if self._failures_left == 0 and self._halt:
                self._halt(_BROKEN.format(error=outcome.error))


def labelled(datapoint: Datapoint, reference: Outcome) -> Datapoint:
    """The datapoint with its reference as the expected answer."""
    row = Datapoint(datapoint.input, restored(reference), datapoint.tags)
    row._actions = tuple(reference.actions)
    return row


def recorded(datapoint: Datapoint) -> Outcome:
    """Today's run, where a log gave it."""
    output, form = as_text(datapoint.expected)
    return Outcome("ungraded", output=output, form=form, value=datapoint.expected, actions=datapoint._actions)


def unscored(reference: Outcome) -> Outcome:
    """What comes of an evaluation whose reference has no output. The baseline's fault is never its score."""
    status = reference.status if reference.status in ("budget", "stopped") else "missing"
    return Outcome(status, spent_usd=reference.spent_usd, error=f"The baseline gave no output: {reference.error}")
