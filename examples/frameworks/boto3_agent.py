"""A tool loop on Amazon Bedrock's Converse API.

pip install boto3, set AWS_BEARER_TOKEN_BEDROCK and a region in the US, and run this file. It needs that API key, since
a request that is signed with AWS credentials cannot be rewritten.
"""

import boto3
import weather

MODEL = "us.amazon.nova-pro-v1:0"
SPEC = {"name": "temperature", "description": weather.temperature.__doc__, "inputSchema": {"json": weather.CITY_SCHEMA}}

bedrock = boto3.Session().client("bedrock-runtime")  # threads may share a client, but not a session


def agent(question):
    messages = [{"role": "user", "content": [{"text": question}]}]
    for _ in range(weather.MOST_TURNS):
        message = bedrock.converse(
            modelId=MODEL,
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
    weather.search(agent, ["us.amazon.nova-lite-v1:0", "us.amazon.nova-micro-v1:0"])
