"""A function that is written only to hand a service to the search is never part of a rule."""

import asyncio

import openai
import pytest

import rolecast
from rolecast.calls.roles.deployed import Deployment
from rolecast.live.apply import Applied
from tests.loopback import PRICES

QUESTIONS = ["Where is my parcel?", "Can I pay by card?", "Do you ship to Peru?"]


class Service:
    """Its functions have names that say nothing of a role."""

    def __init__(self, chat, template):
        self._chat, self._template = chat, template

    def run(self, question):
        return self._chat.ask("a", self._template.format(question))


async def discovered(agent):
    async with rolecast.Engine(model_prices=PRICES) as engine:
        return await engine.discover(agent, QUESTIONS)


@pytest.mark.parametrize("template", ["Answer the customer briefly: {}", "{}"])
@pytest.mark.parametrize("wrapper", ["plain", "nested", "class"])
async def test_production_meets_the_rule(chat, template, wrapper):
    service = Service(chat, template)

    def solve(question):
        return service.run(question)

    def solve_later(question):
        async def attend():
            return service.run(question)

        return asyncio.run(attend())

    class Solver:
        def run(self, question):
            return service.run(question)

    roles = await discovered({"plain": solve, "nested": solve_later, "class": Solver}[wrapper])
    with Applied(Deployment(roles, dict.fromkeys(roles, "b"))):
        assert service.run("Hello").startswith("b:")


async def test_a_function_that_calls_the_sdk_itself_is_no_wrapper(chat):
    client = openai.OpenAI(base_url=f"{chat.url}/v1", api_key="none")

    def triage(question):
        return client.chat.completions.create(model="a", messages=[{"role": "user", "content": question}]).model

    assert await discovered(triage) == {"triage": rolecast.Role("a", "triage")}
