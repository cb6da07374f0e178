"""A provider that caches the prefixes of prompts, and bills for that as OpenAI or Anthropic does."""

import asyncio
import os

import httpx
from aiohttp import web

from tests.loopback import SSL, Server

RATES = {"input_price": 1, "output_price": 2, "cache_read_price": 0.1, "cache_write_price": 1.25}
PRICES = {"a": RATES, "b": RATES}


def words(name, tokens):
    """Text of that many tokens, which shares no prefix with another name's."""
    return (f"{name} is here. " * tokens)[: 4 * tokens]


def ask(url, model, *turns, marked=False, **settings):
    """The first turn is the system prompt. A `marked` request asks for caching, as one to Claude must."""
    messages = [{"role": "user" if i else "system", "content": text} for i, text in enumerate(turns)]
    body = {"model": model, "messages": messages, **settings} | ({"cache_control": {}} if marked else {})
    with httpx.Client(verify=SSL) as client:
        reply = client.post(f"{url}/v1/chat/completions", json=body).raise_for_status().json()
    return reply["choices"][0]["message"]["content"]


class CachingServer(Server):
    """`billed_usd` is what it has charged. It caches prefixes of `least` tokens or more, in steps of `step`."""

    def __init__(self, least=1024, step=128, reports_cost=False, own_prompt="", fills_after_s=0.0):
        self.least, self.step, self.reports_cost = least, step, reports_cost
        self.own_prompt, self.fills_after_s = own_prompt, fills_after_s
        self.seen, self.billed_usd, self.calls = {}, 0.0, 0

    async def handle(self, request):
        body = await request.json()
        prompt = self.own_prompt + "".join(message["content"] for message in body["messages"])
        seen = self.seen.setdefault(body["model"], set())
        shared = max((len(os.path.commonprefix([prompt, other])) for other in seen), default=0) // 4  # noqa: RUF071
        if self.fills_after_s:
            await asyncio.sleep(self.fills_after_s)
        seen.add(prompt)
        tokens, read = len(prompt) // 4, shared // self.step * self.step if shared >= self.least else 0
        written = tokens - read if "cache_control" in body and tokens >= self.least else 0
        usd = (tokens - 0.9 * read + 0.25 * written + 2 * 10) / 1e6
        self.billed_usd += usd
        self.calls += 1
        details = {"cached_tokens": read, "cache_write_tokens": written}
        usage = {"prompt_tokens": tokens, "completion_tokens": 10, "prompt_tokens_details": details}
        await asyncio.sleep(0.002)
        choice = {"message": {"role": "assistant", "content": "ok"}, "finish_reason": "stop"}
        return web.json_response({"choices": [choice], "usage": usage | ({"cost": usd} if self.reports_cost else {})})
