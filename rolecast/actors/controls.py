"""Makes and grades a proof's controls: outputs that are known to be bad. The executor runs this for a `Control`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import anyio

from rolecast.actors.borrowing import replies_of, show_replies
from rolecast.core.calls import Call
from rolecast.core.messages import Control, ControlKind, Controlled, ControlScore, SkipReason
from rolecast.core.outcomes import Cell, Outcome, as_text
from rolecast.runners.references import REFERENCE
from rolecast.store.outputs import restored
from rolecast.verdict.actions import reworded
from rolecast.verdict.grounds import label_of

NONSENSE = "Bananas bananas bananas."
# A repeat of its own keeps each kind's calls apart from those of the row's real runs.
# These numbers are part of the keys of a judge's stored replies, so they must not change.
_REPEATS: dict[ControlKind, int] = {
    "other": REFERENCE - 1,
    "commonest": REFERENCE - 2,
    "nonsense": REFERENCE - 3,
    "borrowed": REFERENCE - 4,
}

Shape = Callable[[Any, Any], Any]
"""Given a row's output and another's, the second in the shape of the first. Given `None`, nonsense in that shape."""


class Rerun(NamedTuple):
    """What a control on borrowed replies needs, by datapoint.

    That is its `input`, a run of today's agent that can be the `lender` of its replies, and the `outcome` of that agent
    when its calls get the replies of another run.
    """

    input: Callable[[int], object]
    lender: Callable[[int], Awaitable[Outcome]]
    outcome: Callable[[int, Sequence[Call]], Awaitable[Outcome]]


class Controls:
    """`today` gives today's run on a datapoint, and `grade` scores an outcome against it. `width` of them run at once.

    If today's runs are `logged`, the controls are made from those instead.
    If the scorer is `judged`, a run that took actions is also graded with nonsense for its text. Another row's
    actions fail whatever the judge says, and so cannot show that the judge is blind. If the agent can be `rerun`, it
    may also be given another row's replies (see `borrowing`).
    """

    def __init__(
        self,
        today: Callable[[int, int], Awaitable[Outcome]],
        grade: Callable[[Cell, Outcome, Outcome], Awaitable[Outcome]],
        width: int,
        *,
        judged: bool,
        shape: Shape | None = None,
        rerun: Rerun | None = None,
        logged: Callable[[int], Outcome] | None = None,
    ) -> None:
        self._today = today
        self._grade = grade
        self._width = width
        self._judged = judged
        self._shape = shape
        self._rerun = rerun
        self._logged = logged
        self._has_borrowed = False
        self._seen: dict[int, Outcome] = {}

    async def run(self, control: Control) -> Controlled:
        """Do the work, or as much as the budget and the providers allow."""
        if self._logged and control.graded:
            todays = list(map(self._logged, control.points))
        else:
            todays = await self._each([partial(self._today, control.arm, point) for point in control.points])
        runs = {point: run for point, run in zip(control.points, todays, strict=True) if run.status == "ungraded"}
        lenders = await self._lenders(runs) if control.graded else {}
        borrowed = await self._borrowed({point: run for point, run in lenders.items() if run.status == "ungraded"})
        bad = list(self._bad_outputs(runs)) if control.graded else []
        bad += [(point, "borrowed", run) for point, run in borrowed.items() if run.status == "ungraded"]
        graded = await self._each(
            [
                partial(self._grade, Cell(control.arm, point, _REPEATS[kind]), runs[point], run)
                for point, kind, run in bad
            ]
        )
        scores = [
            ControlScore(point, kind, outcome.score.value if outcome.score else None)
            for (point, kind, _), outcome in zip(bad, graded, strict=True)
            if outcome.status in ("scored", "ungraded")
        ]
        scores += [ControlScore(point, "borrowed", None) for point, run in borrowed.items() if run.status == "failed"]
        return replace(
            answer_for(runs.values(), (*todays, *lenders.values(), *graded)),
            scores=scores,
            grading_usd=sum(outcome.spent_usd for outcome in graded),
            labels={point: label_of(run.output, run.actions) for point, run in runs.items()},
        )

    def _bad_outputs(self, runs: Mapping[int, Outcome]) -> Iterator[tuple[int, ControlKind, Outcome]]:
        self._seen.update(runs)
        if len(runs) < 2:
            return
        by_content = {_content(run): run for run in self._seen.values()}
        [(commonest, count)] = Counter(map(_content, self._seen.values())).most_common(1)
        for point, own, other in _with_next(runs):
            yield point, "other", self._in_place_of(own, other)
            if count > 1:  # where no output repeats, the commonest is only another row's
                yield point, "commonest", self._in_place_of(own, by_content[commonest])
            if not (self._judged and own.actions):
                continue
            if (garbled := reworded(own.actions, NONSENSE)) != tuple(own.actions):  # long arguments go to the judge too
                yield point, "nonsense", replace(own, actions=garbled)
            elif (nonsense := self._nonsense(own)) is not None:
                yield point, "nonsense", _with_output(own, nonsense)

    async def _lenders(self, runs: Mapping[int, Outcome]) -> dict[int, Outcome]:
        if (rerun := self._rerun) is None or any(run.actions for run in runs.values()):
            return {}
        return dict(zip(runs, await self._each([partial(rerun.lender, point) for point in runs]), strict=True))

    async def _borrowed(self, runs: Mapping[int, Outcome]) -> dict[int, Outcome]:
        """By datapoint, what the agent makes of the next row's replies. It is empty if the replies plainly matter."""
        if (rerun := self._rerun) is None:
            return {}
        lenders = {
            point: other for point, own, other in _with_next(runs) if replies_of(other) and other.output != own.output
        }
        if not lenders:
            return {}
        if not self._has_borrowed and show_replies(list(map(rerun.input, runs)), [*runs.values()]):
            self._rerun = None
            return {}
        made = await self._each([partial(rerun.outcome, point, replies_of(other)) for point, other in lenders.items()])
        # A run that made no call has used a reply that the agent had memoised.
        found = {point: run for point, run in zip(lenders, made, strict=True) if run.calls and not run.missed}
        if not self._has_borrowed and all(run.output == lenders[point].output for point, run in found.items()):
            self._rerun = None  # the output follows from the replies alone, so this is only another row's output
            return {}
        self._has_borrowed = True
        return found

    def _in_place_of(self, own: Outcome, other: Outcome) -> Outcome:
        return other if self._shape is None else _with_output(other, self._shape(restored(own), restored(other)))

    def _nonsense(self, own: Outcome) -> Any:
        if self._shape:
            return self._shape(restored(own), None)
        return NONSENSE if own.form == "text" and not own.held else None

    async def _each(self, work: Sequence[Callable[[], Awaitable[Outcome]]]) -> list[Outcome]:
        return await run_each(work, self._width)


