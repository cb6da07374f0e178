import tomllib
from importlib import resources

import pytest

from rolecast import Choice, ConfigError, providers
from tests.providers.samples import sent


@pytest.mark.parametrize("deployment", ["gpt-41-mini", "gpt-4-1-mini", "gpt-4-prod", "support-bot"])
def test_a_deployments_name_is_not_taken_for_an_old_model(deployment):
    result = sent("azure", deployment, max_tokens=20_000)
    assert (result.body["max_tokens"], result.changes) == (20_000, "")


@pytest.mark.parametrize("model", ["gpt-4", "gpt-4-0613", "gpt-4-turbo", "gpt-35-turbo"])
def test_an_old_model_still_has_its_low_limit(model):
    assert sent("azure", model, max_tokens=20_000).body["max_tokens"] == 4096


def test_a_profile_can_name_the_real_model():
    body = sent("azure", Choice("support-bot", profile="gpt-5.5"), max_tokens=300, temperature=0).body
    assert (body["max_completion_tokens"], body.keys() & {"max_tokens", "temperature"}) == (300, set())


def test_a_profile_can_correct_single_facts():
    corrected = Choice("gpt-5.5", profile={"accepts": ["temperature"], "refuses": ["seed"], "most_output": 200})
    body = sent("chat", corrected, max_tokens=300, temperature=0, seed=1, top_p=1).body
    assert (body["max_completion_tokens"], body.keys() & {"temperature", "seed", "top_p"}) == (200, {"temperature"})
    assert "seed" not in sent("chat", Choice("llama-4", profile={"refuses": ["seed"]}), seed=1).body
    assert sent("chat", Choice("gpt-4", profile={"known": False}), max_tokens=9000).body["max_tokens"] == 9000


def test_a_profile_does_not_decide_where_a_request_or_a_key_goes():
    assert sent("chat", Choice("bot", profile="claude-haiku-4-5")).url.startswith("https://api.openai.com/")
    elsewhere = Choice("bot", provider="anthropic", base_url="http://127.0.0.1:1", profile="claude-haiku-4-5")
    assert "x-api-key" not in sent("chat", elsewhere).headers


@pytest.mark.parametrize(
    ("profile", "named"),
    [
        ("gtp-5", "knows nothing"),
        ({"like": 5}, "knows nothing"),
        ({"most_ouptut": 1}, "most_output"),
        ({"most_output": "many"}, "wrong most_output"),
        ({"most_output": -1}, "wrong most_output"),
        ({"refuses": "seed"}, "wrong refuses"),
        ({"refuses": ["temprature"]}, "temperature"),
        ({"efforts": ["hihg"]}, "high"),
        (5, "must be a model's name"),
    ],
)
def test_a_wrong_correction_is_named_before_anything_is_sent(profile, named):
    with pytest.raises(ConfigError, match=named):
        providers.check(Choice("m", profile=profile))


def test_a_profile_survives_an_export_and_changes_only_its_own_choices_key():
    choice = Choice("m", effort="low", profile={"like": "gpt-5.5", "accepts": ["stop"]})
    assert Choice.from_dict(choice.to_dict()) == choice
    assert choice.key != Choice("m", effort="low").key == "m@2c8574d95c81a47c9784de45"


def test_every_fact_has_a_source_and_names_settings_that_exist():
    families = tomllib.loads(resources.files(providers).joinpath("profiles.toml").read_text(encoding="utf-8"))
    conditions = {"source", "since", "before", "names", "except", "more_efforts"}
    for entry in (entry for family in families.values() for entry in family["facts"]):
        assert entry["source"]
        providers.check(Choice("m", profile={fact: entry[fact] for fact in entry.keys() - conditions}))
