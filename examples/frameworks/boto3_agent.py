"""A tool loop on Amazon Bedrock's Converse API.

pip install boto3, set up AWS credentials and a region in the US, and run this file.
"""

import boto3
import weather

SPEC = {"name": "temperature", "description": weather.temperature.__doc__, "inputSchema": {"json": weather.CITY_SCHEMA}}

bedrock = boto3.Session().client("bedrock-runtime")  # threads may share a client, but not a session


def agent(models, question):
    messages = [{"role": "user", "content": [{"text": question}]}]
    for _ in range(weather.MOST_TURNS):
        message = bedrock.converse(
            modelId=models["assistant"],
            system=[{"text": weather.INSTRUCTIONS}],
            messages=messages,
            toolConfig={"tools": [{"toolSpec": SPEC}]},
        )["output"]["message"]
        uses = [block["toolUse"] for block in message["content"] if "toolUse" in block]
        if not uses:
            return "".join(block.get("text", "") for block in message["content"])
        results = [
            {"toolResult": {"toolUseId": use["toolUseId"], "content": [{"text": weather.temperature(**use["input"])}]}}
            for use in uses
        ]
        messages += [message, {"role": "user", "content": results}]
    return "no answer"


if __name__ == "__main__":
    weather.search(agent, {"assistant": ["us.amazon.nova-lite-v1:0", "us.anthropic.claude-haiku-4-5-20251001-v1:0"]})
