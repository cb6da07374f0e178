"""The task that these examples share: a tool, questions that need it, and the search. Only this file uses rolecast."""

import asyncio

import rolecast

INSTRUCTIONS = "Look the temperature up with your tool, and answer with the number of degrees."
WORDING = "Tell the user the temperature that was found, in one friendly sentence."
DEGREES = {"Paris": 14, "Oslo": 3, "Cairo": 29, "Lima": 21}
DATASET = [(f"How warm is it in {city}?", str(degrees)) for city, degrees in DEGREES.items()]
CHEAPER = ["gpt-5.4-mini", "gpt-6-luna"]
CITY_SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
MOST_TURNS = 5
TOOLS = {"temperature": "read"}  # it only looks things up. A tool that changes something would be "hold".


def temperature(city: str) -> str:
    """The temperature in a city now."""
    return f"{DEGREES[city]} degrees" if city in DEGREES else "unknown"


def grade(expected, actual):
    return expected in actual


async def find_best(agent, candidates):
    """Find the agent's roles, and try the candidates in each beside the model that it uses today."""
    async with rolecast.Engine() as engine:
        roles = await engine.discover(agent, [question for question, _ in DATASET], budget_usd=0.5, tools=TOOLS)
        problem = rolecast.Problem(agent, dict.fromkeys(roles, candidates), DATASET, grade, roles=roles, tools=TOOLS)
        async with engine.search(problem, method="brute_force", budget_usd=0.5) as search:
            return roles, await search.results()


def search(agent, candidates):
    roles, results = asyncio.run(find_best(agent, candidates))
    for name, rule in roles.items():
        print(name, rule, rule.site)
    results.print_summary()
