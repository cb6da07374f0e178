"""Turns tokens into dollars: by the user's prices, else the provider's own figure, else genai-prices' bundled list.

A price that is not known is `None`, never zero. Nothing here uses the network.
"""

from __future__ import annotations

import re
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping
from dataclasses import astuple, dataclass, replace
from functools import lru_cache

from rolecast.core.calls import Call, Usage
from rolecast.core.errors import ConfigError, number, unknown
from rolecast.providers.price_list import Listing, find

_REQUIRED = ("input_price", "output_price")
_KEYS = (*_REQUIRED, "cache_read_price", "cache_write_price", "cache_write_1h_price", "cache_write_12h_price")
_EXAMPLE = '{"my-model": {"input_price": 1, "output_price": 2}}, in dollars per million tokens'

_SNAPSHOT = re.compile(r"[-@](\d{4}-\d\d-\d\d|\d{8}|\d{3,4}|latest)$")
# Multiples of a listed price that the list leaves out.
_REGIONS = {"us": 1.1}  # of every token, for Anthropic's `inference_geo`
_WRITE_12H = 2.5  # of input, for what OpenAI keeps in its cache for twelve hours
_LONGEST_PROMPT = 2**24  # tokens
_NO_TOKENS = Usage()


@dataclass(frozen=True, slots=True)
class _Rates:
    """Dollars per million tokens, per call and per web search. A missing cache rate is the next more general one."""

    input: float
    output: float | None
    cache_read: float | None = None
    cache_write: float | None = None
    cache_write_1h: float | None = None
    cache_write_12h: float | None = None
    call_usd: float = 0.0
    search_usd: float = 0.0

    def cost(self, usage: Usage) -> float | None:
        if self.output is None and usage.output_tokens:
            return None
        read = self.input if self.cache_read is None else self.cache_read
        write = self.input if self.cache_write is None else self.cache_write
        write_1h = write if self.cache_write_1h is None else self.cache_write_1h
        write_12h = write_1h if self.cache_write_12h is None else self.cache_write_12h
        micro_usd = (
            max(0, usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens) * self.input
            + usage.cache_read_tokens * read
            + max(0, usage.cache_write_tokens - usage.cache_write_1h_tokens - usage.cache_write_12h_tokens) * write
            + usage.cache_write_1h_tokens * write_1h
            + usage.cache_write_12h_tokens * write_12h
            + usage.output_tokens * (self.output or 0.0)
        )
        return micro_usd / 1e6 + self.call_usd + usage.web_searches * self.search_usd

    def worst(self, ceiling: Usage) -> float | None:
        """A cache write may cost less than plain input, and the provider may not make it."""
        if (cost_usd := self.cost(ceiling)) is None:
            return None
        plain = Usage(ceiling.input_tokens, ceiling.output_tokens, web_searches=ceiling.web_searches)
        return max(cost_usd, self.cost(plain) or 0.0)


