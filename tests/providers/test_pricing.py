import pickle
import subprocess
import sys

import genai_prices
import pytest
from genai_prices.data import providers
from hypothesis import given, settings
from hypothesis import strategies as st

from rolecast.core.calls import Usage
from rolecast.core.errors import ConfigError
from rolecast.providers.pricing import Prices

MILLION_IN = Usage(input_tokens=1_000_000)
SHORT = Usage(1000, 100)


def own(input_price, output_price=0, **more):
    return {"input_price": input_price, "output_price": output_price, **more}


def listed(usage, model, provider_id):
    counts = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        cache_write_1h_tokens=usage.cache_write_1h_tokens,
    )
    return pytest.approx(float(genai_prices.calc_price(counts, model, provider_id=provider_id).total_price))


def test_the_users_price_beats_the_reported_cost_which_beats_the_list():
    reported = Usage(1_000_000, reported_usd=0.5)
    assert Prices({"gpt-4o": own(7)}).cost(reported, "gpt-4o") == 7
    assert Prices().cost(reported, "gpt-4o") == 0.5
    assert Prices().cost(MILLION_IN, "gpt-4o") == 2.5


def test_the_users_price_follows_a_dated_reply_an_alias_and_a_routing_prefix():
    prices = Prices({"gpt-4o": own(7), "openai/mine": own(3), "a/twin": own(1), "b/twin": own(2)})
    assert prices.cost(MILLION_IN, "gpt-4o", "openai", "gpt-4o-2024-08-06") == 7
    assert prices.cost(MILLION_IN, "prod", "azure", "gpt-4o-2024-08-06") == 7
    assert prices.cost(MILLION_IN, "mine") == 3
    assert prices.cost(MILLION_IN, "twin") is None
    assert prices.cost(MILLION_IN, "gpt-4o-mini") == 0.15


def test_an_azure_deployment_is_priced_by_the_model_behind_it():
    assert Prices().cost(MILLION_IN, "gpt-4o", "azure", "gpt-4o-mini-2024-07-18") == 0.15
    assert Prices().cost(MILLION_IN, "gpt-4o", "azure", "something-else") is None


def test_a_missing_cache_price_is_the_next_more_general_one():
    usage = Usage(4_000_000, 0, 1_000_000, 2_000_000, 1_000_000)
    assert Prices({"m": own(1)}).cost(usage, "m") == 4
    assert Prices({"m": own(1, cache_read_price=0, cache_write_price=10)}).cost(usage, "m") == 21
    assert Prices({"m": own(1, cache_write_price=10, cache_write_1h_price=100)}).cost(usage, "m") == 112


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.sampled_from(
        [
            ("claude-sonnet-4-5-20250929", "anthropic", "anthropic"),
            ("claude-sonnet-4-20250514", None, "anthropic"),
            ("claude-haiku-4-5@20251001", "vertex", "google"),
            ("gemini-2.5-pro", "gemini", "google"),
            ("gemini-2.0-flash-001", "openai", "google"),
            ("gpt-5.4", "openai", "openai"),
            ("ft:gpt-4o-mini-2024-07-18:acme::x1", "openai", "openai"),
            ("us.anthropic.claude-haiku-4-5-20251001-v1:0", "bedrock", "aws"),
            ("llama-3.3-70b-versatile", "api.groq.com", "groq"),
            ("openai/gpt-4o", "openrouter", "openrouter"),
            ("sonar", "api.perplexity.ai", "perplexity"),
        ]
    ),
    st.lists(st.integers(0, 120_000), min_size=5, max_size=5),
)
def test_listed_prices_equal_genai_prices_own_across_tiers_and_caching(case, counts):
    (model, provider, provider_id), (fresh, output, read, short, long) = case, counts
    usage = Usage(fresh + read + short + long, output, read, short + long, long)
    assert Prices().cost(usage, model, provider) == listed(usage, model, provider_id)


def test_a_tier_begins_after_its_threshold():
    for tokens in (272_000, 272_001):
        assert Prices().cost(Usage(tokens, 10), "gpt-5.4") == listed(Usage(tokens, 10), "gpt-5.4", "openai")


