import importlib.util
import tomllib
from datetime import date, datetime

import pytest

from rolecast import ConfigError
from rolecast.providers import end_dates
from rolecast.providers.end_dates import end_date
from scripts import end_dates as script

AT_OPENAI = date(2027, 1, 14)
needs_litellm = pytest.mark.skipif(not importlib.util.find_spec("litellm"), reason="litellm is not installed")


@pytest.mark.parametrize(
    "name",
    [
        "gpt-4o",
        "GPT-4o",
        "openai/gpt-4o",
        "openai:gpt-4o",
        "ft:gpt-4o-2024-08-06:acme::x1",
        "gpt-4o-2024-11-20",
        "openai/gpt-4o:nitro",
    ],
)
@pytest.mark.parametrize("provider", [None, "openai", "gateway.example"])
def test_a_model_is_known_however_it_is_named(name, provider):
    assert end_date(name, provider) == AT_OPENAI


def test_a_cloud_has_dates_of_its_own():
    assert end_date("azure/gpt-4o") == end_date("gpt-4o", "azure") > AT_OPENAI
    on_bedrock = end_date("us.anthropic.claude-opus-4-5-20251101-v1:0")
    assert on_bedrock > end_date("anthropic/claude-opus-4.5") == date(2027, 1, 22)


@pytest.mark.parametrize(
    ("name", "provider"), [("gpt-4o-mine", None), ("", None), ("gpt-4o", "ollama"), ("o3", "vertex")]
)
def test_no_date_is_guessed(name, provider):
    assert end_date(name, provider) is None


def test_the_date_is_the_real_one_unless_it_is_given(monkeypatch):
    monkeypatch.setenv("ROLECAST_TODAY", "soon")
    with pytest.raises(ConfigError, match="ROLECAST_TODAY"):
        end_dates.today()
    monkeypatch.delenv("ROLECAST_TODAY")
    assert abs((end_dates.today() - datetime.now().astimezone().date()).days) <= 1


@needs_litellm
def test_a_refresh_takes_the_earlier_date_keeps_what_is_no_longer_listed_and_drops_what_is_withdrawn():
    early, late = date(2030, 1, 1), date(2030, 6, 1)
    shipped = {"api.x.ai": [{"ends": early, "source": "litellm", "models": ["forgotten", "reprieved"]}]}
    sources = {
        "litellm": [("api.x.ai", "reprieved", None), ("openai", "m", late)],
        "openai": [("openai", "m", early)],
    }
    assert tomllib.loads(script.rendered(script.merged(shipped, sources))) == {
        "api.x.ai": [{"ends": early, "source": "litellm", "models": ["forgotten"]}],
        "openai": [{"ends": early, "source": "openai", "models": ["m"]}],
    }


@needs_litellm
def test_the_installed_sources_can_be_read():
    for rows in (script.from_litellm(), script.from_openai()):
        assert ("openai", "gpt-4o", AT_OPENAI) in rows
    assert all(name.startswith("claude") and isinstance(day, date) for _, name, day in script.from_anthropic())


def test_the_script_reports_a_model_that_ends_unless_it_is_an_example_of_that(tmp_path, monkeypatch):
    (tmp_path / "README.md").write_text('Try gpt-5.4.\n\ngpt-4o ends soon.\n\nOr\nmodels = ["openai/gpt-4o-mini"]\n')
    assert list(script.stale_lines(tmp_path)) == []
    monkeypatch.setenv("ROLECAST_TODAY", "2026-12-01")
    assert list(script.stale_lines(tmp_path)) == ["README.md:6: gpt-4o-mini is shut down on 2027-01-14"]