class Prices:
    """The price of any call. Safe from any thread, and picklable.

    `model_prices` maps a model's name to dollars per million tokens: `input_price` and `output_price`, and
    optionally `cache_read_price`, `cache_write_price`, `cache_write_1h_price` and `cache_write_12h_price`.
    """

    def __init__(self, model_prices: Mapping[str, Mapping[str, float]] | None = None) -> None:
        if model_prices is not None and not isinstance(model_prices, Mapping):
            raise ConfigError(f"model_prices must be a mapping such as {_EXAMPLE}, not {model_prices!r}.")
        own = {name: _checked(name, entry) for name, entry in (model_prices or {}).items()}
        self.given = {name: {key: float(usd) for key, usd in e.items()} for name, e in (model_prices or {}).items()}
        # Frameworks strip their routing prefix ("openai/x", "openai:x") before a name goes on the wire.
        short = {name: re.split("[/:]", name, maxsplit=1)[-1] for name in own}
        uses = Counter(short.values())
        self._own = {short[name]: rates for name, rates in own.items() if uses[short[name]] == 1} | own

    def repriced(self, call: Call) -> Call:
        """A stored call at the user's prices, if there is one for a model that worked on it."""
        if call.provider == "charge" or (usage := call.usage) is None:
            return call
        models = (usage.answered_by or call.model, *(model for model, _ in usage.others))
        if not any(model in self._own for model in models):
            return call
        cost_usd = self.cost(usage, call.model, call.provider)
        return call if cost_usd is None else replace(call, cost_usd=cost_usd)

    def cost(
        self, usage: Usage | None, model: str, provider: str | None = None, reply_model: str | None = None
    ) -> float | None:
        """Dollars for one call to `model`, whose reply named `reply_model`. `provider` is a name or a host."""
        if usage is None:  # only a free model's cost is known without counts
            rates = self._own_rates(model, reply_model)
            return 0.0 if rates is not None and not any(astuple(rates)) else None
        total = 0.0
        for part, asked, named in _parts(usage, model, reply_model):
            if (cost_usd := self._cost(part, asked, provider, named)) is None:
                return None
            total += cost_usd
        return total

    def worst_usd(
        self, ceiling: Usage, model: str, provider: str | None = None, reply_model: str | None = None
    ) -> float | None:
        """The most that a call within an endpoint's `ceiling` can cost, or `None` if `model` has no price."""
        total = 0.0
        for part, asked, named in _parts(ceiling, model, reply_model):
            # A tier may cost less than the plain price, and the provider may not grant it.
            ways = [part, replace(part, service_tier=None)] if part.service_tier else [part]
            rates = [self._own_rates(asked, named) or _listed_rates(asked, provider, named, way) for way in ways]
            costs = [usd for each in rates if each and (usd := each.worst(part)) is not None]
            if not costs and part is ceiling:
                return None
            total += max(costs, default=total)  # a helper with no price is taken to cost as much again
        return total

    def caveat(
        self, usage: Usage | None, model: str, provider: str | None = None, reply_model: str | None = None
    ) -> str | None:
        """A warning if the provider may bill something other than `cost`. It is the same for each call like this."""
        if usage is None:
            return None
        for part, asked, named in _parts(usage, model, reply_model):
            if self._own_rates(asked, named) is not None or part.reported_usd is not None:
                continue
            if (listing := _listing(asked, provider, named)) is None:
                if asked != model:
                    return f"Calls to {model} were also billed for {asked}, which needs a price in model_prices."
            elif doubt := _doubt(listing, part, provider):
                return (
                    f"{asked} is counted at its list price, but {doubt}, so the bill may differ. "
                    "To count what you pay, give it in model_prices."
                )
        return None

    def converted(self, usage: Usage, like: Usage, model: str, provider: str, reply_model: str | None) -> Usage:
        """`usage` with the price that the provider would report for it, judged by what it reported for `like`."""
        if like.reported_usd is None:
            return usage
        # Where the list lacks the model, a cache read is taken to cost a tenth of other input, as most do.
        rates = _listed_rates(model, provider, reply_model, like) or _Rates(1.0, 4.0, 0.1)
        listed_usd = rates.cost(like)
        factor = (rates.cost(usage) or 0.0) / listed_usd if listed_usd else 1.0
        return replace(usage, reported_usd=like.reported_usd * factor)

    def rates(self, model: str, provider: str | None = None) -> tuple[float, float] | None:
        """Dollars per million input and output tokens, for a short prompt with nothing cached."""
        rates = self._own.get(model) or _listed_rates(model, provider, None, _NO_TOKENS)
        return None if rates is None else (rates.input, rates.output or 0.0)

    def _own_rates(self, model: str, reply_model: str | None) -> _Rates | None:
        rates = self._own.get(model)
        if rates is None and reply_model and self._own:
            return self._own.get(reply_model) or self._own.get(_SNAPSHOT.sub("", reply_model))
        return rates

    def _cost(self, usage: Usage, model: str, provider: str | None, reply_model: str | None) -> float | None:
        rates = self._own_rates(model, reply_model)
        if rates is None and usage.reported_usd is not None:
            return usage.reported_usd
        rates = rates or _listed_rates(model, provider, reply_model, usage)
        return None if rates is None else rates.cost(usage)


def _parts(usage: Usage, model: str, reply_model: str | None) -> list[tuple[Usage, str, str | None]]:
    """Each model's share of a call: its tokens, the name asked for, and the name in the reply."""
    parts = [(usage, usage.answered_by or model, usage.answered_by or reply_model)]
    return parts + [(part, other, other) for other, part in usage.others] if usage.others else parts


