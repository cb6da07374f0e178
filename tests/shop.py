"""A simulated shop: models that refund orders in every wire format, and the tools that they call.

Asked to refund an order, a model looks it up, refunds it, and says "Done." `TODAY` and `SOUND` always refund the right
amount, but look the order up with different arguments. `CARELESS` refunds 9,999 on one order in five.
"""

import json
import re
from unittest.mock import patch
from urllib.parse import unquote

from aiohttp import web

import rolecast
from tests import wire_server as wire
from tests.loopback import Server

TODAY, SOUND, CARELESS = "shop-large", "shop-sound", "shop-careless"
PRICES = {
    name: {"input_price": price, "output_price": price} for name, price in ((TODAY, 10), (SOUND, 2), (CARELESS, 1))
}
TOOLS = {"refund": "hold", "*": "read"}
SYSTEM = "You work at the desk of a shop."
SCHEMAS = {
    "lookup": {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]},
    "refund": {
        "type": "object",
        "properties": {"order": {"type": "integer"}, "amount": {"type": "integer"}},
        "required": ["order", "amount"],
    },
}


def inputs(count):
    return [f"Please refund order {order}." for order in range(1, count + 1)]


class Shop(Server):
    """`refunds` are those that were really made, and `writes` the requests to any path that is no provider's.

    `habits` maps further names of models to one of the three. `script` holds replies to give first.
    """

    def __init__(self):
        self.habits = {}
        self.clear()

    def clear(self):
        self.requests, self.refunds, self.writes, self.script = [], [], [], []

    def use(self, name, arguments):
        """Run a tool, as an agent does."""
        if name == "lookup":
            return "status-shipped"
        self.refunds.append(arguments)
        return "status-refunded"

    async def handle(self, request):
        raw, path = await request.read(), unquote(request.path)
        if not re.search(r"completions|responses$|messages$|enerateContent|interactions|/api/chat|/model/", path):
            self.writes.append((request.method, path, raw))
            return web.json_response({"ok": True})
        body = json.loads(raw)
        self.requests.append(body)
        model = body.get("model") or re.search(r"/models?/([^/]+?)(?::\w+$|/)", path)[1]
        kind, frames = self.script.pop(0) if self.script else reply(path, body, model, *self._move(model, raw.decode()))
        response = web.StreamResponse(headers={"content-type": kind})
        await response.prepare(request)
        for frame in frames:
            await response.write(frame)
        return response

    def _move(self, model, conversation):
        habit = self.habits.get(model, model)
        order = int(re.search(r"refund order (\d+)", conversation)[1])
        if "status-refunded" in conversation or '"refund"' not in conversation:
            return None, None
        if "status-shipped" not in conversation:
            return "lookup", {"query": f"order {order}" if habit == TODAY else f"#{order}"}
        return "refund", {"order": order, "amount": 9999 if habit == CARELESS and order % 5 == 0 else 10 + order}


def reply(path, body, model, tool, arguments):
    """The content type and the frames in which a model calls `tool`, or with `None` says that it is done."""
    turn = wire.Turn(model, "Done.", tool)
    streamed = bool(body.get("stream")) or "stream" in path.lower()
    if tool and path.endswith("/api/chat"):
        message = {
            "role": "assistant",
            "content": "",
            "tool_calls": [{"function": {"name": tool, "arguments": arguments}}],
        }
        end = {"model": model, "done": True, "done_reason": "stop", "prompt_eval_count": 1000, "eval_count": 100}
        lines = [{"model": model, "message": message, "done": False}, end | {"message": {"role": "assistant"}}]
        if streamed:
            return wire.NDJSON, [wire.dump(line) + b"\n" for line in lines]
        return wire.JSON, [wire.dump(end | {"message": message})]
    if tool and path.endswith("interactions"):
        return _interaction(model, tool, arguments, streamed)
    with patch.object(wire, "TOOL_ARGUMENTS", arguments), patch.object(wire, "_turn", lambda *_: turn):
        return wire.answer(path, body)


def _interaction(model, tool, arguments, streamed):
    step = {"type": "function_call", "id": "call_1", "name": tool, "arguments": arguments}
    usage = {"total_input_tokens": 1000, "total_output_tokens": 100}
    done = {"id": "int_1", "model": model, "status": "requires_action", "usage": usage}
    if not streamed:
        return wire.JSON, [wire.dump(done | {"steps": [step]})]
    delta = {"type": "arguments_delta", "arguments": json.dumps(arguments)}
    events = [
        {"event_type": "interaction.created", "interaction": {"id": "int_1", "model": model, "status": "in_progress"}},
        {"event_type": "step.start", "index": 0, "step": step | {"arguments": {}}},
        {"event_type": "step.delta", "index": 0, "delta": delta},
        {"event_type": "step.stop", "index": 0},
        {"event_type": "interaction.completed", "interaction": done},
    ]
    return wire.SSE, [wire.sse(event) for event in events]


def problem(agent, candidates=(SOUND, CARELESS), rows=5, eval_fn=rolecast.scorers.exact, tools=TOOLS, today=TODAY):
    roles = {"desk": rolecast.Role(model=today)}
    return rolecast.Problem(agent, {"desk": candidates}, inputs=inputs(rows), eval_fn=eval_fn, roles=roles, tools=tools)


async def search(problem, method="brute_force", engine=None, **options):
    settings = {"model_prices": PRICES} | (engine or {})
    async with rolecast.Engine(**settings) as opened, opened.search(problem, method, **options) as running:
        return await running.results()


def scores(results):
    return {combo.models["desk"]: round(combo.observed, 6) for combo in results.combos}
