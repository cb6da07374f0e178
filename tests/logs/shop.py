"""A shop's agent with two roles and a tool loop, and a scripted provider for it."""

import json
import re

from aiohttp import web
from openai.types.chat import ChatCompletion

from tests.loopback import Server

TRIAGE = "You sort a shop's tickets. Reply with one word: billing or shipping."
SUPPORT = "You are the shop's support agent. Look the order up, then help the customer."
TODAY = "gpt-5.4"
PRICES = {
    name: {"input_price": price, "output_price": 4 * price}
    for name, price in {
        TODAY: 5,
        f"{TODAY}-2026-03-05": 5,
        "faithful": 1,
        "careless": 0.5,
        "babbler": 0.4,
        "judge": 1,
    }.items()
}


def tool(name, **properties):
    schema = {"type": "object", "properties": {key: {"type": kind} for key, kind in properties.items()}}
    return {"type": "function", "function": {"name": name, "description": f"The {name} tool.", "parameters": schema}}


TOOLS = [tool("look_up", order="integer"), tool("refund", order="integer", usd="number")]


def ticket(number):
    return f"Order {number} was charged twice." if number % 2 else f"Where is my parcel for order {number}?"


def answer(create, text):
    """`create` is `client.chat.completions.create`, or its like."""
    sorting = [{"role": "system", "content": TRIAGE}, {"role": "user", "content": text}]
    create(model=TODAY, messages=sorting, max_completion_tokens=50)
    messages = [{"role": "system", "content": SUPPORT}, {"role": "user", "content": text}]
    while (reply := create(model=TODAY, messages=list(messages), tools=TOOLS).choices[0].message).tool_calls:
        [call] = reply.tool_calls
        asked = {"name": call.function.name, "arguments": call.function.arguments}
        messages.append({"role": "assistant", "tool_calls": [{"id": call.id, "type": "function", "function": asked}]})
        messages.append({"role": "tool", "tool_call_id": call.id, "content": f"{call.function.name} succeeded"})
    return reply.content


def calling(name, call_id, **arguments):
    call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def saying(text):
    return {"role": "assistant", "content": text}


def completion(model, message):
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if message.get("tool_calls") else "stop"}
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100}
    return {"id": "c", "object": "chat.completion", "created": 1, "model": model, "choices": [choice], "usage": usage}


def scripted(model, messages):
    """`careless` refunds the wrong sum, and `babbler` ends with nonsense. Any other model answers as today's does."""
    order = int(re.search(r"\d+", messages[1]["content"])[0])
    if messages[0]["content"] == TRIAGE:
        return saying("billing" if order % 2 else "shipping")
    if len(messages) == 2:
        return calling("look_up", f"a{order}", order=order)
    if len(messages) == 4 and order % 2:
        return calling("refund", f"b{order}", order=order, usd=9999 if model == "careless" else 20)
    if model == "babbler":
        return saying("Bananas are yellow, and I like them very much.")
    opening = "Hello! " if model == "faithful" else ""
    return saying(
        f"{opening}I have {'refunded' if order % 2 else 'traced'} order {order}, and I am sorry for the wait."
    )


def fair_verdict(prompt):
    """Passes an answer that contains the reference."""
    reference, given = (json.loads(re.search(rf"^{name}: (.*)", prompt, re.M)[1]) for name in ("Reference", "Answer"))
    return "correct" if reference in given else "incorrect"


class Provider(Server):
    """Serves Chat Completions with `script(model, messages)`, and any request for a verdict with `verdict(prompt)`."""

    def __init__(self, script=scripted):
        self.script = script
        self.verdict = fair_verdict
        self.gone = set()
        self.requests = []
        self.judged = []

    async def handle(self, request):
        if request.method != "POST":
            return web.json_response({"error": {"message": "No such route."}}, status=404)
        body = await request.json()
        if body["model"] in self.gone:
            error = {"message": f"The model `{body['model']}` does not exist.", "code": "model_not_found"}
            return web.json_response({"error": error}, status=404)
        if '"verdict"' in (prompt := str(body["messages"][-1].get("content"))):
            self.judged.append(prompt)
            message = saying(json.dumps({"reason": "As scripted.", "verdict": self.verdict(prompt)}))
        else:
            self.requests.append(body)
            message = self.script(body["model"], body["messages"])
        # As OpenAI does, the reply names a dated version of the model that was asked for.
        return web.json_response(completion(body["model"] + "-2026-03-05" * (body["model"] == TODAY), message))


def recorded(tickets):
    """The log that `rolecast serve --record` would write of so many tickets, made without a server."""
    records = []
    for number in range(1, tickets + 1):

        def create(number=number, **request):
            response = completion(TODAY, scripted(TODAY, request["messages"]))
            url = "https://api.openai.com/v1/chat/completions"
            line = {"run": f"ticket-{number}", "time": 1_700_000_000 + len(records), "url": url, "status": 200}
            records.append(line | {"request": request, "response": response, "latency_s": 0.5})
            return ChatCompletion.model_validate(response)

        answer(create, ticket(number))
    return records
