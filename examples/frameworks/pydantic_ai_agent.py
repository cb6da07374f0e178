"""A Pydantic AI agent with a tool.

pip install "pydantic-ai-slim[openai]", set OPENAI_API_KEY, and run this file.
"""

import weather
from pydantic_ai import Agent


def build(models):
    return Agent(f"openai:{models['assistant']}", instructions=weather.INSTRUCTIONS, tools=[weather.temperature])


def agent(models, question):
    return build(models).run_sync(question).output


async def async_agent(models, question):
    return (await build(models).run(question)).output


if __name__ == "__main__":
    weather.search(async_agent, {"assistant": weather.OPENAI_MODELS})
