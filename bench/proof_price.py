"""What a proof on free text costs through `init` and `run`, beside what `init` forecast. Everything is simulated.

    python -m bench.proof_price --searches 5 --rows 3000

The judge costs 1.8 runs of today's agent. It misses 8 % of faults, sees one in 4 % of sound replies, and when asked
for a preference has a taste on half of the sound pairs. Today's model and the middle candidates write a faulty reply
2 % of the time, and the cheapest candidate 20 %. With `--labels` the agent is a classifier, and there is no judge.
With `--roles`, each role passes its reply to the next. They share those 2 %, and the cheapest has its 20 % in any one.
"""

import argparse
import itertools
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median

from rolecast.providers.catalogue import Catalogue
from rolecast.providers.suggest import proposals

TODAY = "gpt-5.4"
CALL_TOKENS = (1000, 150)
JUDGE_RUNS = 1.8
AGENT = f"""
import os, httpx

client = httpx.Client(base_url=os.environ["OPENAI_BASE_URL"], trust_env=False, timeout=60)

def ask(task, text):
    messages = [{{"role": "system", "content": task}}, {{"role": "user", "content": text}}]
    reply = client.post("/chat/completions", json={{"model": "{TODAY}", "messages": messages}})
    return reply.json()["choices"][0]["message"]["content"]

def plan(text):
    return ask("Plan the steps that this case needs.", text)

def draft(text):
    return ask("Write a first draft from these notes.", text)

def reply(text):
    return ask("Reply to the customer.", text)

def answer(ticket):
    return """
CHAINS = {1: "reply(ticket)", 2: "reply(draft(ticket))", 3: "reply(draft(plan(ticket)))"}


class Provider(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, seed, labels, roles):
        super().__init__(("127.0.0.1", 0), Handler)
        self.random, self.labels, self.wordings = random.Random(seed), labels, itertools.count()
        self.weakest, self.roles = proposals(TODAY, Catalogue())[-1], roles

    def reply(self, model, task, prompt):
        """The text, and its cost in calls of the same model."""
        if '"verdict"' in prompt:
            return json.dumps({"reason": "Simulated.", "verdict": self.verdict(prompt)}), JUDGE_RUNS * self.roles
        ticket = int(re.search(r"ticket (\d+)", prompt)[1])
        faulty = self.random.random() < (0.2 if model == self.weakest else 0.02 / self.roles) or "cannot help" in prompt
        if self.labels and task.startswith("Reply"):
            return f"queue_{(ticket + faulty) % 4}", 1
        ending = "we cannot help you" if faulty else "we will put it right"
        return f"Thank you for ticket {ticket}, {ending} (wording {next(self.wordings)}).", 1

    def verdict(self, prompt):
        shown = dict(re.findall(r'^([\w ]+): "(.*)"$', prompt, re.MULTILINE))

        def has_fault(name):
            return "cannot help" in shown[name] or f"{shown['Input']}," not in shown[name]

        def looks_faulty(name):
            return self.random.random() < (0.92 if has_fault(name) else 0.04)

        if "Answer A" not in shown:
            is_new = not (has_fault("Reference") and "cannot help" in shown["Answer"])
            return "incorrect" if is_new and looks_faulty("Answer") else "correct"
        first, second = looks_faulty("Answer A"), looks_faulty("Answer B")
        if first != second:
            return "B" if first else "A"
        pair = sorted((shown["Answer A"], shown["Answer B"]))
        favourite = random.Random(str(pair)).choice([None, None, *pair])
        return "tie" if favourite is None else "A" if favourite == shown["Answer A"] else "B"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        messages = request["messages"]
        text, calls = self.server.reply(request["model"], messages[0]["content"], messages[-1]["content"])
        read, written = (round(calls * tokens) for tokens in CALL_TOKENS)
        choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
        usage = {"prompt_tokens": read, "completion_tokens": written}
        body = json.dumps({"model": request["model"], "choices": [choice], "usage": usage}).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


def search(seed, rows, labels, roles):
    """What `init` printed, and the results of the command that it advised."""
    with Provider(seed, labels, roles) as provider, tempfile.TemporaryDirectory() as folder:
        threading.Thread(target=provider.serve_forever, daemon=True).start()
        environ = os.environ | {"OPENAI_BASE_URL": f"http://127.0.0.1:{provider.server_port}", "OPENAI_API_KEY": "none"}
        Path(folder, "bot.py").write_text(AGENT + CHAINS[roles])
        Path(folder, "tickets.txt").write_text("\n".join(f"ticket {n}" for n in range(rows)))

        def rolecast(*words):
            command = [sys.executable, "-m", "rolecast", *words, "--json"]
            done = subprocess.run(command, cwd=folder, env=environ, capture_output=True, text=True, check=False)
            return json.loads(done.stdout or sys.exit(done.stderr))

        told = rolecast("init", "--agent", "bot:answer", "--inputs", "tickets.txt")
        results = rolecast(*told["next"].split()[1:], "--seed", str(seed))
        provider.shutdown()
    return told, results


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--searches", type=int, default=5)
    parser.add_argument("--rows", type=int, default=3000)
    parser.add_argument("--labels", action="store_true")
    parser.add_argument("--roles", type=int, choices=CHAINS, default=1)
    options = parser.parse_args()
    print("Costs are in runs of today's agent.\nseed  goal        status      forecast   spent  spent/forecast")
    spends, ratios = [], []
    for seed in range(options.searches):
        told, results = search(seed, options.rows, options.labels, options.roles)
        run_usd = next(each for each in results["combos"] if set(each["models"].values()) == {TODAY})["cost_usd"]
        forecast = told["forecast"]["cost_usd"] / run_usd
        spends.append((told["spent_usd"] + results["spent_usd"]) / run_usd)
        ratios.append(spends[-1] / forecast)
        status = results["decision"]["status"]
        print(f"{seed:4}  {told['goal']:10}  {status:10}  {forecast:8,.0f}  {spends[-1]:6,.0f}  {ratios[-1]:.2f}")
    print(f"median{median(spends):40,.0f}  {median(ratios):.2f}")


if __name__ == "__main__":
    main()
