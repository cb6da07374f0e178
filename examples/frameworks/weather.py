"""The task that these examples share: a tool, questions that need it, and the search. Only this file uses rolecast."""

import asyncio

import rolecast

INSTRUCTIONS = "Look the temperature up with your tool, and answer with the number of degrees."
DEGREES = {"Paris": 14, "Oslo": 3, "Cairo": 29, "Lima": 21}
DATASET = [(f"How warm is it in {city}?", str(degrees)) for city, degrees in DEGREES.items()]
OPENAI_MODELS = ["gpt-5.4-mini", "gpt-5.4-nano"]
CITY_SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
MOST_TURNS = 5


def temperature(city: str) -> str:
    """The temperature in a city now."""
    return f"{DEGREES[city]} degrees" if city in DEGREES else "unknown"


def grade(expected, actual):
    return expected in actual


def search(agent, models):
    async def run():
        problem = rolecast.Problem(agent, models, DATASET, grade)
        async with rolecast.Engine() as engine, engine.search(problem, method="brute_force", budget_usd=0.5) as search:
            return await search.results()

    asyncio.run(run()).print_summary()
