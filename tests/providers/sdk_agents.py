"""One agent in each format that can be translated, on the real SDKs. Each runs a tool loop and returns its answer."""

import json

import anthropic
import httpx2
import openai

from rolecast import providers
from rolecast.providers import HttpRequest
from tests.loopback import SSL
from tests.standins import CITIES

SYSTEM = "You report the weather."
REPORT = "; ".join(f"mild in {city}" for city in CITIES)
CITY = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
}


class Rewriting(httpx2.HTTPTransport):
    """Does what a hook does, with no engine. `changes` collects what was adapted."""

    def __init__(self, candidate):
        super().__init__(verify=SSL)
        self.candidate = candidate
        self.changes = []

    def handle_request(self, request):
        asked = providers.read(HttpRequest(request.method, str(request.url), dict(request.headers), request.read()))
        done = providers.rewrite(asked, self.candidate)
        self.changes += done.changes
        sent = done.request
        response = super().handle_request(httpx2.Request("POST", sent.url, headers=sent.headers, content=sent.body))
        if not done.translates:
            return response
        translator = done.translator(response.status_code, response.headers["content-type"])
        body = response.read()
        # In small pieces, which cut events and characters in two.
        pieces = [translator.feed(body[at : at + 7]) for at in range(0, len(body), 7)]
        headers = {"content-type": translator.content_type}
        return httpx2.Response(response.status_code, headers=headers, content=iter([*pieces, translator.close()]))


def client(sdk, transport=None):
    """A client of `openai` or `anthropic` that reads the environment, and checks each reply against the SDK's types."""
    kind = openai.OpenAI if sdk is openai else anthropic.Anthropic
    http = httpx2.Client(transport=transport, verify=SSL)
    return kind(http_client=http, max_retries=0, _strict_response_validation=True)


def weather(city):
    return f"mild in {city}"


def chat(question, streamed=False, transport=None):
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": question}]
    tools = [{"type": "function", "function": {"name": "weather", "parameters": CITY, "strict": True}}]
    asked = {"model": "gpt-4o", "messages": messages, "tools": tools, "temperature": 0.2, "max_tokens": 300, "seed": 1}
    with client(openai, transport) as sdk:
        for _ in range(3):
            if streamed:
                with sdk.chat.completions.stream(**asked) as stream:
                    choice = stream.get_final_completion().choices[0]
            else:
                choice = sdk.chat.completions.create(**asked).choices[0]
            if choice.finish_reason != "tool_calls":
                return choice.message.content
            # Only the documented fields go back, as in most agents.
            fields = {"id": True, "type": True, "function": {"name", "arguments"}}
            calls = [call.model_dump(include=fields) for call in choice.message.tool_calls]
            messages.append({"role": "assistant", "content": choice.message.content, "tool_calls": calls})
            for call in calls:
                result = weather(**json.loads(call["function"]["arguments"]))
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    raise AssertionError("The loop does not end.")


def responses(question, streamed=False, transport=None):
    items = [{"role": "user", "content": question}]
    tools = [{"type": "function", "name": "weather", "parameters": CITY, "strict": True}]
    asked = {"model": "gpt-4o", "instructions": SYSTEM, "input": items, "tools": tools, "temperature": 0.2}
    with client(openai, transport) as sdk:
        for _ in range(3):
            if streamed:
                with sdk.responses.stream(**asked) as stream:
                    pieces = [event.delta for event in stream if event.type == "response.output_text.delta"]
                    response = stream.get_final_response()
                assert "".join(pieces) == response.output_text
            else:
                response = sdk.responses.create(**asked)
            calls = [item for item in response.output if item.type == "function_call"]
            if not calls:
                return response.output_text
            items += response.output
            for call in calls:
                result = weather(**json.loads(call.arguments))
                items.append({"type": "function_call_output", "call_id": call.call_id, "output": result})
    raise AssertionError("The loop does not end.")


def messages(question, streamed=False, transport=None):
    history = [{"role": "user", "content": question}]
    asked = {"model": "claude-haiku-4-5", "system": SYSTEM, "messages": history, "max_tokens": 300}
    asked |= {"tools": [{"name": "weather", "input_schema": CITY}], "extra_body": {"temperature": 0.2, "top_k": 5}}
    asked["extra_headers"] = {"anthropic-version": "2023-06-01"}  # later versions refuse sampling settings
    with client(anthropic, transport) as sdk:
        for _ in range(3):
            if streamed:
                with sdk.messages.stream(**asked) as stream:
                    message = stream.get_final_message()
            else:
                message = sdk.messages.create(**asked)
            if message.stop_reason != "tool_use":
                return message.content[-1].text
            uses = [block for block in message.content if block.type == "tool_use"]
            results = [{"type": "tool_result", "tool_use_id": use.id, "content": weather(**use.input)} for use in uses]
            history += [{"role": "assistant", "content": message.content}, {"role": "user", "content": results}]
    raise AssertionError("The loop does not end.")


AGENTS = {"chat": chat, "responses": responses, "messages": messages}
