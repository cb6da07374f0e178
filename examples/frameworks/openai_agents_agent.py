"""An agent on the OpenAI Agents SDK, which calls the Responses API.

pip install openai-agents, set OPENAI_API_KEY, and run this file.
"""

import weather
from agents import Agent, OpenAIResponsesModel, RunConfig, Runner, function_tool
from openai import AsyncOpenAI

UNTRACED = RunConfig(tracing_disabled=True)  # or else every evaluation uploads a trace


def build(models):
    # The SDK's shared client cannot serve several event loops, and `run_sync` has one per thread.
    model = OpenAIResponsesModel(models["assistant"], AsyncOpenAI())
    return Agent(
        "assistant", instructions=weather.INSTRUCTIONS, model=model, tools=[function_tool(weather.temperature)]
    )


def agent(models, question):
    return Runner.run_sync(build(models), question, run_config=UNTRACED).final_output


async def async_agent(models, question):
    return (await Runner.run(build(models), question, run_config=UNTRACED)).final_output


if __name__ == "__main__":
    weather.search(async_agent, {"assistant": weather.OPENAI_MODELS})
