"""A simulated OpenAI-style provider on loopback. No model is involved: replies follow rules.

A model's name gives its size, and a real name says nothing here about the real model.
"""

from __future__ import annotations

import json
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from rolecast.demo import arithmetic, tickets

PRICES = {
    "simulated-large": {"input_price": 5.00, "output_price": 25.00},
    "simulated-medium": {"input_price": 1.00, "output_price": 5.00},
    "simulated-small": {"input_price": 0.15, "output_price": 0.60},
}
_SIZE_WORDS = {"tiny": "tiny", "small": "small|nano|lite|luna", "medium": "medium|mini|terra|haiku|flash"}
_DELAYS_S = {"large": 0.020, "medium": 0.010, "small": 0.005, "tiny": 0.003}
_OVERHEAD_TOKENS = 300  # stands for a long system prompt


@contextmanager
def serving(port: int = 0) -> Iterator[str]:
    """Serve on 127.0.0.1, by default on a free port, and give the base URL. Any model's name gets a reply."""
    with _Server(("127.0.0.1", port), _Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.02,), name="simulated-provider", daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()
            thread.join()


def _size(name: str) -> str:
    return next((size for size, words in _SIZE_WORDS.items() if re.search(rf"\b({words})\b", name)), "large")


def _reply(name: str, prompt: str) -> str:
    if '"verdict":' in prompt:
        return json.dumps({"reason": "This is a simulated verdict.", "verdict": _verdict(prompt)})
    size = _size(name)
    answer = tickets.reply(name, size, prompt) or arithmetic.reply(name, size, prompt)
    return answer or f"This is a simulated reply from {name}."


def _message(text: str, prompt: str, tools: list[Any]) -> dict[str, Any]:
    """The text, or a call of the tool that it names, if that is on offer and the prompt has an order for it."""
    order = re.search(r"order (\d+)", prompt)
    if not order or text not in [tool.get("function", {}).get("name") for tool in tools]:
        return {"role": "assistant", "content": text}
    function = {"name": text, "arguments": json.dumps({"order": int(order[1])})}
    call = {"id": "call_simulated", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def _verdict(prompt: str) -> str:
    """As the judge of `rolecast.scorers`. It knows a ticket's remedy, and otherwise goes by the reference."""
    shown = dict(re.findall(r'^([\w ]+): "(.*)"$', prompt, re.MULTILINE))
    if "Answer A" in shown:
        first, second = (tickets.is_right(shown.get("Input", ""), shown.get(f"Answer {side}", "")) for side in "AB")
        return "tie" if first == second else "A" if first else "B"
    answer = shown.get("Answer", "")
    right = tickets.is_right(shown.get("Input", ""), answer) or shown.get("Reference", "") in answer
    return ("incorrect", "correct")[right] if '"incorrect"' in prompt else ("fail", "pass")[right]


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
        name = request["model"]
        prompt = "\n".join(str(message.get("content")) for message in request["messages"])
        time.sleep(_DELAYS_S[_size(name)])
        text = _reply(name, prompt)
        read, written = _OVERHEAD_TOKENS + len(prompt) // 4, 20 + len(text) // 4
        message = _message(text, prompt, request.get("tools") or [])
        ending = "tool_calls" if "tool_calls" in message else "stop"
        completion = {
            "id": "chatcmpl-simulated",
            "object": "chat.completion",
            "created": int(time.time()),
            "model": name,
            "choices": [{"index": 0, "message": message, "finish_reason": ending}],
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
