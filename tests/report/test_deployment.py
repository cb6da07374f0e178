"""An export gives back the candidates that were searched, and not their labels."""

import enum
import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import rolecast
from rolecast.core.choice import Choice
from rolecast.core.errors import ConfigError
from rolecast.core.messages import Reward
from rolecast.engine.results import load_results
from rolecast.identity.candidates import name_candidates
from rolecast.identity.portable import labels_of, portable_candidates
from rolecast.inputs.config import load_config, read_export
from rolecast.report.deployment import write_yaml
from tests.loopback import PRICES
from tests.report.samples import Sample

LOCAL = Choice("qwen3", base_url="http://127.0.0.1:8080/v1", api_key_env="LOCAL_KEY", params={"top_p": 0.9}, name="own")


def export(path, picked, format="plain", rules=None):
    """Writes `picked` as a search would, through the JSON that the store keeps."""
    labels = {role: name_candidates(role, [candidate])[0] for role, candidate in picked.items()}
    candidates = json.loads(json.dumps(portable_candidates({r: [c] for r, c in picked.items()}, labels.values())))
    write_yaml(Sample(labels, [Reward(0, 0, 1.0, 0.01, 1.0)]).findings, path, format, candidates, rules)
    assert labels_of(load_config(path), candidates) == {role: label for role, [label] in labels.items()}
    return path


@pytest.mark.parametrize("format", ["plain", "litellm"])
@pytest.mark.parametrize(
    "candidate",
    [False, True, None, 0, -3, 0.5, 1e-7, 2.0, "False", "null", "0", "1.10", ["a", "b"], ("a", 1), LOCAL, {}],
    ids=repr,
)
def test_a_candidate_comes_back_as_it_was_searched(tmp_path, format, candidate):
    back = load_config(export(tmp_path / "m.yaml", {"solver": "gpt-4o", "other": candidate}, format))
    assert back == {"solver": "gpt-4o", "other": candidate}
    assert type(back["other"]) is type(candidate)


scalars = st.none() | st.booleans() | st.integers(-(10**9), 10**9) | st.floats(-1e20, 1e20) | st.text(max_size=8)
tables = st.dictionaries(st.sampled_from(["a", "no", "1", "b c"]), st.recursive(scalars, st.lists, max_leaves=4))


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(tables)
def test_any_table_of_settings_comes_back_and_is_ordinary_yaml(tmp_path_factory, table):
    picked = {"solver": {"model": "m", **table}}
    path = export(tmp_path_factory.getbasetemp() / "m.yaml", picked)
    assert repr(load_config(path)) == repr(yaml.safe_load(path.read_bytes())) == repr(picked)


def test_litellm_gets_models_and_settings_in_its_own_spelling(tmp_path):
    picked = {
        "triage": Choice("claude-haiku-4-5", provider="anthropic", effort="low", system="Be brief. {system}"),
        "local": LOCAL,
        "write": {"model": "gpt-4o", "temperature": 0},
        "critic": False,
    }
    text = export(tmp_path / "m.yaml", picked, "litellm").read_text()
    assert {route["model_name"]: route["litellm_params"] for route in yaml.safe_load(text)["model_list"]} == {
        "triage": {"model": "anthropic/claude-haiku-4-5", "reasoning_effort": "low"},
        "local": {"model": "openai/qwen3", "api_base": LOCAL.base_url, "api_key": "os.environ/LOCAL_KEY", "top_p": 0.9},
        "write": {"model": "gpt-4o", "temperature": 0},
    }
    assert "cannot set the system prompt of triage" in text and "candidate of critic is no model" in text
    assert load_config(tmp_path / "m.yaml") == picked
    (tmp_path / "m.yaml").write_text(text.replace("openai/qwen3", "openai/llama"))
    with pytest.raises(ConfigError, match="'local' has another model, 'qwen3'"):
        load_config(tmp_path / "m.yaml")


def test_credentials_and_live_objects_stay_out_and_the_file_says_so(tmp_path, monkeypatch):
    class Client:
        model = "gpt-4o"

    class Size(enum.StrEnum):
        SMALL = "small"

    monkeypatch.setenv("MY_API_KEY", "k3y-8f2a91c07be54d63")
    table = {"model": "m", "api_key": "hunter2", "auth": "k3y-8f2a91c07be54d63", "client": object(), "top_p": 1}
    path = export(tmp_path / "m.yaml", {"a": table, "b": Client(), "c": Size.SMALL})
    assert load_config(path) == {"a": {"model": "m", "top_p": 1}, "b": "gpt-4o", "c": "small"}
    assert "# Left out of a: api_key, auth, client.\n# Left out of b: the Client that this names.\n" in path.read_text()


@pytest.mark.parametrize("format", ["plain", "litellm"])
def test_the_rules_travel_with_the_pick(tmp_path, format):
    rules = {"triage": {"model": "gpt-4o", "prompt": "Sort: #1\n"}, "write": {"caller": "bot:write"}, "rest": {}}
    picked = {"triage": "gpt-4.1-nano", "write": Choice("gpt-5-mini", effort="low")}
    back = read_export(export(tmp_path / "m.yaml", picked, format, rules))
    assert back.models == picked
    assert {name: role.to_dict() for name, role in back.roles.items()} == rules


async def test_a_stored_search_exports_its_candidates(tmp_path):
    picked = {"solver": {"model": "m", "temperature": 0}, "critic": False}
    models = {"solver": ["a", picked["solver"]], "critic": [True, False]}
    problem = rolecast.Problem(lambda models, x: models == picked, models, [(1, True)], rolecast.scorers.exact)
    async with rolecast.Engine(tmp_path / "runs.db") as engine, engine.search(problem, "brute_force") as search:
        await search.results()
    load_results(tmp_path / "runs.db").to_yaml(tmp_path / "m.yaml")
    assert repr(load_config(tmp_path / "m.yaml")) == repr(picked)


async def test_the_export_of_an_agent_as_it_is_can_be_applied(tmp_path, chat):
    def triage(ticket):
        return chat.ask("a", ticket)

    roles = {"triage": rolecast.Role("a", triage), "rest": rolecast.Role(otherwise=True)}
    models = {"triage": [Choice("b", temperature=0)]}
    problem = rolecast.Problem(triage, models, [("x", "b:x")], rolecast.scorers.exact, roles=roles)
    async with rolecast.Engine(model_prices=PRICES) as engine, engine.search(problem, "brute_force") as search:
        (await search.results()).to_yaml(tmp_path / "m.yaml")
    assert read_export(tmp_path / "m.yaml").roles == roles
    with rolecast.apply(tmp_path / "m.yaml"):
        assert (triage("y"), chat.ask("a", "y")) == ("b:y", "a:y")
