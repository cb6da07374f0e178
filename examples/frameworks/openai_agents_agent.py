"""Two agents on the OpenAI Agents SDK, which calls the Responses API: one looks the answer up, and one words it.

pip install openai-agents, set OPENAI_API_KEY, and run this file.
"""

import weather
from agents import Agent, OpenAIResponsesModel, RunConfig, Runner, function_tool
from openai import AsyncOpenAI

MODEL = "gpt-5.4"
UNTRACED = RunConfig(tracing_disabled=True)  # or else every evaluation uploads a trace


def build():
    # The SDK's shared client cannot serve several event loops, and `run_sync` has one per thread.
    model = OpenAIResponsesModel(MODEL, AsyncOpenAI())
    tools = [function_tool(weather.temperature)]
    researcher = Agent("researcher", instructions=weather.INSTRUCTIONS, model=model, tools=tools)
    return researcher, Agent("writer", instructions=weather.WORDING, model=model)


def agent(question):
    researcher, writer = build()
    found = Runner.run_sync(researcher, question, run_config=UNTRACED)
    return Runner.run_sync(writer, found.to_input_list(), run_config=UNTRACED).final_output


async def async_agent(question):
    researcher, writer = build()
    found = await Runner.run(researcher, question, run_config=UNTRACED)
    return (await Runner.run(writer, found.to_input_list(), run_config=UNTRACED)).final_output


if __name__ == "__main__":
    weather.search(async_agent, weather.CHEAPER)
