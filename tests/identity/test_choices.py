"""A `Choice` in the store and in results."""

import pytest

import rolecast
from rolecast import Choice, ConfigError
from rolecast.identity.candidates import name_candidates

KEY = "sk-live0123456789abcdefghij"


def key_of(choice, *others):
    return name_candidates("solver", [choice, *others])[1][0]


def test_the_key_is_the_same_whatever_the_choice_is_called_or_listed_with():
    """Stores hold this name, so a change here drops users' scores."""
    keys = {
        key_of(Choice("m", effort="low")),
        key_of(Choice("m", effort="LOW", name="quick", api_key_env="OTHER_KEY")),
        key_of(Choice("m", effort="low"), Choice("m", effort="low", provider="openai"), "m"),
    }
    assert keys == {"m@2c8574d95c81a47c9784de45"}


def test_each_setting_that_can_change_a_reply_changes_the_key():
    settings = {"effort": "low", "temperature": 0, "max_tokens": 9, "system": "Be brief.", "params": {"top_p": 0.5}}
    settings |= {"provider": "gemini", "base_url": "http://127.0.0.1:9/v1"}
    choices = [Choice("m"), Choice("n"), *(Choice("m", **{name: value}) for name, value in settings.items())]
    assert len({key_of(choice) for choice in choices}) == len(choices)


def test_labels_show_the_settings_and_where_need_be_the_route():
    choices = ["m", Choice("m", provider="openai"), Choice("m", base_url="http://127.0.0.1:9/private/v1")]
    choices += [Choice("m", effort="low"), Choice("m", effort="high", name="deep")]
    labels = ["m", "m (provider=openai)", "m (host=127.0.0.1:9)", "m (effort=low)", "deep"]
    assert name_candidates("solver", choices)[0] == labels


@pytest.mark.parametrize(
    "twins",
    [
        ["m", Choice("m")],
        [Choice("m", name="other"), "m"],
        [Choice("m", effort="low", name="a"), Choice("m", effort="low", name="b")],
    ],
)
def test_two_choices_that_send_the_same_requests_are_refused(twins):
    with pytest.raises(ConfigError, match="duplicate candidate"):
        name_candidates("solver", twins)


async def test_no_secret_in_a_choice_reaches_its_names_or_the_store(tmp_path, monkeypatch):
    monkeypatch.setenv("GATEWAY_API_KEY", "hunter2-prod")
    choices = [
        Choice("m", params={"user": "hunter2-prod"}),
        Choice("m", system=f"Use {KEY}."),
        Choice("m", base_url=f"http://127.0.0.1:9/{KEY}/v1"),
        Choice("m", base_url="http://127.0.0.1:9/hunter2-prod/v1"),
        Choice("hunter2-prod/m"),
    ]
    problem = rolecast.Problem(lambda models, given: "a", {"solver": choices}, [("q", "a")], lambda want, got: 1)
    async with rolecast.Engine(tmp_path / "runs.db") as engine, engine.search(problem, "brute_force") as search:
        results = await search.results()
    assert len({combo.models["solver"] for combo in results.combos}) == 5
    seen = repr(results.combos).encode() + b"".join(path.read_bytes() for path in tmp_path.glob("runs.db*"))
    assert KEY.encode() not in seen and b"hunter2-prod" not in seen
