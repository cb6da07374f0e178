"""The newer keys of a search file reach the search."""

import json
import subprocess
import sys

from rolecast.store.catalogue import list_searches
from rolecast.store.location import locate

BOT = """
import os, httpx, rolecast

client = httpx.Client()

@rolecast.role("solver")
def answer(text):
    body = {"model": "a", "messages": [{"role": "user", "content": text}]}
    reply = client.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=body)
    return reply.json()["choices"][0]["message"]["content"]

def grade(expected, actual):
    return {"brief": 100, "correct": 100 * (expected == actual)}
"""
FILE = """
agent = "bot:answer"
eval_fn = "bot:grade"
dataset = { path = "d.csv", input = 0, expected = 1, tags = 2, encoding = "cp1250" }
method = "brute_force"
metric = "correct"
score_range = [0, 100]
require = { "correct by 2" = ">=50" }
repeats = 2
tenant = "acme"
traces = false
model_prices.a = { input_price = 1, output_price = 2 }
model_prices.b = { input_price = 1, output_price = 2 }

[models]
solver = ["a", { model = "b", temperature = 0, name = "cold" }]
"""


def test_marked_roles_choices_tags_metrics_and_repeats_come_from_the_file(tmp_path, chat, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{chat.url}/v1")
    wrong = {"a": {"čaj"}, "b": {"x", "y"}}  # so a has the higher score, and fails the Czech slice
    chat.reply = lambda model, prompt: "no" if prompt in wrong[model] else "yes"
    (tmp_path / "bot.py").write_text(BOT)
    (tmp_path / "d.csv").write_text("čaj,yes,cs\n" + "".join(f"{text},yes,en\n" for text in "wxyz"), "cp1250")
    (tmp_path / "search.toml").write_text(FILE)
    command = [sys.executable, "-c", "from rolecast.cli import main; main()", "run", tmp_path / "search.toml", "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    best = json.loads(done.stdout)["best"]
    assert (best["models"], best["metrics"]) == ({"solver": "cold"}, {"brief": 100, "correct": 60})
    assert len(chat.requests) == 2 * 5 * 2
    assert [search.tenant for search in list_searches(locate(tmp_path / "rolecast.db"), None)] == ["acme"]
