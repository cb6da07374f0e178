"""Cheaper models that are worth trying in place of one, from the price list, so that they are as new as the list."""

from __future__ import annotations

import re
from dataclasses import dataclass

from rolecast.providers.price_list import Listing, find

_MOST = 3  # each one more multiplies the combinations
_WORTH_TRYING = 0.8  # of today's price, at most
_READ_PER_WRITTEN = 3  # tokens, which weighs the two prices into one
# A deployment's name is its owner's choice, and Bedrock's ids depend on the region.
_NOT_BY_NAME = ("azure", "bedrock")
_NOT_TEXT = re.compile("audio|tts|transcribe|live|realtime|image|embed|omni|banana|ocr")
# Models for one task or one field, and names that stand for no lasting model.
_SPECIAL = re.compile(
    r"vision|search|codex|guard|cyber|healthcare|law|robotics|agent|decision"
    r"|preview|exp\b|chat-latest|oss|\bft\b|:|\bo\d"
)
_FAMILY = re.compile(r"(?:.*/)?[a-z]*")
_VERSION = re.compile(r"(?<![\d.])(\d)(?:[.-](\d{1,2}))?(?![\db])")  # not a date, nor a size such as 8b


@dataclass(frozen=True, slots=True, order=True)
class _Offer:
    """`line` is what successive versions of a model share, such as `claude haiku`."""

    price: float
    name: str
    version: tuple[int, int]
    line: tuple[str, ...]


def cheaper(model: str, provider: str | None = None) -> list[str]:
    """Up to three general models of the same family and seller that cost at least a fifth less, dearest first.

    `provider` is as in a `Call`. A model that is not on the price list, or that is not for text, has none.
    """
    today = None if provider in _NOT_BY_NAME else find(model, provider)
    if today is None or (price := _price(today)) is None:
        return []
    family = _family(today.entry.id)
    kin = [entry for entry in today.seller.models if _family(entry.id) == family and not entry.deprecated]
    # The list keeps retired models and seldom says so. It gives batch prices only to those still on sale.
    on_sale = [entry for entry in kin if any("processing" in v.when for v in entry.price_variants or ())] or kin
    offers = [
        _Offer(its_price, entry.id, _version(entry.id), tuple(re.findall(r"\d+b\b|[a-z]{2,}", entry.id)))
        for entry in on_sale
        if entry.is_match(entry.id) and not _SPECIAL.search(entry.id)
        if (its_price := _price(Listing(today.seller, entry, today.direct))) and its_price <= _WORTH_TRYING * price
    ]
    generation = max((offer.version[0] for offer in offers), default=0)
    latest = {offer.line: offer for offer in sorted(offers, key=lambda offer: offer.version)}
    ranked = sorted((offer for offer in latest.values() if offer.version[0] >= generation - 1), reverse=True)
    if len(ranked) > _MOST:
        ranked = [ranked[round(i * (len(ranked) - 1) / (_MOST - 1))] for i in range(_MOST)]
    route = "" if "/" in today.entry.id else model[: model.rfind("/") + 1]  # a gateway's prefix, as in openai/gpt-4o
    return [route + offer.name for offer in ranked]


def _price(listing: Listing) -> float | None:
    prices = listing.prices()
    if "input_mtok" not in prices or "output_mtok" not in prices or _NOT_TEXT.search(listing.entry.id):
        return None
    return _READ_PER_WRITTEN * prices["input_mtok"] + prices["output_mtok"]


def _family(name: str) -> str:
    family: str = _FAMILY.findall(name.lower())[0]
    return re.sub(r"\b(o|chatgpt)$", "gpt", family)  # OpenAI's o3 and its like are of GPT's family


def _version(name: str) -> tuple[int, int]:
    found = _VERSION.search(name)
    return (int(found[1]), int(found[2] or 0)) if found else (0, 0)
