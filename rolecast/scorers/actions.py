"""Compares what a run did with what today's agent did on the same input.

Names, numbers and short text must be equal. Long text, such as the body of a mail, is compared by a judge if there is
one. Calls that were asked for together may come in any order.
"""

from __future__ import annotations

import itertools
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rolecast.calls.trial import current
from rolecast.core.grades import Compared
from rolecast.core.tools import Action, Tools

SameText = Callable[[str, str, str], Awaitable[bool]]
"""Says whether two long texts agree. It gets where they stand, as in `send_mail.body`, then today's, then the new."""
Difference = tuple[Action | None, Action | None]
"""One of today's actions, and what the run did in its place. `None` stands for an action that one side lacks."""

_LONG_WORDS = 8  # a name, an address or an identifier has fewer, and must be equal
_LONG_CHARS = 40  # in a script that puts no spaces between words
_UNSPACED_FROM = "\u0e00"  # Thai, and the scripts of East Asia after it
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
    pairs, unpaired = _paired(expected, actual)
    if unpaired:
        return unpaired
    for todays, new in pairs:
        for where, first, second in _long_texts(todays, new) or ():
            if same_text is None:
                _warn(_NO_JUDGE.format(where=where))
            if same_text is None or not await same_text(where, first, second):
                return [(todays, new)]
    return []


def evident_differences(expected: Sequence[Action], actual: Sequence[Action], *, same: bool | None) -> list[Difference]:
    """The differences to show for a run that has been graded, found without a judge.

    `same` is the grade's verdict, if it has one. Long text in other words is listed only if that was against the run.
    """
    pairs, unpaired = _paired(expected, actual)
    return unpaired or ([pair for pair in pairs if _long_texts(*pair)] if same is False else [])


def has_long_text(actions: Sequence[Action]) -> bool:
    """Whether comparing these actions with others may need a judge."""
    return any(_is_long(value) for action in actions for _, value in _leaves(action.arguments))


def under(tools: Tools, actions: Sequence[Action]) -> tuple[Action, ...]:
    """The actions that a logged run would have had in a search: no `read` calls, and none after the first held step."""
    kept: list[Action] = []
    for step in _steps(actions):
        held = any(tools.policy(action.name) == "hold" for action in step)
        kept += [replace(action, held=held) for action in step if tools.policy(action.name) != "read"]
        if held:
            break
    return tuple(kept)


@dataclass(frozen=True)
class AgainstToday:
    """Grades a run's actions where there are no labels. A run whose actions are not today's scores 0.

    Two runs that were held at the same actions have no outputs to compare, and get `pass_mark`. Unless `always`, a row
    on which neither run acted gets no metric, so that a search with no tools shows none. The scorer of `replayed` runs
    counts their actions itself, so its score stands.
    """

    same_text: SameText | None
    pass_mark: float
    always: bool
    replayed: bool

    async def __call__(self, expected: Sequence[Action], actual: Sequence[Action]) -> Compared | None:
        if not (self.always or expected or actual):
            return None
        same = not await differences(expected, actual, self.same_text)
        held = any(action.held for action in (*expected, *actual))
        return Compared(same, self.pass_mark * same if held else None, counted=self.replayed)


async def without_reference(expected: Sequence[Action], actual: Sequence[Action]) -> Compared | None:
    """Grades a run's actions where there are labels: a run that was held has given no answer, and scores 0."""
    if not (held := [action for action in actual if action.held]):
        return None
    _warn(_UNCHECKED.format(name=held[-1].name))
    return Compared(None, 0.0)


def _paired(
    expected: Sequence[Action], actual: Sequence[Action]
) -> tuple[list[tuple[Action, Action]], list[Difference]]:
    """The actions that are equal but for long text, in pairs, and the rest."""
    todays, new = _steps(expected), _steps(actual)
    pairs: list[tuple[Action, Action]] = []
    while todays and new:
        pairs += _take_alike(todays[0], new[0])
        if todays[0] and new[0]:
            break
        todays, new = [step for step in todays if step], [step for step in new if step]
    missing, extra = [*itertools.chain(*todays)], [*itertools.chain(*new)]
    # Where the runs only differ in their order, that is the difference to show. Otherwise leave out what they share.
    shared = _take_alike(missing, extra)
    if shared and not missing and not extra:
        return pairs, [(todays[0][0], new[0][0])]
    unpaired: list[Difference] = []
    for action in missing:
        namesake = next((i for i, other in enumerate(extra) if other.name == action.name), None)
        unpaired.append((action, None if namesake is None else extra.pop(namesake)))
    return pairs, [*unpaired, *((None, action) for action in extra)]


def _take_alike(todays: list[Action], new: list[Action]) -> list[tuple[Action, Action]]:
    """Take out of both lists the pairs that are equal but for long text, those that share the most words first."""
    alike = [
        (sum(len(set(a.split()) ^ set(b.split())) for _, a, b in texts), i, j)
        for i, first in enumerate(todays)
        for j, second in enumerate(new)
        if (texts := _long_texts(first, second)) is not None
    ]
    partners: dict[int, int] = {}
    for _, i, j in sorted(alike):
        if i not in partners and j not in partners.values():
            partners[i] = j
    pairs = [(todays[i], new[j]) for i, j in partners.items()]
    todays[:] = [action for i, action in enumerate(todays) if i not in partners]
    new[:] = [action for j, action in enumerate(new) if j not in partners.values()]
    return pairs


def _long_texts(todays: Action, new: Action) -> list[tuple[str, str, str]] | None:
    """The long texts in which two actions differ, or `None` if they differ in anything else."""
    if todays.name != new.name:
        return None
    first, second = dict(_leaves(todays.arguments)), dict(_leaves(new.arguments))
    if first.keys() != second.keys():
        return None
    texts = []
    for path, value in first.items():
        other = second[path]
        if value == other and isinstance(value, bool) == isinstance(other, bool):
            continue
        if not (isinstance(value, str) and isinstance(other, str) and (_is_long(value) or _is_long(other))):
            return None
        if value.split() != other.split():
            texts.append((".".join(map(str, (todays.name, *path))), value, other))
    return texts


def _leaves(arguments: Any) -> Iterator[tuple[tuple[str | int, ...], Any]]:
    """Each plain value with its path. An argument that is null counts as left out, as strict schemas require it."""
    waiting: list[tuple[tuple[str | int, ...], Any]] = [((), arguments)]
    while waiting:
        path, value = waiting.pop()
        if isinstance(value, dict):
            waiting += [((*path, key), item) for key, item in reversed(value.items()) if item is not None]
            yield path, {}
        elif isinstance(value, list | tuple) and value:
            waiting += [((*path, i), item) for i, item in reversed(list(enumerate(value)))]
        else:
            yield path, value


def _is_long(value: object) -> bool:
    if not isinstance(value, str):
        return False
    return len(value.split(maxsplit=_LONG_WORDS)) >= _LONG_WORDS or (
        len(value) >= _LONG_CHARS and sum(letter >= _UNSPACED_FROM for letter in value[:_LONG_CHARS]) > _LONG_CHARS / 2
    )


def _steps(actions: Sequence[Action]) -> list[list[Action]]:
    return [list(step) for _, step in itertools.groupby(actions, lambda action: action.step)]


def _warn(message: str) -> None:
    if (trial := current.get()) is not None:
        trial.meter.warn(message)
