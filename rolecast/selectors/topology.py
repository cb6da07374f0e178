"""Which candidates are near each other, for hill climbing."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence

from rolecast.core.errors import ConfigError, unknown
from rolecast.core.space import Space

Links = dict[str, set[str]]


class Topology:
    """`given` lists the candidates in order, or maps each to its neighbours. Links go both ways.

    By default candidates are in order of list price. Those with no price come first, in the order of their role.
    """

    def __init__(self, given: object = None) -> None:
        self._order: Sequence[str] | None = None
        self._links: Links | None = None
        if isinstance(given, Mapping) and all(_are_names(names) for names in given.values()):
            self._links = _linked((name, other) for name, others in given.items() for other in (name, *others))
        elif isinstance(given, Sequence) and _are_names(given):
            self._order = given
        elif given is not None:
            raise ConfigError(
                f"topology must be a list of candidates in order, or a dict from each to a list of its neighbours, "
                f"not {given!r}."
            )

    def distances(
        self, space: Space, price_of: Callable[[str], tuple[float, float] | None]
    ) -> list[list[dict[int, int]]]:
        """For each role and candidate, how many links away the role's other candidates are, all by position."""
        if (named := self._order if self._links is None else self._links) is not None:
            _check(list(named), space)
        tables = []
        for names in space.labels:
            if self._order is None:
                order = sorted(names, key=lambda name: sum(price_of(name) or (-math.inf,)))
            else:
                order = [name for name in self._order if name in names]
            links = _linked(itertools.pairwise(order)) if self._links is None else self._links
            reach = [_hops(name, links) for name in names]
            tables.append([{i: hops[name] for i, name in enumerate(names) if hops.get(name)} for hops in reach])
        return tables


def _are_names(names: object) -> bool:
    return isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)


def _check(named: Sequence[str], space: Space) -> None:
    candidates = dict.fromkeys(name for names in space.labels for name in names)
    for name in named:
        if name not in candidates:
            raise unknown("candidate in topology:", name, candidates)
    if missing := [name for names in space.labels if len(names) > 1 for name in names if name not in named]:
        raise ConfigError(f"topology leaves out the candidate {missing[0]!r}, so no climb could reach it. Add it.")


def _linked(pairs: Iterable[tuple[str, str]]) -> Links:
    links: Links = {}
    for one, other in pairs:
        links.setdefault(one, set()).add(other)
        links.setdefault(other, set()).add(one)
    return links


def _hops(start: str, links: Links) -> dict[str, int]:
    hops, queue = {start: 0}, [start]
    for name in queue:
        for other in links.get(name, set()).difference(hops):
            hops[other] = hops[name] + 1
            queue.append(other)
    return hops
