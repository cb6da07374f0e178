"""Two agents of a framework that share one function, where each run meets only one of them."""

import pytest

import rolecast
from tests.loopback import PRICES

FRENCH = "You are a French speaking assistant. Answer in French."
REFUNDS = "You have the power to grant refunds. Be fair."
INPUTS = ["bonjour a tous", "I want a refund", "bonjour encore", "refund me please", "bonjour madame"]
AGENTS = {"french": FRENCH, "refunds": REFUNDS}


def by_openai_agents(url):
    agents = pytest.importorskip("agents")
    from openai import AsyncOpenAI

    model = agents.OpenAIChatCompletionsModel("a", AsyncOpenAI(base_url=url, api_key="none"))
    team = {name: agents.Agent(name, instructions=text, model=model) for name, text in AGENTS.items()}
    return lambda name, question: agents.Runner.run(team[name], question)


def by_pydantic_ai(url):
    pydantic_ai = pytest.importorskip("pydantic_ai")
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIChatModel("a", provider=OpenAIProvider(base_url=url, api_key="none"))
    team = {name: pydantic_ai.Agent(model, name=name, instructions=text) for name, text in AGENTS.items()}
    return lambda name, question: team[name].run(question)


def by_autogen(url):
    agents = pytest.importorskip("autogen_agentchat.agents")
    from autogen_ext.models.openai import OpenAIChatCompletionClient

    info = dict.fromkeys(["vision", "function_calling", "json_output", "structured_output"], False) | {"family": "a"}
    client = OpenAIChatCompletionClient(model="a", base_url=url, api_key="none", model_info=info)
    return lambda name, question: agents.AssistantAgent(name, client, system_message=AGENTS[name]).run(task=question)


@pytest.mark.parametrize("framework", [by_openai_agents, by_pydantic_ai, by_autogen])
async def test_they_are_two_roles_with_the_agents_names(chat, framework):
    run = framework(f"{chat.url}/v1")

    async def answer(question):
        return str(await run("french" if "bonjour" in question else "refunds", question))

    async with rolecast.Engine(model_prices=PRICES) as engine:
        roles = await engine.discover(answer, INPUTS)
    assert {name: len(calls) for name, calls in roles.calls.items()} == {"french": 3, "refunds": 2}
    assert all(rule.prompt in AGENTS[name] for name, rule in roles.items())
