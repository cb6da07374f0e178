"""Turns tokens into dollars: by the user's prices, else the provider's own figure, else genai-prices' bundled list.

A price that is not known is `None`, never zero. Nothing here uses the network.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import astuple, dataclass, replace
from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from rolecast.core.calls import Call, Usage
from rolecast.core.errors import ConfigError, number, unknown

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

_REQUIRED = ("input_price", "output_price")
_KEYS = (*_REQUIRED, "cache_read_price", "cache_write_price", "cache_write_1h_price")
_EXAMPLE = '{"my-model": {"input_price": 1, "output_price": 2}}, in dollars per million tokens'

# These providers sell other makers' models at prices of their own, so the maker's price is no fallback.
_RESELLERS = {"azure": "azure", "bedrock": "aws", "openrouter": "openrouter", "vertex": "google"}
_SNAPSHOT = re.compile(r"[-@](\d{4}-\d\d-\d\d|\d{8}|\d{3,4}|latest)$")
# What a real name may add to a listed one: a date, a revision, a stage of release, a region or the maker.
_DECORATION = re.compile(
    r"(?<![a-z0-9])(\d{4}-\d\d-\d\d|\d\d-\d{4}|\d\d-\d\d|\d{8}|\d{4}|00\d|v\d(:\d)?|latest|preview|exp|instruct"
    r"|us-gov|us|eu|au|jp|ca|apac|global|anthropic)(?![a-z0-9])"
)
_WORD = re.compile(r"[a-z0-9]+")


@dataclass(frozen=True, slots=True)
class _Rates:
    """Dollars per million tokens, per call and per web search. A missing cache rate is the next more general one."""

    input: float
    output: float | None
    cache_read: float | None = None
    cache_write: float | None = None
    cache_write_1h: float | None = None
    call_usd: float = 0.0
    search_usd: float = 0.0

    def cost(self, usage: Usage) -> float | None:
        if self.output is None and usage.output_tokens:
            return None
        read = self.input if self.cache_read is None else self.cache_read
        write = self.input if self.cache_write is None else self.cache_write
        write_1h = write if self.cache_write_1h is None else self.cache_write_1h
        micro_usd = (
            max(0, usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens) * self.input
            + usage.cache_read_tokens * read
            + max(0, usage.cache_write_tokens - usage.cache_write_1h_tokens) * write
            + usage.cache_write_1h_tokens * write_1h
            + usage.output_tokens * (self.output or 0.0)
        )
        return micro_usd / 1e6 + self.call_usd + usage.web_searches * self.search_usd


class Prices:
    """The price of any call. Safe from any thread, and picklable.

    `model_prices` maps a model's name to dollars per million tokens: `input_price` and `output_price`, and
    optionally `cache_read_price`, `cache_write_price` and `cache_write_1h_price`.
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
        """A stored call at the user's price for its model, if there is one."""
        if call.provider == "charge" or call.usage is None or call.model not in self._own:
            return call
        return replace(call, cost_usd=self.cost(call.usage, call.model))

    def cost(
        self, usage: Usage | None, model: str, provider: str | None = None, reply_model: str | None = None
    ) -> float | None:
        """Dollars for one call to `model`, whose reply named `reply_model`. `provider` is a name or a host."""
        rates = self._own.get(model)
        if rates is None and reply_model and reply_model != model:
            rates = self._own.get(reply_model) or self._own.get(_SNAPSHOT.sub("", reply_model))
        if usage is None:  # only a free model's cost is known without counts
            return 0.0 if rates is not None and not any(astuple(rates)) else None
        if rates is not None:
            return rates.cost(usage)
        if usage.reported_usd is not None:
            return usage.reported_usd
        for name in _names(model, provider, reply_model):
            if rates := _listed_rates(name, provider, usage):
                return rates.cost(usage)
        return None

    def rates(self, model: str, provider: str | None = None) -> tuple[float, float] | None:
        """Dollars per million input and output tokens, for a short prompt with nothing cached."""
        rates = self._own.get(model) or _listed_rates(model, provider, Usage())
        return None if rates is None else (rates.input, rates.output or 0.0)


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


def _providers() -> list[Provider]:
    # The bundled list, not the library's current snapshot, which the host may be refreshing from the network.
    from genai_prices.data import providers

    return providers


def _listed_rates(model: str, provider: str | None, usage: Usage) -> _Rates | None:
    entry = _entry(model, provider)
    if entry is None:
        return None
    # The list files Anthropic's fast mode under "speed". Some prices also change by date or by the time of day.
    context = dict.fromkeys(("service_tier", "speed"), usage.service_tier) if usage.service_tier else None
    listed = vars(entry.get_prices(datetime.now(UTC), context))

    def rate(key: str) -> float | None:
        price: Any = listed.get(key)
        if hasattr(price, "tiers"):  # a long prompt moves every token of the call to a dearer tier
            price = [price.base, *(tier.price for tier in price.tiers if usage.input_tokens > tier.start)][-1]
        return None if price is None else float(price)

    if (input_rate := rate("input_mtok")) is None:
        return None
    return _Rates(
        input_rate,
        rate("output_mtok"),
        rate("cache_read_mtok"),
        rate("cache_write_mtok"),
        rate("cache_write_1h_mtok"),
        (rate("requests_kcount") or 0.0) / 1000,
        (rate("web_searches_kcount") or 0.0) / 1000,
    )


@lru_cache(maxsize=4096)
def _entry(model: str, provider: str | None) -> ModelInfo | None:
    if provider == "ollama":  # the same weights have a list price elsewhere, but not on the user's own machine
        return None
    name, everyone = model.lower(), _providers()
    if provider == "bedrock":
        name = name.rpartition("/")[2]  # an ARN ends in the id
    sellers = [
        seller
        for seller in everyone
        if provider and (seller.id == _RESELLERS.get(provider) or re.match(seller.api_pattern, f"https://{provider}/"))
    ]
    if not sellers:
        maker, _, rest = name.partition("/")
        if rest and maker in ("openai", "anthropic", "google", "gemini", "models"):
            name = rest
        sellers = [seller for seller in everyone if seller.model_match and seller.model_match.is_match(name)]
        sellers += [seller for seller in everyone if seller.id == "openai"]  # its rule misses embeddings and fine-tunes
    for seller in sellers:
        entry = seller.find_model(name, all_providers=everyone)
        if entry is not None and _really_is(name, entry):
            return entry
    return None


def _really_is(name: str, entry: ModelInfo) -> bool:
    """The list matches by prefix, so "claude-haiku-4-5-mine" finds an entry. Accept only what decorates a name."""
    if name.startswith("ft:") or ".ft-" in name:  # a fine-tune ends in words of its owner's choice
        return "ft" in _WORD.findall(entry.id)
    for pattern in (re.escape(entry.id.lower()), *_patterns(entry.match)):
        # Some prefixes end inside a date, as "claude-sonnet-4-2025" does.
        if found := re.search(pattern + (r"[\d-]*" if re.search(r"20\d\d$", pattern) else ""), name):
            spare = Counter(_WORD.findall(entry.id.lower())) - Counter(_WORD.findall(found[0]))
            rest = _DECORATION.sub("", f"{name[: found.start()]} {name[found.end() :]}")
            if Counter(_WORD.findall(rest)) <= spare:
                return True
    return False


def _patterns(clause: object) -> Iterator[str]:
    for kind, value in vars(clause).items():
        if isinstance(value, list):
            for inner in value:
                yield from _patterns(inner)
        else:
            yield value if kind == "regex" else re.escape(value.lower())
