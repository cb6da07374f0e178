import json
import sys

import pytest

from rolecast.cli import main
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


AGENTS = """
import os, httpx

def ask(text, model="gpt-4o"):
    body = {"model": model, "messages": [{"role": "user", "content": f"Sort this: {text}"}]}
    reply = httpx.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=body, verify=False)
    return reply.json()["choices"][0]["message"]["content"]

def answer(text):
    print("chatter")
    return ask(text)

def private(text):
    return ask(text, "our-own-model")

def silent(text):
    ask(text)

def status(text):
    return ask(text) and "ok"

def broken(text):
    return ask(text)["label"]

def offline(text):
    return text

def handed(models, text):
    return ask(text, models["sort"])
"""


@pytest.fixture
def here(tmp_path, provider, monkeypatch, capsys):
    """Runs the command line in this process, which is quicker, in a folder with an agent and its inputs."""
    (tmp_path / "desk").mkdir()
    (tmp_path / "desk/bot.py").write_text(AGENTS)
    (tmp_path / "tickets.txt").write_text("\n".join(tickets(30)))
    provider.reply = lambda model, prompt: f"queue {len(prompt) % 5}"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])

    def run(*args, code=0):
        monkeypatch.setattr(sys, "argv", ["rolecast", *map(str, args)])
        with pytest.raises(SystemExit) as exit:
            main()
        out, err = capsys.readouterr()
        assert exit.value.code == code, out + err
        return err if code == 2 else out

    yield run
    for name in ("desk", "desk.bot"):
        sys.modules.pop(name, None)