def _checked(name: object, entry: object) -> _Rates:
    if not isinstance(name, str) or not name:
        raise ConfigError(f"The keys of model_prices are model names, not {name!r}. Write {_EXAMPLE}.")
    if not isinstance(entry, Mapping):
        raise ConfigError(f"model_prices[{name!r}] must be a mapping, not {entry!r}. Write {_EXAMPLE}.")
    for key in entry:
        if key not in _KEYS:
            raise unknown(f"key in model_prices[{name!r}]:", key, _KEYS)
    for key in _REQUIRED:
        if key not in entry:
            raise ConfigError(f"model_prices[{name!r}] has no {key}. Write {_EXAMPLE}.")
    given = {key: number(f"model_prices[{name!r}][{key!r}]", value, least=0) for key, value in entry.items()}
    return _Rates(**{key.removesuffix("_price"): value for key, value in given.items()})


def _names(model: str, provider: str | None, reply_model: str | None) -> tuple[str, ...]:
    """The names to look up, the most telling first."""
    if not reply_model:
        return (model,)
    if provider == "bedrock":  # the price depends on the region in the id, which the reply leaves out
        return model, reply_model
    if provider == "azure" and not reply_model.startswith(model):  # a deployment can be given any model's name
        return (reply_model,)
    return reply_model, model


@lru_cache(maxsize=4096)
def _listing(model: str, provider: str | None, reply_model: str | None) -> Listing | None:
    return next(filter(None, (find(name, provider) for name in _names(model, provider, reply_model))), None)


def _listed_rates(model: str, provider: str | None, reply_model: str | None, usage: Usage) -> _Rates | None:
    minute = time.time() // 60  # some prices change with the time of day
    sheet = _sheet(model, provider, reply_model, usage.service_tier, usage.region, minute)
    if sheet is None:
        return None
    listing, rates, long_from = sheet
    if usage.input_tokens < long_from:
        return rates
    return _as_rates(listing, usage.input_tokens, usage.service_tier, usage.region)


@lru_cache(maxsize=1024)
def _sheet(
    model: str, provider: str | None, reply_model: str | None, tier: str | None, region: str | None, minute: float
) -> tuple[Listing, _Rates, int] | None:
    """A model's listing, its rates for a short prompt, and the number of tokens from which they no longer hold."""
    if (listing := _listing(model, provider, reply_model)) is None:
        return None
    short = listing.prices(0, tier)
    long_from = bisect_left(range(_LONGEST_PROMPT), True, key=lambda tokens: listing.prices(tokens, tier) != short)
    return listing, _as_rates(listing, 0, tier, region), long_from


def _as_rates(listing: Listing, input_tokens: int, tier: str | None, region: str | None) -> _Rates:
    listed = listing.prices(input_tokens, tier)
    if listing.seller.id == "openai-decisions":  # its output is free, which the list says by giving no price
        listed.setdefault("output_mtok", 0.0)
    premium = _REGIONS.get(region or "", 1.0)
    per_token = {key.removesuffix("_mtok"): usd * premium for key, usd in listed.items()}
    return _Rates(
        per_token["input"],
        per_token.get("output"),
        per_token.get("cache_read"),
        per_token.get("cache_write"),
        per_token.get("cache_write_1h"),
        per_token["input"] * _WRITE_12H,
        listed.get("requests_kcount", 0.0) / 1000,
        listed.get("web_searches_kcount", 0.0) / 1000,
    )


def _doubt(listing: Listing, usage: Usage, provider: str | None) -> str | None:
    """Why the bill may differ from the list's price."""
    if usage.extra:
        return f"the charge for {usage.extra} is not counted"
    if usage.service_tier and not listing.has_tier(usage.service_tier):
        return f"the price of its {usage.service_tier} tier is not known"
    if usage.region and usage.region not in _REGIONS:
        return f"the price in the region {usage.region} is not known"
    if usage.web_searches and "web_searches_kcount" not in listing.prices():
        return "the charge for web searches is not known"
    if provider == "vertex":
        return "Vertex has prices of its own for some models and regions"
    if provider == "bedrock" and not listing.entry.id.startswith(("global.", "regional.")):
        return "Bedrock charges more for it in many regions"
    return None if listing.direct else f"what {provider} charges is not known"
