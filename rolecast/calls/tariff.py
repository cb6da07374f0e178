"""What one search's calls cost: the price list, and what the search has learned of deployments' names."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import Context

from rolecast.calls.limits.budget import Quote
from rolecast.calls.ports import Later, Target
from rolecast.core.calls import Usage
from rolecast.providers.pricing import Prices


class Tariff:
    """Used under the meter's lock. It tells `warn` of each cost that it cannot give."""

    def __init__(self, prices: Prices, warn: Callable[[str], None]) -> None:
        self.prices = prices
        self._warn = warn
        self._loaded: dict[tuple[str, str], Future[None] | None] = {}
        self._real_names: dict[tuple[str, str], str | None] = {}

    def load(self, model: str, provider: str) -> Later[None]:
        """A model's first price may import the price list, which is too slow for an event loop."""
        if (model, provider) not in self._loaded:
            done = self._loaded[model, provider] = Future()
            thread = threading.Thread(target=self._load, args=(model, provider, done), name="rolecast-prices")
            try:
                Context().run(thread.start)
            except RuntimeError:  # the system has no more threads to give
                self._load(model, provider, done)
        return self._loaded[model, provider]

    def rates(self, target: Target) -> tuple[float, float] | None:
        """Dollars per million input and output tokens."""
        real = self._real_names.get((target.host, target.model))
        own = self.prices.rates(target.model, target.provider)
        return own or (self.prices.rates(real, target.provider) if real else None)

    def quote(self, target: Target) -> Quote | None:
        """What the call may cost, if its model has a price."""
        if target.ceiling is None or (rates := self.rates(target)) is None:
            return None
        real = self._real_names.get((target.host, target.model))
        worst_usd = self.prices.worst_usd(target.ceiling, target.model, target.provider, real)
        prompt_usd = target.input_tokens * rates[0] / 1e6
        # An embedding model has no price for output, and writes none.
        return Quote(target.model, prompt_usd, worst_usd or target.ceiling.input_tokens * rates[0] / 1e6)

    def hidden_usd(self, target: Target, usage: Usage | None) -> float:
        """The cost of input beyond the call's ceiling, as when a gateway adds a long prompt of its own."""
        hidden = usage.input_tokens - target.ceiling.input_tokens if usage and target.ceiling else 0
        return hidden * rates[0] / 1e6 if hidden > 0 and (rates := self.rates(target)) else 0.0

    def unnamed(self, target: Target) -> bool:
        """Whether this is a deployment that has yet to reply, which alone says what model it is."""
        return target.alias and (target.host, target.model) not in self._real_names

    def cost(self, target: Target, usage: Usage | None, reply_model: str | None) -> float | None:
        """Dollars for one reply."""
        if target.alias and usage is not None:
            self._real_names[target.host, target.model] = reply_model
        cost_usd = self.prices.cost(usage, target.model, provider=target.provider, reply_model=reply_model)
        if cost_usd is None and usage is None:
            self._warn(
                f"{target.model} replied with no token counts, so the cost of those calls is unknown. "
                "If they are free, give it prices of 0 in model_prices."
            )
        elif cost_usd is None:
            self._warn(f"{no_price(target.model)} Until then its cost is unknown.")
        elif caveat := self.prices.caveat(usage, target.model, target.provider, reply_model):
            self._warn(caveat)
        return cost_usd

    def _load(self, model: str, provider: str, done: Future[None]) -> None:
        try:
            self.prices.rates(model, provider)
        finally:
            self._loaded[model, provider] = None
            done.set_result(None)


def no_price(model: str) -> str:
    """What to tell the user of a model that has no price."""
    return (
        f"No price is known for {model}. Give it in dollars per million tokens: "
        f'model_prices={{"{model}": {{"input_price": ..., "output_price": ...}}}}.'
    )
