"""The memory and CPU time of `load_log` on large simulated logs, beside the time that parsing their JSON takes.

    python -m bench.logs [FORMAT] [MEGABYTES ...]

FORMAT is `langfuse`, where only a trace's root names its session so that the file is read twice, `otlp`, `chat`, where
no record names its run, or `short`.
Each file is written to a temporary folder, read in a process of its own, and deleted.
"""

import json
import logging
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.logs import shop

SYSTEM = {"role": "system", "content": "You are the shop's support agent. Follow the policy. " * 60}


def conversation(number, draws):
    """The requests and replies of a conversation of six turns, none of whose text occurs in another."""
    messages = [SYSTEM]
    for _ in range(6):
        messages.append({"role": "user", "content": f"Order {number}: {draws.randbytes(300).hex()}"})
        reply = shop.saying(draws.randbytes(300).hex())
        yield {"model": shop.TODAY, "messages": list(messages), "tools": shop.TOOLS}, reply
        messages.append(reply)


def chat(number, turn, request, reply):
    return [{"request": request, "response": shop.completion(shop.TODAY, reply)}]


def short(number, turn, request, reply):
    """Whole conversations of very short turns, which take the most memory for their size."""
    turns = [{"role": ("user", "assistant")[i % 2], "content": f"{number} {turn} {i}"} for i in range(12)]
    return [{"model": shop.TODAY, "messages": turns}]


def langfuse(number, turn, request, reply):
    trace = f"{number}-{turn}"
    call = {"type": "GENERATION", "input": json.dumps(request), "output": json.dumps(reply)}
    root = {"type": "SPAN", "session_id": f"s{number}", "input": request["messages"][-1]["content"]}
    return [
        call | {"trace_id": trace, "id": f"{trace}-call", "parent_observation_id": trace},
        root | {"trace_id": trace, "id": trace},
    ]


def otlp(number, turn, request, reply):
    def parts(messages):
        return json.dumps([{"role": m["role"], "parts": [{"type": "text", "content": m["content"]}]} for m in messages])

    values = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": shop.TODAY,
        "gen_ai.conversation.id": f"s{number}",
        "gen_ai.input.messages": parts(request["messages"]),
        "gen_ai.output.messages": parts([reply]),
        "gen_ai.tool.definitions": json.dumps(request["tools"]),
    }
    attributes = [{"key": key, "value": {"stringValue": value}} for key, value in values.items()]
    span = {"traceId": f"{number}-{turn}", "spanId": f"{number}-{turn}", "attributes": attributes}
    return [{"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}]


def write(path, records_of, megabytes):
    draws, number = random.Random(0), 0
    with path.open("w") as file:
        while file.tell() < megabytes * 10**6:
            number += 1
            for turn, call in enumerate(conversation(number, draws)):
                file.writelines(json.dumps(record) + "\n" for record in records_of(number, turn, *call))
    return number


def read(path):
    from rolecast.logs.loading import load_log
    from rolecast.logs.survey import survey

    logging.disable(logging.WARNING)
    began = time.process_time()
    with open(path) as file:
        for line in file:
            json.loads(line)
    parsed = time.process_time()
    runs = load_log(path)
    loaded = time.process_time()
    survey(runs)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (10**6 if sys.platform == "darwin" else 1000)
    assert all(len(run.calls) == 6 for run in runs)
    print(
        f"kept {len(runs):,} of about {runs.total:,}; peak {peak_mb:.0f} MB; load_log {loaded - parsed:.1f} s of CPU, "
        f"{(loaded - parsed) / (parsed - began):.1f} times json.loads; "
        f"roles and costs {time.process_time() - loaded:.1f} s"
    )


def main(name="langfuse", *sizes):
    for megabytes in map(int, sizes or (20, 500, 2000)):
        with tempfile.TemporaryDirectory() as folder:
            count = write(path := Path(folder, "log.jsonl"), globals()[name], megabytes)
            count *= 6 if name == "short" else 1  # there each record is a run
            print(f"{name}, {megabytes:,} MB, {count:,} runs: ", end="", flush=True)
            subprocess.run([sys.executable, "-m", "bench.logs", "read", path], check=True)


if __name__ == "__main__":
    read(sys.argv[2]) if sys.argv[1:2] == ["read"] else main(*sys.argv[1:])
