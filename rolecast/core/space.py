"""The combinations of a search, numbered so that a space of any size costs no memory."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Mapping, Sequence

from rolecast.core.errors import ConfigError, unknown

MAX_COMBINATIONS = 2**62
MAX_LISTED = 1_000_000
_DRAWS_PER_SAMPLE = 2_000


class Space:
    """Roles and their candidates' labels. An *arm* is the number of one combination, from 0 to `size` - 1.

    `exclude` gets an arm and says whether it is ruled out. Such an arm keeps its number, but is never listed,
    sampled or evaluated.
    """

    def __init__(self, labels: Mapping[str, Sequence[str]], exclude: Callable[[int], bool] | None = None) -> None:
        self.roles = tuple(labels)
        self.labels = tuple(tuple(names) for names in labels.values())
        self.shape = tuple(len(names) for names in self.labels)
        self.size = math.prod(self.shape)
        if self.size > MAX_COMBINATIONS:
            raise ConfigError(f"The roles give more than {MAX_COMBINATIONS:.1e} combinations. Use fewer candidates.")
        self._exclude = exclude
        self._positions = [{name: i for i, name in enumerate(names)} for names in self.labels]
        self._listed: Sequence[int] | None = None

    def choice(self, arm: int) -> tuple[int, ...]:
        """For each role, the position of the arm's candidate."""
        positions = []
        for count in reversed(self.shape):
            arm, position = divmod(arm, count)
            positions.append(position)
        return tuple(reversed(positions))

    def arm(self, choice: Sequence[int]) -> int:
        """The inverse of `choice`."""
        arm = 0
        for count, position in zip(self.shape, choice, strict=True):
            arm = arm * count + int(position)
        return arm

    def models(self, arm: int) -> dict[str, str]:
        """The arm as role to label."""
        return {role: names[i] for role, names, i in zip(self.roles, self.labels, self.choice(arm), strict=True)}

    def find(self, models: Mapping[str, str]) -> int:
        """The inverse of `models`. Raises a `ConfigError` that names the role or label that is not here."""
        for role in models:
            if role not in self.roles:
                raise unknown("role", role, self.roles)
        choice = []
        for role, positions in zip(self.roles, self._positions, strict=True):
            if role not in models:
                raise ConfigError(f"The combination names no candidate for the role {role!r}.")
            if models[role] not in positions:
                raise unknown(f"candidate for {role!r}:", models[role], positions)
            choice.append(positions[models[role]])
        return self.arm(choice)

    def allows(self, arm: int) -> bool:
        """Whether the arm exists and is not ruled out."""
        return 0 <= arm < self.size and not (self._exclude and self._exclude(arm))

    def arms(self) -> Sequence[int]:
        """Every allowed arm, in order. Raises a `ConfigError` if there are too many to list."""
        if self.size > MAX_LISTED:
            raise ConfigError(
                f"This method lists every combination, and {self.size:,} is more than its limit of {MAX_LISTED:,}. "
                "Use method='auto', or fewer candidates."
            )
        if self._listed is None:
            every = range(self.size)
            self._listed = [arm for arm in every if self.allows(arm)] if self._exclude else every
        return self._listed

    def any_allowed(self) -> bool:
        """Whether there is an arm to evaluate."""
        return not self._exclude or bool(self.sample(1, random.Random(0)))

    def count_allowed(self, rng: random.Random) -> int:
        """How many arms are allowed; in a large space with some ruled out, an estimate."""
        if not self._exclude or self.size <= 10 * _DRAWS_PER_SAMPLE:
            return len(self.arms()) if self._exclude else self.size
        draws = 10 * _DRAWS_PER_SAMPLE
        return max(1, self.size * sum(self.allows(rng.randrange(self.size)) for _ in range(draws)) // draws)

    def sample(self, count: int, rng: random.Random) -> list[int]:
        """`count` distinct allowed arms at random, or fewer if no more can be found."""
        if self.size <= 10 * _DRAWS_PER_SAMPLE:
            arms = self.arms()
            return rng.sample(arms, min(count, len(arms)))
        found: dict[int, None] = {}
        for _ in range((count + 10) * _DRAWS_PER_SAMPLE):
            if len(found) >= min(count, self.size):
                break
            if self.allows(arm := rng.randrange(self.size)):
                found[arm] = None
        return list(found)
