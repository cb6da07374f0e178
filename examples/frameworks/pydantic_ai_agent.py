"""A Pydantic AI agent with a tool.

pip install "pydantic-ai-slim[openai]", set OPENAI_API_KEY, and run this file.
"""

import weather
from pydantic_ai import Agent

MODEL = "openai:gpt-5.4"


def build():
    return Agent(MODEL, instructions=weather.INSTRUCTIONS, tools=[weather.temperature])


def agent(question):
    return build().run_sync(question).output


async def async_agent(question):
    return (await build().run(question)).output


if __name__ == "__main__":
    weather.search(async_agent, weather.CHEAPER)
