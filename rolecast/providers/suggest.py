"""Models that are worth trying in place of one, and the settings that suit its role.

They come from the price list, so that they are as new as the list. None of them is shut down within 90 days.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from rolecast.core.choice import EFFORTS, Choice
from rolecast.providers.catalogue import Catalogue
from rolecast.providers.destinations import makers_with_keys
from rolecast.providers.price_list import Listing, find, listings
from rolecast.providers.profiles import BUDGETS, Profile, profile_of

_MOST = 3  # each one more multiplies the combinations
_WORTH_TRYING = 0.8  # of today's price, at most
_READ_PER_WRITTEN = 3  # tokens, which weighs the two prices into one
# A deployment's name is its owner's choice, and Bedrock's ids depend on the region.
_NOT_BY_NAME = ("azure", "bedrock")
_NOT_TEXT = re.compile("audio|tts|transcribe|live|realtime|image|embed|omni|banana|ocr")
# Models for one task, one field or invited users, and names that stand for no lasting model.
_SPECIAL = re.compile(
    r"vision|search|codex|guard|cyber|healthcare|law|robotics|agent|decision|rosalind|mythos"
    r"|preview|exp\b|chat-latest|oss|\bft\b|:|\bo\d"
)
_FAMILY = re.compile(r"(?:.*/)?[a-z]*")
_VERSION = re.compile(r"(?<![\d.])(\d)(?:[.-](\d{1,2}))?(?![\db])")  # not a date, nor a size such as 8b
# For each maker, its id in the price list and the family of its models.
_MAKERS = {"openai": ("openai", "gpt"), "anthropic": ("anthropic", "claude"), "gemini": ("google", "gemini")}


@dataclass(frozen=True, slots=True, order=True)
class _Offer:
    """`line` is what successive versions of a model share, such as `claude haiku`."""

    price: float
    name: str
    version: tuple[int, int]
    line: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Demands:
    """What a role's calls ask of a model.

    `room` is how many tokens their limit on output leaves for thinking, beside the answer. `limit` is the highest such
    limit, if every call sets one. `effort` is the one that they ask for. With `chat_tools`, they offer tools through
    Chat Completions.
    """

    limit: int | None = None
    room: int | None = None
    effort: str | None = None
    chat_tools: bool = False


def proposals(model: str, catalogue: Catalogue) -> list[str]:
    """Up to three lasting, general models of the same family and seller, dearest first.

    They cost at least a fifth less than `model`. If that is itself ending, one or two may cost as much or more,
    since the role must move even if no cheaper model will do. A model with no price, or not for text, has none.
    """
    price, offers = _kin(model, catalogue)
    return _shortlist(offers, price, _line(model) if catalogue.is_ending(model) else None)


def peer(model: str, catalogue: Catalogue, avoided: Collection[str] = ()) -> str | None:
    """The cheapest lasting model of the same family that costs about as much as `model`, or more.

    Failing that, it is the dearest of the rest. It is among `avoided` only if all are.
    """
    price, offers = _kin(model, catalogue)
    offers = _recent([offer for offer in offers if offer.name not in avoided] or offers)
    peers = [offer for offer in offers if offer.price > _WORTH_TRYING * price]
    if not peers:
        return max(offers).name if offers else None
    return max((offer for offer in peers if offer.price == min(peers).price), key=lambda offer: offer.version).name


def from_other_makers(model: str, catalogue: Catalogue, environ: Mapping[str, str]) -> dict[str, list[str]]:
    """What `proposals` would give at each other maker whose key is in `environ`."""
    today = find(model, catalogue.provider)
    if today is None or (price := _price(today)) is None:
        return {}
    found = {}
    for maker in makers_with_keys(environ):
        if maker != (profile_of(model).maker or catalogue.provider):
            seller, family = _MAKERS[maker]
            offers = _offers(listings(seller), family, "", Catalogue(maker))
            found[maker] = _shortlist(offers, price, _line(model) if catalogue.is_ending(model) else None)
    return {maker: names for maker, names in found.items() if names}


def suited(model: str, demands: Demands, provider: str | None = None) -> str | Choice:
    """`model` as a candidate, with the settings that it needs to meet `demands`. `provider` is that of a `Choice`.

    Thinking counts against the output limit, so a model gets the highest effort, up to the one that it would use
    anyway, for which there is room. One that cannot stop thinking gets a higher limit.
    """
    choice, profile = Choice(model, provider=provider), profile_of(model)
    asked = demands.effort if demands.effort in EFFORTS else None
    usual = profile.nearest(asked) if asked else _usual_effort(model, profile)
    if profile.known and profile.efforts and usual != "none":
        if not asked and demands.chat_tools and not profile.chat_tools_when_thinking and "none" in profile.efforts:
            choice = replace(choice, effort="none")  # or else the call would have to move to the Responses API
        elif demands.room is not None and asked in (None, "none", "minimal"):
            # An agent that asks for more thinking than that has chosen its limit to allow for it.
            efforts = sorted(profile.efforts, key=EFFORTS.index)
            fitting = [effort for effort in efforts if BUDGETS[effort] <= min(demands.room, BUDGETS[usual])]
            if not fitting:
                raised = demands.limit + BUDGETS[efforts[0]] if demands.limit else None
                choice = replace(choice, effort=efforts[0], max_tokens=raised)
            elif fitting[-1] != usual:
                choice = replace(choice, effort=fitting[-1])
    return model if choice == Choice(model) else choice


def _usual_effort(model: str, profile: Profile) -> str:
    """How much the model thinks if no effort is asked for. Gemini's decide for themselves, except the Lite ones."""
    decides = profile.maker == "gemini" and "-lite" not in model
    return profile.default_effort or ("medium" if decides else "none")


