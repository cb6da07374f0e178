"""A support agent as a team might have it in production, with the largest model written into every step."""

import json
import os
from typing import Any

import httpx

client = httpx.Client(base_url=os.environ["SIMULATED_PROVIDER_URL"], trust_env=False, timeout=30)
refunded: list[int] = []  # stands for the shop's payment system

ORDER = {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]}
REFUND = {"type": "function", "function": {"name": "refund", "description": "Pay an order back.", "parameters": ORDER}}


def answer(ticket: str) -> dict[str, str]:
    queue = triage(ticket)
    return {"queue": queue, "remedy": resolve(ticket, research(ticket, queue))}


def triage(ticket: str) -> str:
    return ask("simulated-large", "Name the queue for this ticket: billing, shipping or account.", ticket)


def research(ticket: str, queue: str) -> str:
    return ask("simulated-large", "Quote the policy that applies to this ticket.", f"{ticket}\nQueue: {queue}")


def resolve(ticket: str, policy: str) -> str:
    return ask("simulated-large", "Choose the remedy, in one word.", f"{ticket}\n{policy}", tools=[REFUND])


def refund(order: int) -> str:
    refunded.append(order)
    return "refund"


def ask(model: str, system: str, text: str, **more: Any) -> str:
    messages = [{"role": "system", "content": system}, {"role": "user", "content": text}]
    response = client.post("/chat/completions", json={"model": model, "messages": messages, **more})
    reply = response.raise_for_status().json()["choices"][0]["message"]
    if calls := reply.get("tool_calls"):
        return refund(**json.loads(calls[0]["function"]["arguments"]))
    return str(reply["content"])
