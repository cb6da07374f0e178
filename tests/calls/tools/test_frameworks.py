"""With its tool held, no framework example enters the tool's function."""

import functools
import json

import pytest

import rolecast
from tests.examples.test_frameworks import AGENTS, editable, load, server, shared_server  # noqa: F401
from tests.wire_server import answer

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # the packages' own, by the dozen


def careless_about_lima(path, body, deployments):
    """Every model asks for the weather in Paris, but one that is `nano` or `micro` asks for Oslo on Lima's row."""
    kind, (reply,) = answer(path, body)
    asked = json.dumps([path, body])
    wrong = "Lima" in asked and ("nano" in asked or "micro" in asked)
    return kind, [reply.replace(b"Paris", b"Oslo") if wrong else reply]


@pytest.mark.parametrize(("name", "kind"), AGENTS)
async def test_a_held_tool_is_never_entered_and_a_wrong_argument_loses_its_row(editable, name, kind, monkeypatch):  # noqa: F811
    monkeypatch.setattr("tests.wire_server.answer", careless_about_lima)
    example, entered = load(name), []

    @functools.wraps(example.weather.temperature)
    def temperature(city):
        entered.append(city)
        return "14 degrees"

    monkeypatch.setattr(example.weather, "temperature", temperature)
    agent, questions, tools = getattr(example, kind), ["How warm is Paris?", "And Lima?"], {"temperature": "hold"}
    careless = "us.amazon.nova-micro-v1:0" if name == "boto3" else "gpt-5.4-nano"
    async with rolecast.Engine() as engine:
        roles = await engine.discover(agent, questions, tools=tools)
        models = {role: [careless] for role in roles}
        problem = rolecast.Problem(
            agent, models, inputs=questions, eval_fn=rolecast.scorers.exact, roles=roles, tools=tools
        )
        async with engine.search(problem, "brute_force") as search:
            results = await search.results()
    assert (entered, results.errors) == ([], ())
    assert {combo.models[next(iter(roles))] == careless: combo.observed for combo in results.combos} == {
        False: 1,
        True: 0.5,
    }
