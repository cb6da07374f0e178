"""What a Claude candidate pays for input on an OpenAI agent's conversations, against a simulated prompt cache.

    python -m bench.caching

Each call of the recorded airline conversations (from sierra-research/tau-bench, MIT) is rewritten for Claude. Its cost
is compared with that of the same request with no markers, and with a marker after the system prompt and one at the end.
"""

import json
import sys

from bench import recorded
from rolecast import Choice, providers
from tests.standins import KEYS, CachingAnthropic, Seen

AIRLINE = recorded.FOLDER / "airline.jsonl"
_MARKER = {"cache_control": {"type": "ephemeral"}}


def calls_in(conversation):
    """The body of each request that led to one of the assistant's messages."""
    messages = conversation["messages"]
    tools = {"tools": conversation["tools"]} if conversation.get("tools") else {}
    ends = (end for end, message in enumerate(messages) if message["role"] == "assistant")
    return [{"model": "gpt-4o", "messages": messages[:end]} | tools for end in ends]


def input_costs(bodies, model):
    """The cost in uncached tokens of all `bodies` with rolecast's markers, with well-placed ones, and with none."""
    servers = [CachingAnthropic() for _ in range(3)]
    for body in bodies:
        ours, plain = _rewritten(body, Choice(model)), _rewritten(body, Choice(model, params={"cache_control": None}))
        by_hand = json.loads(plain.body)
        if "system" in by_hand:
            by_hand["system"] = [{"type": "text", "text": by_hand["system"]} | _MARKER]
        by_hand["messages"][-1]["content"][-1] |= _MARKER
        for server, raw in zip(servers, (ours.body, json.dumps(by_hand), plain.body), strict=True):
            server.answer(Seen("/v1/messages", ours.headers, raw))
    return [server.input_cost for server in servers]


def airline(conversations=None):
    lines = AIRLINE.read_text(encoding="utf-8").splitlines()[:conversations]
    return [body for line in lines for body in calls_in(json.loads(line))]


def _rewritten(body, choice):
    request = providers.HttpRequest("POST", "https://api.openai.com/v1/chat/completions", {}, json.dumps(body).encode())
    return providers.rewrite(providers.read(request), choice, {"ANTHROPIC_API_KEY": KEYS["anthropic"]}).request


def main():
    if not AIRLINE.exists():
        sys.exit(f"This needs {AIRLINE} (set ROLECAST_RECORDED).")
    bodies = airline()
    print(f"{len(bodies):,} calls. Input cost, as a multiple of that with well-placed markers:")
    for model in CachingAnthropic.LEAST:
        ours, best, unmarked = input_costs(bodies, model)
        print(f"  {model:<20} rolecast {ours / best:.3f}   no markers {unmarked / best:.2f}")


if __name__ == "__main__":
    main()
