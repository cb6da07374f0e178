"""A tool loop on litellm, with a candidate from another provider.

pip install litellm, set OPENAI_API_KEY and ANTHROPIC_API_KEY, and run this file.
"""

import json

import litellm
import weather

MODEL = "openai/gpt-5.4"
FUNCTION = {"name": "temperature", "description": weather.temperature.__doc__, "parameters": weather.CITY_SCHEMA}
TOOLS = [{"type": "function", "function": FUNCTION}]


def opening(question):
    return [{"role": "system", "content": weather.INSTRUCTIONS}, {"role": "user", "content": question}]


def tool_results(message):
    return [
        {"role": "tool", "tool_call_id": call.id, "content": weather.temperature(**json.loads(call.function.arguments))}
        for call in message.tool_calls
    ]


def agent(question):
    messages = opening(question)
    for _ in range(weather.MOST_TURNS):
        message = litellm.completion(MODEL, messages, tools=TOOLS).choices[0].message
        if not message.tool_calls:
            return message.content
        messages += [message, *tool_results(message)]
    return "no answer"


async def async_agent(question):
    messages = opening(question)
    for _ in range(weather.MOST_TURNS):
        message = (await litellm.acompletion(MODEL, messages, tools=TOOLS)).choices[0].message
        if not message.tool_calls:
            return message.content
        messages += [message, *tool_results(message)]
    return "no answer"


if __name__ == "__main__":
    weather.search(async_agent, ["gpt-6-luna", "claude-haiku-4-5"])
