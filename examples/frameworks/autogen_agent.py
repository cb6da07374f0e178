"""An AutoGen assistant with a tool.

pip install autogen-agentchat "autogen-ext[openai]", set OPENAI_API_KEY, and run this file.
"""

import weather
from autogen_agentchat.agents import AssistantAgent
from autogen_ext.models.openai import OpenAIChatCompletionClient

# Without this, AutoGen accepts only the models on its own list.
ABILITIES = {
    "vision": False,
    "function_calling": True,
    "json_output": False,
    "structured_output": False,
    "family": "unknown",
}


async def async_agent(models, question):
    client = OpenAIChatCompletionClient(model=models["assistant"], model_info=ABILITIES)
    try:
        assistant = AssistantAgent(
            "assistant",
            client,
            tools=[weather.temperature],
            system_message=weather.INSTRUCTIONS,
            max_tool_iterations=weather.MOST_TURNS,
        )
        return (await assistant.run(task=question)).messages[-1].to_text()
    finally:
        await client.close()


if __name__ == "__main__":
    weather.search(async_agent, {"assistant": weather.OPENAI_MODELS})