def _kin(model: str, catalogue: Catalogue) -> tuple[float, list[_Offer]]:
    """The model's price, and the other models of its family that its seller offers."""
    today = None if catalogue.provider in _NOT_BY_NAME else find(model, catalogue.provider)
    if today is None or (price := _price(today)) is None:
        return 0.0, []
    prefix = "" if "/" in today.entry.id else model[: model.rfind("/") + 1]  # a gateway's, as in openai/gpt-5.4
    others = (replace(today, entry=entry) for entry in today.seller.models if entry is not today.entry)
    return price, _offers(others, _family(today.entry.id), prefix, catalogue)


def _offers(listed: Iterable[Listing], family: str, prefix: str, catalogue: Catalogue) -> list[_Offer]:
    kin = [each for each in listed if _family(each.entry.id) == family and not each.entry.deprecated]
    # The list keeps retired models and seldom says so. It gives batch prices only to those still on sale.
    on_sale = [each for each in kin if any("processing" in v.when for v in each.entry.price_variants or ())] or kin
    return [
        _Offer(price, prefix + name, _version(name), _line(name))
        for each in on_sale
        if each.entry.is_match(name := each.entry.id) and not _SPECIAL.search(name) and profile_of(name).chat
        if catalogue.offers(prefix + name) and (price := _price(each))
    ]


def _shortlist(offers: list[_Offer], todays_price: float, ending_line: tuple[str, ...] | None) -> list[str]:
    """`ending_line` is given if today's model is ending. Dearer offers are added unless its successor is cheaper."""
    cheaper = _latest([offer for offer in offers if offer.price <= _WORTH_TRYING * todays_price])
    lines, nearest = {offer.line for offer in cheaper}, []
    if ending_line is not None and ending_line not in lines:
        dearer = _latest([offer for offer in _recent(offers) if offer.line not in lines])
        nearest = dearer[-1 if len(cheaper) > 1 else -2 :]
    if len(cheaper) > (most := _MOST - len(nearest)):
        cheaper = [cheaper[round(i * (len(cheaper) - 1) / (most - 1))] for i in range(most)]
    return [offer.name for offer in (*nearest, *cheaper)]


def _latest(offers: list[_Offer]) -> list[_Offer]:
    """The newest version in each line, dearest first."""
    by_line = {offer.line: offer for offer in sorted(_recent(offers), key=lambda offer: offer.version)}
    return sorted(by_line.values(), reverse=True)


def _recent(offers: list[_Offer]) -> list[_Offer]:
    """Those of the last two generations."""
    generation = max((offer.version[0] for offer in offers), default=0)
    return [offer for offer in offers if offer.version[0] >= generation - 1]


def _price(listing: Listing) -> float | None:
    prices = listing.prices()
    if "input_mtok" not in prices or "output_mtok" not in prices or _NOT_TEXT.search(listing.entry.id):
        return None
    return _READ_PER_WRITTEN * prices["input_mtok"] + prices["output_mtok"]


def _family(name: str) -> str:
    family: str = _FAMILY.findall(name.lower())[0]
    return re.sub(r"\b(o|chatgpt)$", "gpt", family)  # OpenAI's o-series is of GPT's family


def _line(name: str) -> tuple[str, ...]:
    return tuple(re.findall(r"\d+b\b|[a-z]{2,}", name.lower().rpartition("/")[2]))


def _version(name: str) -> tuple[int, int]:
    found = _VERSION.search(name)
    return (int(found[1]), int(found[2] or 0)) if found else (0, 0)
