"""The mean score for each pair of candidates of two roles. The page draws them as tables, so names stay text."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from dataclasses import dataclass

from rolecast.core.results import Findings

MOST_CANDIDATES = 20
MOST_ROLES = 8
_FEW = 10

_Names = tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Square:
    """`shade` runs from 0 for the lowest score to 1 for the highest, and is `None` on too few evaluations."""

    score: float
    n: int
    shade: float | None
    picked: bool


@dataclass(frozen=True, slots=True)
class Heatmap:
    """`roles` are those down and across, or only the one across. A square is `None` where nothing was evaluated."""

    roles: tuple[str, ...]
    columns: list[str]
    rows: dict[str, list[Square | None]]


def heatmaps(findings: Findings) -> tuple[list[Heatmap], bool]:
    """A map for each pair of roles that have a choice, and whether any roles or candidates were left out."""
    if not findings.combos:
        return [], False
    roles = [role for role, labels in findings.candidates.items() if len(labels) > 1] or list(findings.candidates)[:1]
    tried = {role: _tried(findings, role) for role in roles[:MOST_ROLES]}
    partial = len(roles) > MOST_ROLES or any(len(labels) > MOST_CANDIDATES for labels in tried.values())
    axes = {}
    for role, labels in tried.items():
        kept = set(labels[:MOST_CANDIDATES])
        axes[role] = [label for label in findings.candidates[role] if label in kept]
    tallies = {group: _tally(findings, group) for group in itertools.combinations(axes, min(2, len(axes)))}
    # One colour scale for all maps, so that a pair of roles that hardly matters looks flat.
    every = [cell for tally in tallies.values() for cell in tally.values()]
    enough = min(_FEW, max(n for _, n in every))
    trusted = [score for score, n in every if n >= enough]
    low, spread = min(trusted), max(trusted) - min(trusted)

    def square(group: _Names, labels: _Names) -> Square | None:
        if labels not in tallies[group]:
            return None
        score, n = tallies[group][labels]
        shade = (score - low) / spread if spread > 1e-12 else 0.5
        picked = findings.best is not None and labels == tuple(findings.best.models[role] for role in group)
        return Square(score, n, shade if n >= enough else None, picked)

    def heatmap(group: _Names) -> Heatmap:
        *down, columns = (axes[role] for role in group)
        rows = {"".join(row): [square(group, (*row, label)) for label in columns] for row in itertools.product(*down)}
        return Heatmap(group, columns, rows)

    return [heatmap(group) for group in tallies], partial


def _tried(findings: Findings, role: str) -> list[str]:
    """The role's evaluated candidates, in the order of their best rank."""
    return list(dict.fromkeys(combo.models[role] for combo in findings.combos))


def _tally(findings: Findings, roles: _Names) -> dict[_Names, tuple[float, int]]:
    """The mean score and the number of evaluations, for each choice of candidates for `roles`."""
    counts: Counter[_Names] = Counter()
    sums: defaultdict[_Names, float] = defaultdict(float)
    for combo in findings.combos:
        labels = tuple(map(combo.models.__getitem__, roles))
        counts[labels] += combo.n
        sums[labels] += combo.n * combo.score
    return {labels: (sums[labels] / n, n) for labels, n in counts.items()}
