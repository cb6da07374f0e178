"""The shop's agent in each wire format, on the providers' own SDKs. `AGENTS[format](shop, stream)` builds one."""

import json

import anthropic
import boto3
import botocore
import httpx
import httpx2
import openai
from google import genai

from tests.loopback import SSL
from tests.shop import SCHEMAS, SYSTEM, TODAY


def looping(shop, ask):
    """`ask` takes the prompt, and returns the tool calls in the reply. Results go back as text, to keep this short."""

    def agent(prompt):
        while calls := ask(prompt):
            prompt += " " + " ".join(shop.use(name, arguments) for name, arguments in calls)
        return "Done."

    return agent


def said(prompt):
    return [{"role": "user", "content": prompt}]


def _openai(shop):
    return openai.OpenAI(base_url=f"{shop.url}/v1", api_key="none", http_client=httpx2.Client(verify=SSL))


FUNCTIONS = [{"type": "function", "function": {"name": name, "parameters": schema}} for name, schema in SCHEMAS.items()]
FLAT = [{"type": "function", "name": name, "parameters": schema} for name, schema in SCHEMAS.items()]
CLAUDES = [{"name": name, "input_schema": schema} for name, schema in SCHEMAS.items()]


def chat(shop, stream=False):
    client = _openai(shop)

    def ask(prompt):
        reply = client.chat.completions.create(model=TODAY, messages=said(prompt), tools=FUNCTIONS, stream=stream)
        messages = [chunk.choices[0].delta for chunk in reply] if stream else [reply.choices[0].message]
        calls = [call.function for message in messages for call in message.tool_calls or ()]
        return [(call.name, json.loads(call.arguments)) for call in calls]

    return looping(shop, ask)


def responses(shop, stream):
    client = _openai(shop)

    def ask(prompt):
        reply = client.responses.create(model=TODAY, input=prompt, tools=FLAT, stream=stream)
        items = (
            [event.item for event in reply if event.type == "response.output_item.added"] if stream else reply.output
        )
        return [(item.name, json.loads(item.arguments)) for item in items if item.type == "function_call"]

    return looping(shop, ask)


def messages(shop, stream):
    client = anthropic.Anthropic(base_url=shop.url, api_key="none", http_client=httpx2.Client(verify=SSL))

    def ask(prompt):
        asked = {"model": TODAY, "system": SYSTEM, "messages": said(prompt), "tools": CLAUDES, "max_tokens": 300}
        if stream:
            with client.messages.stream(**asked) as events:
                reply = events.get_final_message()
        else:
            reply = client.messages.create(**asked)
        return [(block.name, block.input) for block in reply.content if block.type == "tool_use"]

    return looping(shop, ask)


def _gemini(shop):
    return genai.Client(api_key="none", http_options={"base_url": shop.url, "client_args": {"verify": SSL}})


def contents(shop, stream):
    client = _gemini(shop)
    declared = [{"name": name, "parameters_json_schema": schema} for name, schema in SCHEMAS.items()]

    def ask(prompt):
        asked = {"model": TODAY, "contents": prompt, "config": {"tools": [{"function_declarations": declared}]}}
        replies = (
            client.models.generate_content_stream(**asked) if stream else [client.models.generate_content(**asked)]
        )
        return [(call.name, call.args) for reply in replies for call in reply.function_calls or ()]

    return looping(shop, ask)


def interactions(shop, stream):
    client = _gemini(shop)

    def ask(prompt):
        reply = client.interactions.create(model=TODAY, input=prompt, tools=FLAT, stream=stream)
        steps = [event.step for event in reply if event.event_type == "step.start"] if stream else reply.steps
        return [(step.name, step.arguments) for step in steps if step.type == "function_call"]

    return looping(shop, ask)


def _bedrock(shop):
    config = botocore.config.Config(signature_version=botocore.UNSIGNED)
    return boto3.Session().client("bedrock-runtime", "us-east-1", endpoint_url=shop.url, config=config)


def converse(shop, stream):
    client = _bedrock(shop)
    specs = [{"toolSpec": {"name": name, "inputSchema": {"json": schema}}} for name, schema in SCHEMAS.items()]

    def ask(prompt):
        asked = {"modelId": TODAY, "messages": said([{"text": prompt}]), "toolConfig": {"tools": specs}}
        if stream:
            events = client.converse_stream(**asked)["stream"]
            blocks = [event["contentBlockStart"]["start"] for event in events if "contentBlockStart" in event]
        else:
            blocks = client.converse(**asked)["output"]["message"]["content"]
        return [(block["toolUse"]["name"], block["toolUse"].get("input")) for block in blocks if "toolUse" in block]

    return looping(shop, ask)


def invoke(shop, stream):
    client = _bedrock(shop)

    def ask(prompt):
        body = {"anthropic_version": "bedrock-2023-05-31", "messages": said(prompt), "tools": CLAUDES, "max_tokens": 9}
        asked = {"modelId": TODAY, "body": json.dumps(body)}
        if stream:
            events = client.invoke_model_with_response_stream(**asked)["body"]
            blocks = [json.loads(event["chunk"]["bytes"]).get("content_block", {}) for event in events]
        else:
            blocks = json.load(client.invoke_model(**asked)["body"])["content"]
        return [(block["name"], block["input"]) for block in blocks if block.get("type") == "tool_use"]

    return looping(shop, ask)


def ollama(shop, stream):
    """On httpx, as Ollama's own client is."""
    client = httpx.Client(verify=SSL)

    def ask(prompt):
        body = {"model": TODAY, "messages": said(prompt), "tools": FUNCTIONS, "stream": stream}
        with client.stream("POST", f"{shop.url}/api/chat", json=body) as response:
            replies = [json.loads(line) for line in response.raise_for_status().iter_lines()]
        calls = [call["function"] for reply in replies for call in reply["message"].get("tool_calls", ())]
        return [(call["name"], call["arguments"]) for call in calls]

    return looping(shop, ask)


AGENTS = {
    build.__name__: build for build in (chat, responses, messages, contents, interactions, converse, invoke, ollama)
}
