import json

import pytest

from rolecast.demo.provider import serving
from rolecast.demo.tickets import tickets

# As a team would have it: a package, the real SDK, and model names written in.
BOT = """
from openai import OpenAI

client = OpenAI()


def ask(model, system, text):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": text}]
    return client.chat.completions.create(model=model, messages=messages).choices[0].message.content


def research(ticket):
    return ask("gpt-4o", "Quote the policy that applies.", ticket)


def finish(ticket, policy):
    return ask("gpt-4o", "TASK", f"{ticket}\\n{policy}")


def answer(ticket):
    return finish(ticket, research(ticket))
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Makes a team's folder, with the simulated provider in OpenAI's place."""

    def make(task="Choose the remedy, in one word.", rows=400):
        (tmp_path / "support").mkdir()
        (tmp_path / "support/bot.py").write_text(BOT.replace("TASK", task))
        (tmp_path / "tickets.jsonl").write_text("".join(json.dumps({"ticket": text}) + "\n" for text in tickets(rows)))
        return tmp_path

    with serving() as url:
        monkeypatch.setenv("OPENAI_BASE_URL", url)
        monkeypatch.setenv("OPENAI_API_KEY", "simulated-key")
        yield make


@pytest.fixture
def provider(chat, monkeypatch):
    """A server in OpenAI's place that keeps its `requests`."""
    monkeypatch.setenv("OPENAI_BASE_URL", f"{chat.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "simulated-key")
    return chat
