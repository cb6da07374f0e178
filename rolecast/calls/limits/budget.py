"""A search's budget: what it has spent, which call may be sent under its cap, and which evaluation is worth starting.

Before a call is sent, the most that it can cost is reserved. One call at a time may go with less reserved, so the bill
passes the cap by at most that one. The budget says go, wait or never, and never sleeps.

Calls use it under the meter's lock. Only the scheduler uses `admits` and `learn`.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from rolecast.core.calls import LAST_SHARE

ASSUMED_OUTPUT_TOKENS = 16_384  # the most that many models can write; few replies of any model are longer
BASELINE_SHARE = 0.15  # of the budget, kept back from the selector where the baseline runs last
_GUESSED_TOKENS = 2_000
_MARGIN = 1.25  # over the dearest seen, since the next may be dearer still
_UNSEEN = 4.0  # a combination not yet seen is taken to cost this many times the dearest that was

Permission = Literal["go", "wait", "never"]


@dataclass(slots=True, eq=False)
class Reservation:
    """One call's claim on the budget: about what its prompt costs, and the most that the whole call can.

    `wake` tells its caller to ask again. Once it is granted, `usd` is set aside for it. It is `short` if that is only
    its `likely_usd`.
    """

    model: str
    prompt_usd: float
    worst_usd: float
    wake: Callable[[], None] = lambda: None
    usd: float | None = None
    likely_usd: float = 0.0
    short: bool = False


@dataclass(slots=True)
class _Costs:
    """What like pieces of work have cost: the calls to one model, or the evaluations of one combination."""

    count: int = 0
    total_usd: float = 0.0
    dearest_usd: float = 0.0

    def add(self, usd: float) -> None:
        self.count += 1
        self.total_usd += usd
        self.dearest_usd = max(self.dearest_usd, usd)

    def needed_usd(self, cap_usd: float) -> float:
        """What must be left for one more to start: enough for the dearest, unless that would strand much of the cap."""
        mean_usd = self.total_usd / max(1, self.count)
        return max(mean_usd, min(_MARGIN * self.dearest_usd, LAST_SHARE * cap_usd))


@dataclass(slots=True)
class _ModelCosts(_Costs):
    """`excess_usd` is the most by which a call has cost more than its request showed."""

    running: int = 0
    answered: bool = False
    longest_prompt_usd: float = 0.0
    excess_usd: float = 0.0


@dataclass(slots=True)
class _ArmCosts(_Costs):
    """`charged_usd` is the most that an evaluation has spent by `charge`, for which nothing can be reserved."""

    charged_usd: float = 0.0


def guess_usd(rates: tuple[float, float] | None, input_tokens: int = _GUESSED_TOKENS) -> float:
    """What a call may have cost, when nothing bounds it and none to its model has ever finished."""
    return (input_tokens * rates[0] + _GUESSED_TOKENS * rates[1]) / 1e6 if rates else 0.0


class Budget:
    """With `cap_usd=None` it only counts. `spent_usd` includes what earlier runs of the search paid.

    `last_arm` is a baseline that runs after all others. A share of the cap is kept free for it.
    """

    def __init__(self, cap_usd: float | None, spent_usd: float = 0.0) -> None:
        self.cap_usd = cap_usd
        self.spent_usd = spent_usd
        self.last_arm: int | None = None
        self._doubtful_usd = 0.0
        self._reserved_usd = 0.0
        self._likely_usd = 0.0
        self._running = 0
        self._short = 0
        self._models: defaultdict[str, _ModelCosts] = defaultdict(_ModelCosts)
        self._lines: dict[str, dict[Reservation, None]] = {}  # those that wait, by model; only the first is woken
        self._arms: dict[int, _ArmCosts] = {}
        self._evaluations = _Costs()
        self._earlier_charge_usd = 0.0

    def resume(self, spent_usd: float, dearest_usd: Mapping[str, float], doubtful_usd: float) -> None:
        """Start from earlier runs: their spend, their dearest call to each model, and what more they may have cost."""
        self.spent_usd = spent_usd
        self._doubtful_usd = doubtful_usd
        self._earlier_charge_usd = dearest_usd.get("charge", 0.0)
        for model, usd in dearest_usd.items():
            self._models[model] = _ModelCosts(1, usd, usd)

    @property
    def left_usd(self) -> float:
        """The cap, less what is spent and what calls of unknown cost may have spent. Any thread may read it."""
        return math.inf if self.cap_usd is None else self.cap_usd - self.spent_usd - self._doubtful_usd

    def reserve(self, call: Reservation, *, urgent: bool = False) -> Permission:
        """Ask to send a call under the cap. One whose likely cost is more than is left can never be sent.

        A call that must wait keeps its place in line until it is released. An `urgent` call is one that those in
        flight cannot end without, so it is never told to wait.
        """
        permission = self._permit(call, urgent)
        if permission == "wait":
            self._lines.setdefault(call.model, {})[call] = None
        elif self._lines:
            self._leave_line(call)
        return permission

    def waiting(self, model: str) -> int:
        """How many calls to the model wait for money."""
        return len(self._lines.get(model, ()))

    def is_full_for(self, call: Reservation) -> bool:
        """Whether this call and those in flight could together cost more than is left."""
        return self._reserved_usd + call.worst_usd > self.left_usd

    def settle(self, call: Reservation, usd: float, hidden_usd: float = 0.0) -> None:
        """End a call whose cost is known. `hidden_usd` of that was for input beyond all that its request showed."""
        self.spent_usd += usd
        costs = self._models[call.model]
        costs.add(usd)
        costs.answered = True
        costs.longest_prompt_usd = max(costs.longest_prompt_usd, call.prompt_usd)
        costs.excess_usd = max(costs.excess_usd, hidden_usd, usd - call.worst_usd)
        self.release(call)

    def write_off(self, call: Reservation, known_usd: float, guess_usd: float | None) -> float:
        """End a call whose cost is not all known, and return what more is held against the cap for it.

        It counts at the most that it can cost. With a `guess_usd` it counts as the dearest call to its model so far,
        or as that guess if there has been none.
        """
        costs = self._models[call.model]
        usd = call.worst_usd + costs.excess_usd
        if guess_usd is not None:
            usd = min(usd, costs.dearest_usd if costs.count else guess_usd)
            costs.answered = True  # or a model whose streams are all dropped early would never have two in flight
        self.spent_usd += known_usd
        self._doubtful_usd += (doubtful_usd := max(0.0, usd - known_usd))
        self.release(call)
        return doubtful_usd

    def release(self, call: Reservation) -> None:
        """Give back what a call holds, or its place in line. Harmless to repeat."""
        if call.usd is None:
            self._leave_line(call)
            return
        self._hold(call, call.usd, -1)
        call.usd = None
        if not self._running:  # rounding must not pile up
            self._reserved_usd = self._likely_usd = 0.0
        for line in self._lines.values():
            next(iter(line)).wake()

    def add(self, usd: float) -> None:
        """Count money that was spent with no reservation."""
        self.spent_usd += usd

    def admits(self, arm: int, running: Mapping[int, int], stalled: int = 0) -> Permission:
        """Whether what is left can likely see an evaluation of `arm` to its end, beside those `running` by arm.

        Of those, `stalled` wait for a provider. This is a forecast, which only saves money on half-done work: the
        cap itself is kept call by call.
        """
        if (cap_usd := self.cap_usd) is None:
            return "go"
        left_usd = self.left_usd
        if self._needed_usd(arm, cap_usd) > left_usd:
            return "never"
        if running:
            # No more run than have finished, so the first runs alone and the pace doubles as costs become known.
            early = sum(running.values()) - stalled >= max(1, self._evaluations.count)
            held_usd = sum(count * self._expected_usd(other) for other, count in running.items())
            kept_usd = 0.0 if self.last_arm in (None, arm) else BASELINE_SHARE * cap_usd
            return "wait" if early or held_usd + kept_usd + self._expected_usd(arm) > left_usd else "go"
        # Alone, an unseen arm may try. The price of one other arm says nothing of this one's.
        informed = len(self._arms) > 1 or left_usd < LAST_SHARE * cap_usd
        least_usd = min((self._needed_usd(other, cap_usd) for other in self._arms), default=self._earlier_charge_usd)
        return "never" if left_usd <= 0 or (informed and arm not in self._arms and least_usd > left_usd) else "go"

    def learn(self, arm: int, spent_usd: float, charged_usd: float) -> None:
        """Note what an evaluation has spent, of which `charged_usd` went by `charge`."""
        self._evaluations.add(spent_usd)
        costs = self._arms.setdefault(arm, _ArmCosts())
        costs.add(spent_usd)
        costs.charged_usd = max(costs.charged_usd, charged_usd)

    def _permit(self, call: Reservation, urgent: bool) -> Permission:
        assert self.cap_usd is not None
        costs = self._models[call.model]
        left_usd = self.left_usd
        worst_usd = call.worst_usd + costs.excess_usd
        longer_usd = max(0.0, call.prompt_usd - costs.longest_prompt_usd) if costs.answered else 0.0
        likely_usd = min(worst_usd, max(call.prompt_usd, costs.needed_usd(self.cap_usd) + longer_usd))
        if likely_usd > max(0.0, left_usd) or (worst_usd and left_usd <= 0):
            return "never"
        short = worst_usd > 0 and self._reserved_usd + worst_usd > left_usd
        if urgent and short and self._likely_usd + likely_usd > left_usd:
            return "never"
        untried = costs.running and not costs.answered  # only a reply shows what the server adds to a prompt
        # One call at a time may go with less than its worst reserved, and only if no wait would make room for that.
        excused = worst_usd > left_usd and not self._short and self._reserved_usd + likely_usd <= left_usd
        if not urgent and (untried or (short and not excused)):
            return "wait"
        call.usd, call.likely_usd, call.short = likely_usd if short else worst_usd, likely_usd, short
        self._hold(call, call.usd, 1)
        return "go"

    def _hold(self, call: Reservation, usd: float, sign: int) -> None:
        self._models[call.model].running += sign
        self._running += sign
        self._short += sign * call.short
        self._reserved_usd += sign * usd
        self._likely_usd += sign * call.likely_usd

    def _leave_line(self, call: Reservation) -> None:
        line = self._lines.get(call.model)
        if line and call in line:
            del line[call]
            if line:
                next(iter(line)).wake()
            else:
                del self._lines[call.model]

    def _needed_usd(self, arm: int, cap_usd: float) -> float:
        if (costs := self._arms.get(arm)) is None:
            return 0.0
        return max(costs.charged_usd, min(costs.dearest_usd, costs.needed_usd(cap_usd)))

    def _expected_usd(self, arm: int) -> float:
        return _MARGIN * self._arms[arm].dearest_usd if arm in self._arms else _UNSEEN * self._evaluations.dearest_usd
