"""What tool policies add to a search's CPU, and how long comparing actions takes. No network is used.

python -m bench.tools

Each figure for a search is the median, over rounds, of its ratio to the same agent's search when it offers no tools.
"""

import asyncio
import json
import logging
import statistics
import time

import httpx

import rolecast
from rolecast.core.tools import Action
from rolecast.scorers.actions import differences

ROWS, ROUNDS = 300, 5
TOOLS = [{"type": "function", "function": {"name": f"tool_{n}", "parameters": {"type": "object"}}} for n in range(10)]
CALL = {"id": "1", "type": "function", "function": {"name": "tool_0", "arguments": json.dumps({"order": 5})}}


def provider(request):
    message = {"tool_calls": [CALL]} if b'"tools"' in request.content else {"content": "Done."}
    usage = {"prompt_tokens": 100, "completion_tokens": 10}
    return httpx.Response(200, json={"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage})


async def search_cpu_s(policy):
    client = httpx.AsyncClient(transport=httpx.MockTransport(provider))

    async def agent(given):
        body = {"model": "a", "messages": [{"role": "user", "content": str(given)}]}
        await client.post("http://127.0.0.1/v1/chat/completions", json=body | ({"tools": TOOLS} if policy else {}))
        return "Done."

    roles = {"desk": rolecast.Role(model="a")}
    scorer = rolecast.scorers.exact
    problem = rolecast.Problem(agent, {"desk": ["b"]}, inputs=range(ROWS), eval_fn=scorer, roles=roles, tools=policy)
    async with rolecast.Engine(model_prices={name: {"input_price": 1, "output_price": 1} for name in "ab"}) as engine:
        began = time.process_time()
        async with engine.search(problem, "brute_force") as search:
            await search.results()
        return time.process_time() - began


async def main():
    logging.disable(logging.WARNING)
    policies = (None, "read", "run", "hold")
    rounds = [{policy: await search_cpu_s(policy) for policy in policies} for _ in range(ROUNDS)]
    for policy in policies[1:]:
        print(f"tools={policy!r}: {statistics.median(cpu[policy] / cpu[None] for cpu in rounds):.2f} times the CPU")
    for count in (1, 30, 1_000):
        todays = [Action("book", {"seat": n, "who": {"name": "Ann", "bags": [1, 2]}}) for n in range(count)]
        began = time.process_time()
        await differences(todays, todays[::-1])
        print(f"{count:,} parallel actions in reverse order: {(time.process_time() - began) * 1000:.2f} ms")


if __name__ == "__main__":
    asyncio.run(main())
