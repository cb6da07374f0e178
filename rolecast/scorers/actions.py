"""Compares what a run did with what today's agent did on the same input.

Names, numbers and short text must be equal. Long text, such as the body of a mail, is compared by a judge if there is
one. Calls that were asked for together may come in any order.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

from rolecast.calls.trial import current
from rolecast.core.grades import Compared
from rolecast.core.tools import Action, Tools
from rolecast.verdict.actions import Difference, is_long, leaves, long_texts, paired, steps

SameText = Callable[[str, str, str], Awaitable[bool]]
"""Says whether two long texts agree. It gets where they stand, as in `send_mail.body`, then today's, then the new."""

_NO_JUDGE = (
    "The argument {where} is long text that differs from today's, and there is no judge to say whether it means the "
    "same, so it counts as different. Use a judge as the scorer, name `actions` and `expected_actions` in your own "
    "scorer, or give the tool the policy 'read' if it only looks things up."
)
_UNCHECKED = (
    "A run ended at a held call of {name}, so it has no output to compare with the expected answer, and scores 0. "
    "To grade the call itself, name `actions` among the scorer's parameters, or give inputs with no expected answers."
)


async def differences(
    expected: Sequence[Action], actual: Sequence[Action], same_text: SameText | None = None
) -> list[Difference]:
    """How `actual` departs from today's actions. It is empty if they are the same.

    They are the same if one order of the calls fits both runs, where the calls of one step may be put in any order.
    `same_text` is asked only if nothing else differs, since it costs money.
    """
    pairs, unpaired = paired(expected, actual)
    if unpaired:
        return unpaired
    for todays, new in pairs:
        for where, first, second in long_texts(todays, new) or ():
            if same_text is None:
                _warn(_NO_JUDGE.format(where=where))
            if same_text is None or not await same_text(where, first, second):
                return [(todays, new)]
    return []


def has_long_text(actions: Sequence[Action]) -> bool:
    """Whether comparing these actions with others may need a judge."""
    return any(is_long(value) for action in actions for _, value in leaves(action.arguments))


def under(tools: Tools, actions: Sequence[Action]) -> tuple[Action, ...]:
    """The actions that a logged run would have had in a search: no `read` calls, and none after the first held step."""
    kept: list[Action] = []
    for step in steps(actions):
        held = any(tools.policy(action.name) == "hold" for action in step)
        kept += [replace(action, held=held) for action in step if tools.policy(action.name) != "read"]
        if held:
            break
    return tuple(kept)


@dataclass(frozen=True)
class AgainstToday:
    """Grades a run's actions where there are no labels. A run whose actions are not today's scores `lowest`.

    Two runs that were held at the same actions have no outputs to compare, and get `pass_mark`. Unless `always`, a row
    on which neither run acted gets no metric, so that a search with no tools shows none. The scorer of `replayed` runs
    counts their actions itself, so its score stands.
    """

    same_text: SameText | None
    pass_mark: float
    always: bool
    replayed: bool
    lowest: float = 0.0

    async def __call__(self, expected: Sequence[Action], actual: Sequence[Action]) -> Compared | None:
        if not (self.always or expected or actual):
            return None
        same = not await differences(expected, actual, self.same_text)
        held = any(action.held for action in (*expected, *actual))
        score = self.pass_mark if same else self.lowest
        return Compared(same, score if held else None, self.replayed, self.lowest)


async def without_reference(expected: Sequence[Action], actual: Sequence[Action]) -> Compared | None:
    """Grades a run's actions where there are labels: a run that was held has given no answer, and scores 0."""
    if not (held := [action for action in actual if action.held]):
        return None
    _warn(_UNCHECKED.format(name=held[-1].name))
    return Compared(None, 0.0)


def _warn(message: str) -> None:
    if (trial := current.get()) is not None:
        trial.meter.warn(message)
