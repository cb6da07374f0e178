"""A search's money as its calls meet it: what each may cost, who waits for room under the cap, and what was paid."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from rolecast.calls.limits.budget import Budget, Quote, Reservation, guess_usd
from rolecast.calls.ports import Receipt, Skip, Target
from rolecast.calls.tariff import Tariff, no_price
from rolecast.core.affordable import LAST_SHARE
from rolecast.core.results import StopReason

_UNPAID = "The budget cannot pay for a call to {model}. Raise budget_usd and run the search again to carry on."
_ASSUMED = (
    "Calls to {model} give no output limit, so each is held against budget_usd as if it could write {tokens:,} tokens, "
    "and fewer run at once. Give them max_tokens, or set assumed_output_tokens."
)


@dataclass(slots=True, eq=False)
class Claim:
    """One call's claim on the purse. `wake` tells its caller to ask again."""

    target: Target
    wake: Callable[[], None]
    quote: Quote | None = None
    reservation: Reservation | None = None


class Purse:
    """Used under the meter's lock. Claims wait in a line for each model, and only the first of a line is woken."""

    def __init__(
        self, budget: Budget, tariff: Tariff, warn: Callable[[str], None], halt: Callable[[StopReason, str], None]
    ) -> None:
        self._budget = budget
        self._tariff = tariff
        self._warn = warn
        self._halt = halt
        self._lines: dict[str, dict[Claim, None]] = {}
        self._counted: set[str] = set()  # models that have given usage
        self._assumed: set[str] = set()

    def waiting(self, claim: Claim) -> int:
        """How long the claim's line is."""
        return len(self._lines.get(claim.target.model, ()))

    def reserve(self, claim: Claim, is_urgent: Callable[[], bool]) -> Skip | Literal["wait"] | None:
        """Set money aside for an attempt: `None` if that is done, or no cap calls for it."""
        budget = self._budget
        target = claim.target
        if budget.cap_usd is None:
            return None
        quote = claim.quote = claim.quote or self._tariff.quote(target)
        if quote is None and not self._tariff.unnamed(target):
            cause = f"{no_price(target.model)} A budget cannot be kept without it."
            self._halt("unpriced", cause)
            return "budget", cause
        quote = quote or Quote(target.model, 0.0, 0.0)
        answer = budget.reserve(quote)
        if answer == "wait" and is_urgent():
            answer = budget.reserve(quote, urgent=True)
        if answer == "wait":
            self._lines.setdefault(target.model, {})[claim] = None
            self._note_assumption(target, quote)
            return "wait"
        self._leave_line(claim)
        if answer != "never":
            claim.reservation = answer
            return None
        cause = _UNPAID.format(model=target.model)
        if budget.left_usd > LAST_SHARE * budget.cap_usd:
            self._warn(f"A combination is left out while cheaper ones go on. {cause}")
        return "budget", cause

    def release(self, claim: Claim) -> None:
        """The attempt cost nothing, or was not made. Harmless to repeat."""
        self._leave_line(claim)
        if claim.reservation is not None:
            self._budget.release(claim.reservation)
            self._freed(claim)

    def pay(self, claim: Claim, receipt: Receipt) -> tuple[float | None, float]:
        """Count an attempt. Returns its known cost, and what more is held against the cap in case it cost more."""
        target = claim.target
        usd = self._cost_usd(target, receipt)
        held_usd = 0.0
        if (reservation := claim.reservation) is None:
            self._budget.add(usd or 0.0)
            return usd, held_usd
        if usd is not None and receipt.final:
            self._budget.settle(reservation, usd, self._tariff.hidden_usd(target, receipt.usage))
        elif receipt.ran_on and target.output_limit is not None:
            held_usd = self._budget.write_off(reservation, usd or 0.0, None)
        else:
            guess = guess_usd(self._tariff.rates(target), target.input_tokens)
            held_usd = self._budget.write_off(reservation, usd or 0.0, guess)
        self._freed(claim)
        return usd, held_usd

    def _cost_usd(self, target: Target, receipt: Receipt) -> float | None:
        model = target.model
        if not receipt.final:
            self._warn(
                f"Some calls to {model} were cut short before their usage was final, "
                "so the provider may bill more than is counted here."
            )
            if receipt.usage is None:
                return self._tariff.prices.cost(None, model)
        cost_usd = self._tariff.cost(target, receipt.usage, receipt.reply_model)
        if receipt.usage is not None:
            self._counted.add(model)
        elif cost_usd is None and self._budget.cap_usd and model not in self._counted:
            self._halt("unpriced", f"{model} replied with no token counts, so a budget cannot be kept.")
        return cost_usd

    def _note_assumption(self, target: Target, quote: Quote) -> None:
        """The user hears of it only once it matters."""
        unbounded = target.output_limit is None and target.model not in self._assumed
        if unbounded and target.ceiling and self._budget.is_full_for(quote):
            self._assumed.add(target.model)
            self._warn(_ASSUMED.format(model=target.model, tokens=target.ceiling.output_tokens))

    def _leave_line(self, claim: Claim) -> None:
        line = self._lines.get(claim.target.model)
        if line and claim in line:
            del line[claim]
            if line:
                next(iter(line)).wake()
            else:
                del self._lines[claim.target.model]

    def _freed(self, claim: Claim) -> None:
        claim.reservation = None
        for line in self._lines.values():
            next(iter(line)).wake()
