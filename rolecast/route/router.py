"""The router that the user is handed: plain data, and the choice that it makes for an input."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal

import numpy as np

from rolecast.core.errors import ConfigError
from rolecast.core.roles import Role, Tested
from rolecast.identity.portable import Portable
from rolecast.route.features import Embed, Familiar, Parsed, Predictor, parse

_log = logging.getLogger("rolecast")


@dataclass(frozen=True, slots=True)
class Gain:
    """How much higher the router scores than a random choice among its combinations that costs the same.

    `difference` is that gain in score, and `interval` is its 95 % interval. It is measured by cross-validation on `n`
    distinct inputs, so each input is routed by a model that was fitted without it.
    """

    difference: float
    interval: tuple[float, float]
    n: int

    @property
    def claimed(self) -> bool:
        """Whether the whole interval is above 0. Otherwise routing has not been shown to pay."""
        return self.interval[0] > 0


@dataclass(frozen=True, slots=True)
class Policy:
    """Says which combination a familiar input gets: by `predictor` at `price`, or else blindly.

    `shares` are the parts of the traffic that the combinations get.
    """

    fixed: int
    familiar: Familiar
    shares: tuple[float, ...]
    predictor: Predictor | None = None
    price: float = 0.0

    @property
    def embeds(self) -> bool:
        """Whether it needs an input's embedding."""
        return bool(self.predictor and self.predictor.encoder.embedded)

    def choose(self, parsed: Parsed) -> int:
        """The combination's place."""
        if not self.familiar.holds(parsed):
            return self.fixed
        if self.predictor:
            return int(self.predictor.choose(self.predictor.predict(parsed), self.price))
        return int(np.searchsorted(np.cumsum(self.shares)[:-1], parsed.draw, "right"))


@dataclass(frozen=True, eq=False, kw_only=True)
class Router:
    """Chooses a combination for each input. `engine.route` fits one, and `load_router` reads one. It is thread-safe.

    `combinations` are those that it chooses among. `score` and `cost_usd` are the means to expect for one run. `gain`
    is how much better routing by input did than choosing at random, and may be negative. It is `None` if there were too
    few inputs to measure it, or only one combination worth using. `spent_usd` is what its search has cost.
    """

    combinations: tuple[dict[str, str], ...]
    gain: Gain | None
    score: float
    cost_usd: float
    search_id: str
    spent_usd: float
    warnings: tuple[str, ...]
    _policy: Policy = field(repr=False)
    _candidates: Sequence[Mapping[str, Any]] = field(repr=False)
    _portable: Sequence[Mapping[str, Portable]] = field(repr=False)
    _roles: Mapping[str, Role] = field(repr=False)
    _tested: Mapping[str, Tested] = field(default_factory=dict, repr=False)
    _embed: Embed | None = field(repr=False)
    _write_file: Callable[[Router, str | os.PathLike[str]], None] = field(repr=False)
    _write_html: Callable[[Router, str | os.PathLike[str]], None] | None = field(default=None, repr=False)

    @property
    def kind(self) -> Literal["routed", "mixture", "fixed"]:
        """`routed` if it goes by the input, `mixture` if it draws one of two combinations, or else `fixed`."""
        policy = self._policy
        return "routed" if policy.predictor else "fixed" if policy.shares[policy.fixed] == 1 else "mixture"

    def choose(self, input: Any, tags: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Return each role's candidate for one run. The same input and tags always get the same answer.

        An input that it cannot judge gets the best single combination for the router's cost. That is an input that is
        empty or unlike those that it was fitted on, or one whose tags are missing or have a value that it has not seen.
        """
        if not (tags is None or isinstance(tags, Mapping)):
            raise ConfigError(f"tags must map names to values, as in {{'lang': 'de'}}, not {tags!r}.")
        for name, values in self._policy.familiar.tags.items():
            if name not in (tags or ()) and "" not in values:
                _say_untagged(name)
        parsed = parse(input, tags or {}, self._embed if self._policy.embeds else None)
        return dict(self._candidates[self._policy.choose(parsed)])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the router as JSON, whole or not at all. It holds no code, no credential and no input's text."""
        self._write_file(self, path)

    def to_dict(self) -> dict[str, Any]:
        """The figures as dicts, lists and scalars: what `rolecast route --json` prints."""
        gain = self.gain
        return {
            "kind": self.kind,
            "gain": gain
            and {"difference": gain.difference, "interval": list(gain.interval), "n": gain.n, "claimed": gain.claimed},
            "score": self.score,
            "cost_usd": self.cost_usd,
            "combinations": [dict(models) for models in self.combinations],
            "shares": list(self._policy.shares),
            "fixed": dict(self.combinations[self._policy.fixed]),
            "tags": list(self._policy.familiar.tags),
            "search_id": self.search_id,
            "spent_usd": self.spent_usd,
            "warnings": list(self.warnings),
        }

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Write the search's report, with a plot that compares routing with the fixed combinations.

        It reads the store, so it raises a `ConfigError` for a router that was loaded from a file.
        """
        if not self._write_html:
            raise ConfigError("A saved router has no evaluations to report. Call to_html on what engine.route returns.")
        self._write_html(self, path)


@cache
def _say_untagged(name: str) -> None:
    _log.warning(
        "The router learnt from the tag %r, and inputs without it get the fixed choice. "
        "Pass tags= with each input, or leave the tag out with engine.route(tags=[]).",
        name,
    )
