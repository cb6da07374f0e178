"""The price list changes with its package, so these hold what any list must give."""

import pytest

from rolecast.core.choice import Choice
from rolecast.providers.catalogue import Catalogue
from rolecast.providers.pricing import Prices
from rolecast.providers.suggest import Demands, from_other_makers, peer, proposals, suited


def cheaper(model, provider=None):
    return proposals(model, Catalogue(provider))


def price(model, provider):
    read, written = Prices().rates(model, provider)
    return 3 * read + written


@pytest.mark.parametrize(
    ("model", "provider", "family"),
    [
        ("gpt-4o", None, "gpt-"),
        ("gpt-4o-2024-08-06", "openai", "gpt-"),
        ("o3", "openai", "gpt-"),
        ("openai/gpt-4o", "gateway.example", "openai/gpt-"),
        ("claude-opus-4-5", "anthropic", "claude-"),
        ("gemini-3.1-pro-preview", "gemini", "gemini-"),
        ("anthropic/claude-opus-4.5", "openrouter", "anthropic/claude-"),
        ("llama-3.3-70b-versatile", "api.groq.com", "llama"),
    ],
)
def test_suggestions_are_few_general_of_the_same_family_and_priced_lower(model, provider, family):
    found = cheaper(model, provider)
    prices = [price(name, provider) for name in found]
    assert 2 <= len(set(found)) == len(found) <= 3
    assert prices == sorted(prices, reverse=True) and prices[0] <= 0.8 * price(model, provider)
    assert all(name.startswith(family) for name in found)
    unfit = ("audio", "image", "tts", "ft:", "embed", "gpt-3.5", "claude-3", "gemini-1")
    assert not [name for name in found for word in unfit if word in name]


@pytest.mark.parametrize(
    ("model", "provider"),
    [
        ("my-model", None),
        ("", None),
        ("claude-opus-4-5-mine", "anthropic"),
        ("text-embedding-3-large", "openai"),
        ("gpt-4o-audio-preview", "openai"),
        ("gpt-4o", "azure"),
        ("gpt-oss-120b", "ollama"),
    ],
)
def test_nothing_is_suggested_where_nothing_is_known_to_stand_in(model, provider):
    assert cheaper(model, provider) == []
