"""A simulated OpenAI-style provider on loopback. No model is involved: replies follow the rules written here.

The rules make roles interact, as AgentOpt found that they do. The strongest model is the worst planner, since it
blurts out an answer in place of a plan, and a solver is only as good as the plan that it is given.
"""

from __future__ import annotations

import json
import random
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any


@dataclass(frozen=True, slots=True)
class _Model:
    """`plans` and `solves` are chances of doing each well. Prices are in dollars per million tokens."""

    plans: float
    solves: float
    input_price: float
    output_price: float
    delay_s: float


MODELS = {
    "simulated-large": _Model(0.25, 0.96, 5.00, 25.00, 0.040),
    "simulated-medium": _Model(0.85, 0.80, 1.00, 5.00, 0.020),
    "simulated-small": _Model(0.95, 0.60, 0.15, 0.60, 0.010),
    "simulated-tiny": _Model(0.55, 0.35, 0.05, 0.10, 0.005),
}
PRICES = {name: {"input_price": m.input_price, "output_price": m.output_price} for name, m in MODELS.items()}
_OVERHEAD_TOKENS = 300  # stands for a system prompt
_WITHOUT_A_PLAN = 0.35


@contextmanager
def serving() -> Iterator[str]:
    """Serve on a free port of 127.0.0.1, and give the base URL. Any model's name gets a reply."""
    with _Server(("127.0.0.1", 0), _Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.02,), name="simulated-provider", daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()
            thread.join()


def _reply(name: str, model: _Model, prompt: str) -> str:
    numbers = [int(digits) for digits in re.findall(r"\d{1,9}", prompt)[:3]]
    if len(numbers) < 3:
        return f"This is a simulated reply from {name}."
    boxes, each, sold = numbers
    hardness = random.Random(repr(numbers)).random()
    luck = random.Random(f"{name} {prompt}")
    guess = boxes * each - sold + luck.choice([-10, -1, 1, 10, sold])
    if prompt.startswith("Plan"):
        if luck.random() < model.plans:
            return f"First multiply {boxes} by {each}. Then subtract {sold}. (Planned by {name}.)"
        return f"No plan is needed. It is about {guess}."
    skill = model.solves * (_WITHOUT_A_PLAN if "No plan" in prompt else 1)
    draw = hardness if luck.random() < 0.7 else luck.random()  # hard questions are hard for every model
    return str(boxes * each - sold if draw < skill else guess)


class _Server(ThreadingHTTPServer):
    request_queue_size = 256
    block_on_close = False

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client that hangs up is no news."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        name, prompt = request["model"], str(request["messages"][-1]["content"])
        model = MODELS.get(name) or random.Random(name).choice(list(MODELS.values()))
        time.sleep(model.delay_s)
        text = _reply(name, model, prompt)
        read, written = _OVERHEAD_TOKENS + len(prompt) // 4, 20 + len(text) // 4
        completion = {
            "id": "chatcmpl-simulated",
            "object": "chat.completion",
            "created": int(time.time()),
            "model": name,
            "choices": [{"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}],
            "usage": {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written},
        }
        body = json.dumps(completion).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """The search's own log is enough."""
