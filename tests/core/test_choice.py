import dataclasses
import json
import pickle

import pytest

from rolecast.core.choice import Choice
from rolecast.core.errors import ConfigError

FULL = Choice(
    "qwen3",
    effort="low",
    temperature=0,
    max_tokens=300,
    system="Be brief. {system}",
    params={"top_p": 0.9, "chat_template_kwargs": {"enable_thinking": False}},
    provider="openai",
    base_url="http://127.0.0.1:8080/v1",
    api_key_env="LOCAL_KEY",
    name="local",
)


def test_a_choice_survives_pickling_and_plain_data():
    copies = [pickle.loads(pickle.dumps(FULL)), Choice.from_dict(json.loads(json.dumps(FULL.to_dict())))]
    assert {FULL, *copies} == {FULL}
    assert {copy.key for copy in copies} == {FULL.key}


def test_a_choice_does_not_change():
    params = {"stop": ["a"]}
    choice = Choice("m", params=params)
    params["stop"].append("b")
    choice.to_dict()["params"]["stop"].append("c")
    assert choice.params == {"stop": ["a"]}
    with pytest.raises(dataclasses.FrozenInstanceError):
        choice.model = "other"


@pytest.mark.parametrize(
    ("choice", "label"),
    [
        (Choice("claude-haiku-4-5", provider="anthropic"), "claude-haiku-4-5"),
        (Choice("gpt-5-mini", effort="Low"), "gpt-5-mini (effort=low)"),
        (Choice("m", temperature=0, max_tokens=9, params={"top_p": 0.5}), "m (temperature=0, max_tokens=9, top_p=0.5)"),
        (FULL, "local"),
    ],
)
def test_the_label_shows_the_settings(choice, label):
    assert choice.label == str(choice) == label


def test_labels_tell_long_settings_apart_without_quoting_them():
    labels = {Choice("m", system="x" * 500 + end).label for end in "ab"}
    assert len(labels) == 2
    assert max(map(len, labels)) < 30


def test_the_key_follows_what_can_change_a_reply_and_nothing_else():
    changes = {"model": "x", "effort": "high", "temperature": 1, "max_tokens": 1, "system": "", "params": {"top_p": 1}}
    changes |= {"provider": "gemini", "base_url": "http://127.0.0.1:1"}
    keys = {dataclasses.replace(FULL, **{setting: value}).key for setting, value in changes.items()}
    assert len(keys | {FULL.key}) == len(changes) + 1
    assert dataclasses.replace(FULL, name="other", api_key_env="OTHER", temperature=0.0).key == FULL.key
    assert Choice("m", params={"a": 1, "b": 2}).key == Choice("m", params={"b": 2, "a": 1}).key


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": " "}, "model of a Choice"),
        ({"effort": "hihg"}, "Did you mean 'high'"),
        ({"temperature": 3}, "at most 2"),
        ({"temperature": True}, "finite number"),
        ({"max_tokens": 0}, "whole number"),
        ({"system": ["a"]}, "system must be text"),
        ({"provider": "google"}, "openai, anthropic, gemini"),
        ({"base_url": "localhost:8080"}, "http://"),
        ({"params": [1]}, "must map names"),
        ({"params": {"x": object()}}, "JSON values"),
        ({"params": {"stream": True}}, "cannot set 'stream'"),
        ({"temprature": 1}, "Did you mean 'temperature'"),
    ],
)
def test_a_wrong_setting_is_named(settings, message):
    with pytest.raises(ConfigError, match=message):
        Choice.from_dict({"model": "m"} | settings)


@pytest.mark.parametrize(
    "settings",
    [
        {"api_key_env": "sk-hunter2"},
        {"api_key_env": "AIzahunter2"},
        {"base_url": "https://me:hunter2@example.com/v1"},
        {"base_url": "https://example.com/v1?key=hunter2"},
        {"params": {"api_key": "hunter2"}},
        {"params": {"extra_headers": {"Authorization": "hunter2"}}},
    ],
)
def test_a_key_is_refused_and_not_quoted(settings):
    with pytest.raises(ConfigError, match="api_key_env") as caught:
        Choice("m", **settings)
    assert "hunter2" not in str(caught.value)
