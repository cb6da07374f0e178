"""Pairs a run's actions with today's, by all that can be compared without a judge."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from rolecast.core.tools import Action

Difference = tuple[Action | None, Action | None]
"""One of today's actions, and what the run did in its place. `None` stands for an action that one side lacks."""

_LONG_WORDS = 8  # a name, an address or an identifier has fewer, and must be equal
_LONG_CHARS = 40  # in a script that puts no spaces between words
_UNSPACED_FROM = "\u0e00"  # Thai, and the scripts of East Asia after it


def paired(
    expected: Sequence[Action], actual: Sequence[Action]
) -> tuple[list[tuple[Action, Action]], list[Difference]]:
    """The actions that are equal but for long text, in pairs, and the rest."""
    todays, new = steps(expected), steps(actual)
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
    pairs = _take_equal(todays, new)
    alike = [
        (sum(len(set(a.split()) ^ set(b.split())) for _, a, b in texts), i, j)
        for i, first in enumerate(todays)
        for j, second in enumerate(new)
        if (texts := long_texts(first, second)) is not None
    ]
    partners: dict[int, int] = {}
    for _, i, j in sorted(alike):
        if i not in partners and j not in partners.values():
            partners[i] = j
    return pairs + _take(todays, new, partners)


def _take_equal(todays: list[Action], new: list[Action]) -> list[tuple[Action, Action]]:
    """As `_take_alike`, for pairs that are spelt the same. That is most of them, and this takes linear time."""
    waiting: defaultdict[str, list[int]] = defaultdict(list)
    for j, action in reversed(list(enumerate(new))):
        waiting[repr((action.name, action.arguments))].append(j)
    found = ((i, waiting[repr((action.name, action.arguments))]) for i, action in enumerate(todays))
    return _take(todays, new, {i: places.pop() for i, places in found if places})


def _take(todays: list[Action], new: list[Action], partners: dict[int, int]) -> list[tuple[Action, Action]]:
    pairs, taken = [(todays[i], new[j]) for i, j in partners.items()], set(partners.values())
    todays[:] = [action for i, action in enumerate(todays) if i not in partners]
    new[:] = [action for j, action in enumerate(new) if j not in taken]
    return pairs


def long_texts(todays: Action, new: Action) -> list[tuple[str, str, str]] | None:
    """The long texts in which two actions differ, or `None` if they differ in anything else."""
    if todays.name != new.name:
        return None
    first, second = dict(leaves(todays.arguments)), dict(leaves(new.arguments))
    if first.keys() != second.keys():
        return None
    texts = []
    for path, value in first.items():
        other = second[path]
        if value == other and isinstance(value, bool) == isinstance(other, bool):
            continue
        if not (isinstance(value, str) and isinstance(other, str) and (is_long(value) or is_long(other))):
            return None
        if value.split() != other.split():
            texts.append((".".join(map(str, (todays.name, *path))), value, other))
    return texts


def leaves(arguments: Any) -> Iterator[tuple[tuple[str | int, ...], Any]]:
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


def reworded(actions: Sequence[Action], text: str) -> tuple[Action, ...]:
    """The actions with `text` in place of each long text, to see whether a judge notices."""
    return tuple(replace(action, arguments=_reworded(action.arguments, text)) for action in actions)


def _reworded(value: Any, text: str) -> Any:
    if isinstance(value, dict):
        return {key: _reworded(item, text) for key, item in value.items()}
    if isinstance(value, list):
        return [_reworded(item, text) for item in value]
    return text if is_long(value) else value


def is_long(value: object) -> bool:
    """Whether it is prose, which two good models would word differently."""
    if not isinstance(value, str):
        return False
    return len(value.split(maxsplit=_LONG_WORDS)) >= _LONG_WORDS or (
        len(value) >= _LONG_CHARS and sum(letter >= _UNSPACED_FROM for letter in value[:_LONG_CHARS]) > _LONG_CHARS / 2
    )


def steps(actions: Sequence[Action]) -> list[list[Action]]:
    """The actions, grouped by the reply that asked for them."""
    return [list(step) for _, step in itertools.groupby(actions, lambda action: action.step)]
