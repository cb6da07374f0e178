"""What the statistics know of the datapoints: which are copies, their tags, and the order that proofs read them in."""

from __future__ import annotations

import hashlib
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from rolecast.core.errors import ConfigError, unknown


@dataclass(frozen=True)
class Points:
    """`keys` name the datapoints by content, and a copy of a row has that row's key with `+1`, `+2` and so on.

    `tags` has an entry for each datapoint, or none at all. Without `labelled` rows, the expected answer is the
    baseline's own output.
    """

    keys: Sequence[str]
    tags: Sequence[Mapping[str, str]] = ()
    labelled: bool = True

    @classmethod
    def numbered(cls, count: int, seed: int = 0) -> Points:
        """Distinct datapoints that have no content, as in a replay. Each seed gives them another order."""
        return cls([f"{seed}:{point}" for point in range(count)])

    @cached_property
    def originals(self) -> list[int]:
        """For each datapoint, the first that has the same content."""
        first: dict[str, int] = {}
        return [first.setdefault(key.partition("+")[0], point) for point, key in enumerate(self.keys)]

    @cached_property
    def distinct(self) -> int:
        """How many datapoints there are, copies left out."""
        return len(set(self.originals))

    @cached_property
    def order(self) -> list[int]:
        """The distinct rows, shuffled by content alone: no seed or order of the file gives a proof a second draw."""
        return [point for point in self.traffic if self.originals[point] == point]

    @cached_property
    def traffic(self) -> tuple[int, ...]:
        """The rows with their copies, shuffled in the same way, so that each input comes as often as its share.

        Copies that change no input's share, as in a file that was pasted in twice, are left out.
        """
        counts = Counter(self.originals)
        divisor = math.gcd(*counts.values())
        kept = []
        for point, original in enumerate(self.originals):
            if counts[original] > 0:
                counts[original] -= divisor
                kept.append(point)
        return tuple(sorted(kept, key=lambda point: hashlib.blake2b(self.keys[point].encode(), digest_size=8).digest()))

    @cached_property
    def by_tag(self) -> dict[str, dict[str, list[int]]]:
        """The datapoints that have each value of each tag."""
        found: dict[str, dict[str, list[int]]] = {}
        for point, tags in enumerate(self.tags):
            for tag, value in tags.items():
                found.setdefault(tag, {}).setdefault(value, []).append(point)
        return {tag: dict(sorted(values.items())) for tag, values in sorted(found.items())}

    def slices(self, tag: str) -> dict[str, list[int]]:
        """One tag of `by_tag`. Raises a `ConfigError` if no datapoint has it."""
        if not self.by_tag:
            raise ConfigError(
                f"No datapoint has tags, so there are no slices by {tag!r}. "
                f"Use Datapoint(input, expected, tags={{{tag!r}: ...}}), or load_dataset(path, tags=[{tag!r}])."
            )
        if tag not in self.by_tag:
            raise unknown("tag", tag, self.by_tag)
        return self.by_tag[tag]
