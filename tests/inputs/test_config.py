import pytest

from rolecast.core.choice import Choice
from rolecast.core.errors import ConfigError
from rolecast.inputs.config import load_config

MODELS = {"planner": "gpt-4o", "solver": "1.10"}
PLAIN = "# A comment\nplanner: gpt-4o\nsolver: 1.10\n"
LITELLM = """\
model_list:
- model_name: planner
  litellm_params: {model: gpt-4o, api_key: os.environ/KEY}
- model_name: solver
  litellm_params:
    model: "1.10"
router_settings: {num_retries: 2}
"""


@pytest.fixture
def load(tmp_path):
    def load(content, encoding="utf-8"):
        (tmp_path / "models.yaml").write_bytes(content.encode(encoding))
        return load_config(tmp_path / "models.yaml")

    return load


@pytest.mark.parametrize(
    "content", [PLAIN, PLAIN.replace(": ", ":\xa0"), LITELLM, LITELLM.replace("model_", "Model_").replace("\n", "\r\n")]
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_both_exports_give_each_roles_model_as_written(load, content, encoding):
    assert load(content, encoding) == MODELS


def test_a_role_may_be_named_model_list(load):
    assert load("model_list: no") == {"model_list": "no"}


def test_a_second_deployment_of_the_same_model_is_no_conflict(load):
    second = "- {model_name: planner, litellm_params: {model: gpt-4o}}\nrouter"
    assert load(LITELLM.replace("router", second)) == MODELS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PLAIN + "planner: o3\n", "line 4: The role 'planner' has two models"),
        (PLAIN + "critic:\n", "line 4: The role 'critic' needs the name of one model"),
        (PLAIN + "critic: [a, b]\n", "line 4: The role 'critic' needs"),
        (PLAIN + "critic: !!python/object/apply:len [[]]\n", "line 4: The role 'critic' needs"),
        (PLAIN + "\tcritic: a\n", "line 4: this is not valid YAML"),
        (PLAIN + "critic: \0", "a character that YAML does not allow"),
        (LITELLM.replace("model_list", "models_list"), "Did you mean 'model_list'"),
        (LITELLM.replace('model: "1.10"', "rpm: 1"), "line 4: Each entry of model_list needs"),
        ("model_list: []", "model_list is empty"),
        ("# only a comment", "one line for each role"),
        ("- a\n- b", "one line for each role"),
        ("a: " + "[" * 5_000, "nested deeper"),
        ("- " * 5_000, "nested deeper"),
        ("a: {model: m, efort: low}\nrolecast: {kinds: {a: choice}}", "line 1: In the role 'a': .*mean 'effort'"),
        ("a: m\nrolecast:\n  roles:\n    a: {promt: x}", "line 4: Unknown key 'promt'. Did you mean 'prompt'"),
        ("a: m\nrolecast:\n  roles:\n    a:\n      prompt:", "line 5: A rule's prompt must be text"),
        ("a: {x: &x [1], y: &y [*x, *x], z: [*y, *y]}", "line 1: .* through an alias"),
    ],
    ids=range(17),
)
def test_a_bad_export_gets_its_cause_and_line(load, content, message):
    with pytest.raises(ConfigError, match=message):
        load(content)


def test_a_kind_of_candidate_is_read_in_any_case_and_never_ignored(tmp_path):
    path = tmp_path / "best.yaml"
    path.write_text("write:\n  model: a\nrolecast:\n  kinds:\n    write: Choice\n")
    assert load_config(path) == {"write": Choice("a")}
    path.write_text(path.read_text().replace("Choice", "choise"))
    with pytest.raises(ConfigError, match=r"line 5: .*Did you mean 'choice'"):
        load_config(path)
