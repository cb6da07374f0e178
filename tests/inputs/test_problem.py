import functools

import pytest

from rolecast import Choice, ConfigError, Datapoint, Problem, Role
from tests.searching import same

ROWS = [("a", "b")]
ROLES = {"triage": Role(model="big", prompt="Sort"), "write": Role(model="big", prompt="Write")}


def traced(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def with_models(function):
    @functools.wraps(function)
    def wrapper(models, given):
        return function(given)

    return wrapper


class Bot:
    def answer(self, ticket):
        return ticket


@pytest.mark.parametrize(
    ("agent", "takes_models"),
    [
        (lambda ticket: ticket, False),
        (lambda ticket, *, user=None: ticket, False),
        (Bot().answer, False),
        (traced(lambda ticket: ticket), False),
        (functools.partial(lambda client, ticket: ticket, None), False),
        (lambda models, ticket: ticket, True),
        (lambda ticket, history=None: ticket, True),
        (traced(lambda models, ticket: ticket), True),
        (with_models(lambda ticket: ticket), True),
    ],
)
def test_an_agent_is_handed_models_only_if_it_can_take_two_arguments(agent, takes_models):
    assert Problem(agent, {"solver": ["a"]}, ROWS, same).takes_models is takes_models


def test_with_roles_an_agent_gets_its_input_alone():
    assert not Problem(lambda ticket, history=None: ticket, {"write": ["a"]}, ROWS, same, roles=ROLES).takes_models
    with pytest.raises(ConfigError, match=r"must take \(input\), but it takes \(models, ticket\)"):
        Problem(lambda models, ticket: ticket, {"write": ["a"]}, ROWS, same, roles=ROLES)


def test_todays_model_is_a_candidate_once():
    models = {"triage": ["small"], "write": ["small", Choice("big")]}
    problem = Problem(str.upper, models, ROWS, same, roles=ROLES)
    assert problem.models == {"triage": ("big", "small"), "write": ("small", Choice("big"))}


def test_a_misspelt_role_is_named_and_one_marked_by_hand_is_not():
    with pytest.raises(ConfigError, match="Did you mean 'triage'"):
        Problem(str.upper, {"Triage": ["small"]}, ROWS, same, roles=ROLES)
    assert list(Problem(str.upper, {"critic": ["small"]}, ROWS, same, roles=ROLES).models) == ["critic"]


def test_inputs_keep_their_shape_and_tags():
    problem = Problem(str.upper, {"a": ["m"]}, inputs=[("x", "y"), Datapoint("z", tags={"lang": "de"})], eval_fn=same)
    assert [(row.input, row.expected, row.tags) for row in problem.dataset] == [
        (("x", "y"), None, {}),
        ("z", None, {"lang": "de"}),
    ]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({}, "either dataset="),
        ({"dataset": ROWS, "inputs": ["a"]}, "either dataset="),
        ({"inputs": []}, "inputs is empty"),
        ({"inputs": "tickets.jsonl"}, "load_inputs"),
        ({"dataset": ["a", "b"]}, "pass inputs="),
    ],
)
def test_wrong_data_is_refused_with_the_remedy(data, message):
    with pytest.raises(ConfigError, match=message):
        Problem(str.upper, {"a": ["m"]}, eval_fn=same, **data)