def test_each_listed_service_tier_has_its_own_price():
    cases = [
        (provider.id, model.id, variant.when)
        for provider in providers
        if provider.id in ("openai", "anthropic")
        for model in provider.models
        for variant in model.price_variants or ()
        if variant.when.keys() <= {"service_tier", "speed"} and model.is_match(model.id)
    ]
    differ = 0
    for provider, model, when in cases:
        counts = genai_prices.Usage(input_tokens=1000, output_tokens=100)
        expected = genai_prices.calc_price(counts, model, provider_id=provider, price_context=when).total_price
        cost = Prices().cost(Usage(1000, 100, service_tier=next(iter(when.values()))), model, provider)
        assert cost == pytest.approx(float(expected)), (model, when)
        differ += cost != Prices().cost(SHORT, model, provider)
    assert differ > 10


def test_a_web_search_adds_its_fee():
    assert Prices().cost(Usage(1000, web_searches=2), "claude-haiku-4-5") == pytest.approx(0.001 + 0.02)


def test_bedrock_is_priced_by_the_region_in_the_id():
    model = "us.anthropic.claude-haiku-4-5-20251001-v1:0"
    arn = f"arn:aws:bedrock:us-east-1:1:inference-profile/{model.replace('us.', 'global.')}"
    assert Prices().cost(SHORT, arn, "bedrock", "claude-haiku-4-5-20251001") == listed(SHORT, arn, "aws")
    assert Prices().cost(SHORT, arn, "bedrock") < Prices().cost(SHORT, model, "bedrock")


@pytest.mark.parametrize(
    "model", ["claude-haiku-4-5-mine", "claude-haiku-4-55", "gemini-2.5-pro-ultra", "my-claude-sonnet-4-5", "a", ""]
)
@pytest.mark.parametrize("provider", [None, "anthropic", "vertex"])
def test_an_invented_name_has_no_price(model, provider):
    assert Prices().cost(SHORT, model, provider, model) is None
    assert Prices().rates(model, provider) is None


def test_an_entry_with_no_rates_is_unknown_rather_than_free():
    (openrouter,) = (provider for provider in providers if provider.id == "openrouter")
    bare = [m.id for m in openrouter.models if not isinstance(m.prices, list) and not any(vars(m.prices).values())]
    bare = [name for name in bare if listed(SHORT, name, "openrouter") == 0]
    assert bare
    assert {Prices().cost(SHORT, name, "openrouter") for name in bare} == {None}


def test_missing_usage_and_local_models_are_unknown_unless_priced_by_the_user():
    assert Prices({"m": own(1)}).cost(None, "m") is None
    assert Prices({"m": own(0)}).cost(None, "m") == 0
    assert Prices().cost(SHORT, "deepseek-chat", "ollama") is None
    assert Prices({"m": own(0)}).cost(SHORT, "m", "ollama") == 0


def test_rates_are_per_million_tokens_and_survive_pickling():
    prices = Prices({"m": own(1, 2)})
    assert prices.rates("gpt-4o") == (2.5, 10)
    assert prices.rates("text-embedding-3-small") == (0.02, 0)
    assert pickle.loads(pickle.dumps(prices)).rates("m") == (1, 2)


@pytest.mark.parametrize(
    ("model_prices", "message"),
    [
        ([1, 2], "must be a mapping"),
        ({"m": (1, 2)}, "must be a mapping"),
        ({3: own(1)}, "model names"),
        ({"m": {"input_price": 1}}, "has no output_price"),
        ({"m": {"input": 1, "output": 2}}, "Did you mean 'input_price'"),
        ({"m": own(-1)}, "at least 0"),
        ({"m": own("1")}, "finite number"),
        ({"m": own(float("nan"))}, "finite number"),
    ],
)
def test_bad_prices_are_refused(model_prices, message):
    with pytest.raises(ConfigError, match=message):
        Prices(model_prices)


def test_the_list_is_imported_only_when_needed():
    code = """if True:
        import sys
        from rolecast.providers.pricing import Prices
        prices = Prices({"m": {"input_price": 1, "output_price": 2}})
        assert prices.rates("m") and "genai_prices" not in sys.modules
        prices.rates("gpt-4o")
        assert "genai_prices.data" in sys.modules
    """
    subprocess.run([sys.executable, "-c", code], check=True)
