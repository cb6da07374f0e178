"""Finds out what each role's replies affect, by running today's agent with another row's replies in that role.

These runs send no call. Every other role gets stored replies whatever it asks, so an effect on another role shows as a
change in that role's request. `verdict.effects` draws the conclusion.
"""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Awaitable, Callable, Container, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import cycle, islice

from rolecast.actors.borrowing import replies_of
from rolecast.actors.controls import answer_for, run_each
from rolecast.core.calls import Call
from rolecast.core.messages import Control, Controlled
from rolecast.core.outcomes import Outcome
from rolecast.identity.dates import steady_digest, steady_text
from rolecast.providers import read_reply


class Effects:
    """Both functions take an arm and a datapoint, and `width` of them run at once.

    `lender` gives today's run with its replies, and `offline` runs the agent on the replies of the given calls.
    """

    def __init__(
        self,
        lender: Callable[[int, int], Awaitable[Outcome]],
        offline: Callable[[int, int, Sequence[Call]], Awaitable[Outcome]],
        width: int,
    ) -> None:
        self._lender = lender
        self._offline = offline
        self._width = width
        self._runs: dict[int, Outcome] = {}
        self._said = cache(lambda point, role: _said(self._runs[point], role))

    async def run(self, control: Control) -> Controlled:
        """Try each of the control's roles on each of its datapoints."""
        paid = await run_each([partial(self._lender, control.arm, point) for point in control.points], self._width)
        runs = {point: run for point, run in zip(control.points, paid, strict=True) if run.status == "ungraded"}
        self._runs.update(runs)
        # A role that acts has an effect, and its replies must not be lent: the agent would act on them.
        effects: dict[str, set[str | None]] = {
            action.role: {None} for run in self._runs.values() for action in run.actions if action.role
        }
        lent = sorted({call.role for run in self._runs.values() for call in run.calls if call.role} - effects.keys())
        for role in (role for role in control.roles if role in lent):
            pairs = {point: pair for point in runs if (pair := self._pair(point, role, lent))}
            before, after = [
                await run_each([partial(self._offline, control.arm, p, pairs[p][side]) for p in pairs], self._width)
                for side in (0, 1)
            ]
            paid += before + after  # the agent may `charge` for its other code
            for own, other in zip(before, after, strict=True):
                if _can_tell(own, other, role):
                    effects.setdefault(role, set()).update(_changed(own, other) - {role})
        return replace(answer_for(runs.values(), paid), effects=effects)

    def _pair(self, point: int, role: str, lent: Sequence[str]) -> tuple[list[Call], list[Call]] | None:
        """Two sets of replies for a row that differ only in the role's, if some other row has different ones.

        In half of the pairs, some other roles borrow on both sides. One voter of three has no effect until another
        disagrees with the third.
        """
        said = self._said(point, role)
        if not (said and (others := [other for other in self._runs if self._said(other, role) not in ([], said)])):
            return None
        rng = random.Random(f"{point} {role}")
        own, lender = self._runs[point], self._runs[rng.choice(others)]
        also = {other for other in lent if other != role and rng.random() < 0.5} if rng.random() < 0.5 else set()
        return _mixed(own, lender, also), _mixed(own, lender, {*also, role})


def _in_role(run: Outcome, role: str | None) -> list[Call]:
    return [call for call in replies_of(run) if call.role == role]


def _said(run: Outcome, role: str) -> list[object]:
    replies = (read_reply(call.reply) for call in _in_role(run, role))
    return [(reply.text, [(call.name, call.arguments) for call in reply.calls]) for reply in replies if reply]


def _mixed(own: Outcome, lender: Outcome, borrowing: Container[str | None]) -> list[Call]:
    """As many replies in each role as `own` has. The `borrowing` roles have the lender's, repeated if need be."""
    mixed: list[Call] = []
    for role, count in Counter(call.role for call in replies_of(own)).items():
        replies = _in_role(lender, role) if role in borrowing else []
        mixed += islice(cycle(replies or _in_role(own, role)), count)
    return mixed


def _can_tell(own: Outcome, other: Outcome, role: str) -> bool:
    """Whether both runs were made, and the first went through and called the role, which a memoised one does not."""
    was_made = other.status in ("ungraded", "failed") or bool(other.missed)
    return was_made and own.status == "ungraded" and not own.missed and any(call.role == role for call in own.calls)


def _changed(own: Outcome, other: Outcome) -> set[str | None]:
    """The roles whose requests differ between two runs, and `None` if what the runs returned or did differs."""
    if other.status != own.status or other.missed or _result(other) != _result(own):
        return {None}
    return {role for role, _ in _requests(own) ^ _requests(other)}


def _result(run: Outcome) -> str:
    return steady_text(f"{run.output} {run.state} {[(action.name, action.arguments) for action in run.actions]}")


def _requests(run: Outcome) -> set[tuple[str | None, str | None]]:
    return {
        (call.role, steady_digest(call.model, call.request.decode(errors="replace")) if call.request else call.digest)
        for call in run.calls
    }
