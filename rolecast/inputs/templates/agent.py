"""An agent of two roles: one model plans, and another solves. Put your own agent in its place.

It calls OpenAI with OPENAI_API_KEY, or any OpenAI-compatible server at OPENAI_BASE_URL.
"""

import os

import httpx

BASE_URL = (os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com/v1").rstrip("/")
API_KEY = os.environ.get("OPENAI_API_KEY")
if not API_KEY and not os.environ.get("OPENAI_BASE_URL"):
    raise RuntimeError("Set OPENAI_API_KEY for OpenAI, or OPENAI_BASE_URL for a server that speaks its chat API.")

client = httpx.Client(headers={"Authorization": f"Bearer {API_KEY}"} if API_KEY else {}, timeout=120)


def answer(models: dict[str, str], question: str) -> str:
    """`models` has one candidate for each role. The scorer compares what this returns with the expected answer."""
    plan = ask(models["planner"], f"In two sentences, say how to solve this. Do not solve it.\n\n{question}")
    return ask(models["solver"], f"{question}\n\nPlan: {plan}\n\nReply with the number alone.")


def ask(model: str, prompt: str) -> str:
    body = {"model": model, "messages": [{"role": "user", "content": prompt}]}
    response = client.post(f"{BASE_URL}/chat/completions", json=body)
    if response.is_error:
        raise RuntimeError(f"{model} replied with HTTP {response.status_code}: {response.text}")
    return str(response.json()["choices"][0]["message"]["content"] or "")
