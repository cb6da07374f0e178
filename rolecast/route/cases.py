"""The distinct inputs of a problem, and the scores and costs that some combinations have on them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rolecast.core.datapoints import Datapoint
from rolecast.core.errors import ConfigError, unknown
from rolecast.core.scoreboard import Scoreboard
from rolecast.identity.fingerprint import content
from rolecast.identity.hashing import digest
from rolecast.route.features import Embed, Familiar, Floats, Ints, Parsed, parse, text_of

MOST_CASES = 4_000  # a fit takes time in the cube of this
_STRANGE = 0.01  # the share of ordinary inputs that may be taken for unfamiliar
_FAMILIAR = 0.5  # an input with this share of known words is always familiar
_RARE = 0.05  # a tag that has a value of its own on more of the rows than this is an id, and teaches nothing


@dataclass(frozen=True, slots=True)
class RoutingCase:
    """One distinct input. The datapoint `point` stands for all its `copies`, so none can be on both sides of a test."""

    point: int
    copies: int
    parsed: Parsed


def distinct_cases(
    dataset: Sequence[Datapoint], seed: int, tags: Sequence[str] | None, embed: Embed | None
) -> list[RoutingCase]:
    """Shuffled by content, so that a file that has grown or been sorted asks for the same evaluations.

    Inputs that differ only in letter case or spacing are copies. Of their tags, only those in `tags` are kept.
    """
    known = list(dict.fromkeys(name for row in dataset for name in row.tags))
    for name in set(tags or ()) - set(known):
        raise unknown("tag", name, known)
    groups: dict[str, list[int]] = {}
    for point, row in enumerate(dataset):
        groups.setdefault(digest(f"{seed} {' '.join(text_of(row.input).casefold().split())}"), []).append(point)
    cases = []
    for key in sorted(groups)[:MOST_CASES]:
        point = min(groups[key], key=lambda copy: content(tuple(dataset[copy])))
        row = dataset[point]
        kept = {name: value for name, value in row.tags.items() if tags is None or name in tags}
        cases.append(RoutingCase(point, len(groups[key]), parse(row.input, kept, embed)))
    sizes = {len(case.parsed.embedding) for case in cases if case.parsed.chars}
    if len(sizes) > 1:
        raise ConfigError(f"embed must return vectors of one length, and gave {min(sizes)} and {max(sizes)} numbers.")
    blank = np.zeros(max(sizes, default=0))  # an empty input is not embedded, as many providers refuse one
    return [c if c.parsed.chars else replace(c, parsed=replace(c.parsed, embedding=blank)) for c in cases]


@dataclass(frozen=True, slots=True)
class Sample:
    """`scores` and `costs_usd` have a row for each of `inputs`, and a column for each combination."""

    inputs: list[Parsed]
    copies: Floats
    scores: Floats
    costs_usd: Floats

    @classmethod
    def of(cls, board: Scoreboard, arms: Sequence[int], cases: Sequence[RoutingCase]) -> Sample:
        """An output that got no score counts as a failure, and a run of unknown cost as its combination's mean."""
        cells = [[board[arm].rewards.get(case.point) for arm in arms] for case in cases]
        scores = np.array([[cell and cell.score for cell in row] for row in cells], float)
        costs_usd = np.array([[cell and cell.cost_usd for cell in row] for row in cells], float)
        return cls(
            [case.parsed for case in cases],
            np.array([case.copies for case in cases], float),
            np.where(np.isnan(scores), min(0.0, board.low), scores),
            np.where(np.isnan(costs_usd), np.array([board[arm].cost_usd for arm in arms]), costs_usd),
        )

    def take(self, rows: Ints) -> Sample:
        """Just these rows."""
        return Sample([self.inputs[row] for row in rows], self.copies[rows], self.scores[rows], self.costs_usd[rows])

    def mean(self, values: Floats) -> Floats:
        """Over the rows, each counted as often as it occurs."""
        return np.asarray(self.copies @ values / self.copies.sum())

    @property
    def size(self) -> float:
        """How many rows of equal weight would tell as much."""
        return float(self.copies.sum() ** 2 / (self.copies**2).sum())

    def familiar(self) -> Familiar:
        """What these inputs are like."""
        words, counts = np.unique(np.concatenate([parsed.words for parsed in self.inputs]), return_counts=True)
        uses = [counts[np.searchsorted(words, parsed.words)] for parsed in self.inputs if parsed.chars]
        shares = [((used > 1) & (used < len(uses))).sum() / max(1, (used < len(uses)).sum()) for used in uses]
        tags = {}
        for name in sorted({name for parsed in self.inputs for name in parsed.tags}):
            values = Counter(parsed.tags.get(name, "") for parsed in self.inputs)
            if len(values) > 1 and sum(count == 1 for count in values.values()) <= _RARE * len(self.inputs):
                tags[name] = sorted(values)
        least = min(_FAMILIAR, float(np.quantile(shares or [0.0], _STRANGE)))
        return Familiar(words, words[counts == len(uses)], least, tags)
