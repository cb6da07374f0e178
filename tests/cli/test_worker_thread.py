import json

import pytest

from tests.searching import cli

AGENT = """
import os, queue, threading, httpx

client = httpx.Client(base_url=os.environ["OPENAI_BASE_URL"])
jobs = queue.Queue()

def ask(system, text):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": text}]
    reply = client.post("/chat/completions", json={"model": "large", "messages": messages})
    return reply.json()["choices"][0]["message"]["content"]

def work():
    for text, done in iter(jobs.get, None):
        done.put(ask("Look it up.", text))

threading.Thread(target=work, daemon=True).start()

def answer(text):
    jobs.put((text, done := queue.Queue()))
    done.get()
    return ask("Sort it.", text)
"""
SEARCH = """
agent = "desk:answer"
inputs = "tickets.txt"
scorer = "exact"
goal = "match:0.2"
[models]
sort = ["large", "small"]
[roles.sort]
model = "large"
prompt = "Sort it."
[model_prices]
large = { input_price = 10, output_price = 0 }
small = { input_price = 1, output_price = 0 }
"""


def test_a_role_in_a_worker_that_was_started_at_import_stays_at_its_full_cost(provider, tmp_path):
    provider.reply = lambda model, prompt: f"queue {int(prompt.split()[-1]) % 4}"
    (tmp_path / "desk.py").write_text(AGENT)
    (tmp_path / "search.toml").write_text(SEARCH)
    (tmp_path / "tickets.txt").write_text("\n".join(f"ticket {number}" for number in range(120)))
    results = json.loads(cli("run", "search.toml", "--json", cwd=tmp_path)[0])
    assert (results["decision"]["status"], results["best"]["models"]) == ("proven", {"sort": "small"})
    assert results["spent_usd"] == pytest.approx(
        sum(0.01 if model == "large" else 0.001 for model, _ in provider.requests)
    )
    assert results["decision"]["saving"] == pytest.approx(0.45, abs=0.02)
    assert any("started before the search" in warning for warning in results["warnings"])
