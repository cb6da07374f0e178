"""The price list changes with its package, so these hold what any list must give."""

from datetime import date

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


@pytest.mark.parametrize("today", ["2026-09-01", "2027-01-02", "2027-03-01"])
@pytest.mark.parametrize(
    ("model", "provider"),
    [("gpt-5.4-mini", None), ("gpt-4o", "openai"), ("claude-opus-4-7", "anthropic"), ("gemini-2.5-pro", "vertex")],
)
def test_nothing_that_ends_within_90_days_is_proposed(monkeypatch, today, model, provider):
    monkeypatch.setenv("ROLECAST_TODAY", today)
    catalogue = Catalogue(provider)
    found = [*proposals(model, catalogue), peer(model, catalogue)]
    assert len(found) > 1 and None not in found
    assert all(((catalogue.end_date(name) or date.max) - date.fromisoformat(today)).days > 90 for name in found)


@pytest.mark.parametrize("model", ["gpt-4o", "gpt-4o-mini", "gpt-4.1-nano", "gemini-2.5-flash"])
def test_a_model_that_ends_gets_a_replacement_that_is_no_cheaper_too(monkeypatch, model):
    monkeypatch.setenv("ROLECAST_TODAY", "2027-01-02")
    found = proposals(model, Catalogue())
    assert 2 <= len(found) <= 3 and price(found[0], None) > 0.8 * price(model, None)
    assert peer(model, Catalogue(), found) not in (*found, model, None)


def test_only_what_the_key_can_use_and_the_provider_keeps_is_proposed():
    first, second, *_ = cheaper("gpt-5.4")
    assert proposals("gpt-5.4", Catalogue("openai", frozenset({first, second}), {first: date(2026, 2, 1)})) == [second]


def test_other_makers_are_those_whose_keys_are_set():
    keys = {"OPENAI_API_KEY": "k", "ANTHROPIC_API_KEY": "k", "GEMINI_API_KEY": " "}
    [(maker, names)] = from_other_makers("gpt-5.4", Catalogue("openai"), keys).items()
    assert maker == "anthropic" and all(price(name, maker) <= 0.8 * price("gpt-5.4", None) for name in names)


@pytest.mark.parametrize(
    ("model", "demands", "settings"),
    [
        ("gpt-6-luna", Demands(300, 250), {"effort": "none"}),
        ("gpt-6-luna", Demands(4000, 3500), {"effort": "low"}),
        ("gpt-6-luna", Demands(16000, 15000), {}),
        ("gpt-6-luna", Demands(), {}),
        ("gpt-6-luna", Demands(chat_tools=True), {"effort": "none"}),
        ("gpt-6-luna", Demands(4000, 3500, effort="high"), {}),
        ("gpt-5.4-mini", Demands(300, 250), {}),
        ("gpt-6.2-sol", Demands(300, 250), {"effort": "low", "max_tokens": 2348}),
        ("gpt-6.2-sol", Demands(300, 250, effort="none"), {"effort": "low", "max_tokens": 2348}),
        ("gpt-6.2-sol", Demands(None, 250), {"effort": "low"}),
        ("claude-haiku-5-5", Demands(1024, 900), {"effort": "none"}),
        ("gemini-3.8-flash", Demands(4000, 3000), {"effort": "low"}),
        ("our-own-model", Demands(300, 250), {}),
    ],
)
def test_a_proposal_thinks_only_as_much_as_the_output_limit_has_room_for(model, demands, settings):
    assert suited(model, demands) == (Choice(model, **settings) if settings else model)
