"""Finds a model in genai-prices' bundled list. The list is slow to import, so that waits for the first look-up."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

# These providers sell other makers' models at prices of their own, so the maker's price is no fallback.
_RESELLERS = {
    "azure": "azure",
    "bedrock": "aws",
    "openrouter": "openrouter",
    "vertex": "google",
    "openai-decisions": "openai-decisions",
    "api.together.ai": "together",
}
# The list knows Databricks and Cloudflare by a path as well as a host.
_PATHS = ("", "serving-endpoints", "client/v4/accounts/any/ai")
_HUGGING_FACE = "router.huggingface.co"
# What a real name may add to a listed one: a date, a revision, a stage of release, a region or the maker.
_DECORATION = re.compile(
    r"(?<![a-z0-9])(\d{4}-\d\d-\d\d|\d\d-\d{4}|\d\d-\d\d|\d{8}|\d{4}|00\d|v\d(:\d)?|latest|preview|exp|instruct"
    r"|default|customtools|us-gov|us|eu|au|jp|ca|in|apac|global|anthropic)(?![a-z0-9])"
)
_WORD = re.compile(r"[a-z0-9]+")


@dataclass(frozen=True, slots=True)
class Listing:
    """A model as one seller lists it. Unless it is `direct`, the call went to a host that the list does not know."""

    seller: Provider
    entry: ModelInfo
    direct: bool

    def prices(self, input_tokens: int = 0, tier: str | None = None) -> dict[str, float]:
        """Today's, under the list's own keys. Some change by date or by the time of day."""
        # The list files Anthropic's fast mode under "speed".
        context = dict.fromkeys(("service_tier", "speed"), tier) if tier else None
        listed = vars(self.entry.get_prices(datetime.now(UTC), context))
        return {key: _at_length(price, input_tokens) for key, price in listed.items() if price is not None}

    def has_tier(self, tier: str) -> bool:
        return any(tier in variant.when.values() for variant in self.entry.price_variants or ())


def _at_length(price: Any, input_tokens: int) -> float:
    """A long prompt moves every token of the call to a dearer price."""
    if hasattr(price, "tiers"):
        price = [price.base, *(tier.price for tier in price.tiers if input_tokens > tier.start)][-1]
    return float(price)


@lru_cache(maxsize=4096)
def find(model: str, provider: str | None) -> Listing | None:
    """`provider` is a name or a host. Where the list does not know it, the model is looked for at its maker's."""
    if provider == "ollama":  # the same weights have a list price elsewhere, but not on the user's own machine
        return None
    # The bundled list, not the library's current snapshot, which the host may be refreshing from the network.
    from genai_prices.data import providers as everyone

    name = model.lower()
    if provider == "bedrock":
        name = name.rpartition("/")[2]  # an ARN ends in the id
    served, _, by = name.rpartition(":")
    if provider in (_HUGGING_FACE, "openai", None) and any(seller.id == f"huggingface_{by}" for seller in everyone):
        name, provider = served, f"{_HUGGING_FACE}/{by}"
    sellers = [seller for seller in everyone if provider and _serves(seller, provider)]
    direct = bool(sellers) or "." not in (provider or "")
    if not sellers:
        maker, _, rest = name.partition("/")
        if rest and maker in ("openai", "anthropic", "google", "gemini", "models"):
            name = rest
        sellers = [seller for seller in everyone if seller.model_match and seller.model_match.is_match(name)]
        sellers += [seller for seller in everyone if seller.id == "openai"]  # its rule misses embeddings and fine-tunes
    for seller in sellers:
        entry = seller.find_model(name, all_providers=everyone)
        if entry is not None and _really_is(name, entry):
            listing = Listing(seller, entry, direct)
            return listing if "input_mtok" in listing.prices() else None  # many entries have no rates
    return None


def listings(seller_id: str) -> list[Listing]:
    """Every model of one seller."""
    from genai_prices.data import providers as everyone

    return [Listing(seller, entry, True) for seller in everyone if seller.id == seller_id for entry in seller.models]


def _serves(seller: Provider, provider: str) -> bool:
    if provider in _RESELLERS:
        return seller.id == _RESELLERS[provider]
    return any(re.match(seller.api_pattern, f"https://{provider}/{path}") for path in _PATHS)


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