async def run_each(work: Sequence[Callable[[], Awaitable[Outcome]]], width: int) -> list[Outcome]:
    """The outcomes of the work, of which `width` run at once."""
    outcomes = [Outcome("stopped")] * len(work)
    waiting = iter(enumerate(work))

    async def worker() -> None:
        for place, one in waiting:
            outcomes[place] = await one()

    async with anyio.create_task_group() as workers:
        for _ in range(min(width, len(work))):
            workers.start_soon(worker)
    return outcomes


def answer_for(todays: Iterable[Outcome], paid: Sequence[Outcome]) -> Controlled:
    """What every answer says: the roles that today's runs reached, and the spend and the end of all that was `paid`."""
    reasons: tuple[SkipReason, ...] = ("stopped", "budget", "provider")
    return Controlled(
        spent_usd=sum(outcome.spent_usd for outcome in paid),
        cut=next((why for why in reasons if any(each.status == why for each in paid)), None),
        reached=Counter(role for run in todays for role in {call.role for call in run.calls} if role),
    )


def _with_next(runs: Mapping[int, Outcome]) -> Iterator[tuple[int, Outcome, Outcome]]:
    """Each datapoint with its own run and the next one's. The last gets the first's."""
    own = list(runs.values())
    return zip(runs, own, own[1:] + own[:1], strict=True)


def _content(run: Outcome) -> tuple[str | None, str]:
    return run.output, repr([(action.name, action.arguments) for action in run.actions])


def _with_output(run: Outcome, output: object) -> Outcome:
    text, form = as_text(output)
    return replace(run, output=text, form=form, value=output)
