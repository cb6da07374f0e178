"""An AutoGen team of two: one looks the answer up, and one words it.

pip install autogen-agentchat "autogen-ext[openai]", set OPENAI_API_KEY, and run this file.
"""

import weather
from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.teams import RoundRobinGroupChat
from autogen_ext.models.openai import OpenAIChatCompletionClient

MODEL = "gpt-5.4"
# AutoGen must be told what a model can do, unless it is in AutoGen's own table.
MODEL_INFO = {
    "family": "unknown",
    "vision": True,
    "function_calling": True,
    "json_output": True,
    "structured_output": True,
}


async def async_agent(question):
    client = OpenAIChatCompletionClient(model=MODEL, model_info=MODEL_INFO)
    try:
        researcher = AssistantAgent(
            "researcher",
            client,
            tools=[weather.temperature],
            system_message=weather.INSTRUCTIONS,
            max_tool_iterations=weather.MOST_TURNS,
        )
        writer = AssistantAgent("writer", client, system_message=weather.WORDING)
        team = RoundRobinGroupChat([researcher, writer], max_turns=2)
        return (await team.run(task=question)).messages[-1].to_text()
    finally:
        await client.close()


if __name__ == "__main__":
    weather.search(async_agent, weather.CHEAPER)
